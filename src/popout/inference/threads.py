"""Threads that decode and resize images beside a GPU's work. Pillow and torch let go of Python's lock for that."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

MAX_THREADS = 8  # More would only wait for Python's lock.


@cache
def _pool(process: int) -> ThreadPoolExecutor:  # A forked process has none of its parent's threads.
    return ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1), "popout")


def in_threads[Item, Outcome](
    work: Callable[[Item], Outcome], items: Iterable[Item], ahead: Callable[[], int]
) -> Iterator[Outcome]:
    """Yield the outcome of `work` on each item, in order, while threads work on the next `ahead()` items.

    `items` are read only by the caller's thread.
    """
    running: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            running.append(_pool(os.getpid()).submit(work, item))
            while len(running) > ahead():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
