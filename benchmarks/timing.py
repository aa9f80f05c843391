"""Timing several kinds of work in turns, so that a noisy machine slows them alike."""

import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

Work = Callable[[Any], object]


def in_turns(works: Sequence[Work], inputs: Sequence[Any], warm: int = 1) -> list[float]:
    """Return each work's median milliseconds on the `inputs`, after warming up on the first `warm` of them."""
    times: list[list[float]] = [[] for _ in works]
    for given in (*inputs[:warm], *inputs):
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            work(given)
            taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken[-len(inputs) :]) for taken in times]


def run(*command: object, **options: Any) -> None:
    """Run a command quietly, and raise if it fails."""
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


@contextmanager
def peak_megabytes(own: bool) -> Iterator[list[int]]:
    """Give a list whose one item is the peak resident memory, of this process if `own` or else of its children."""
    peak, over, process = [0], threading.Event(), psutil.Process()

    def watch() -> None:
        while not over.wait(0.02 if own else 0.1):
            with suppress(psutil.Error):
                watched = [process] if own else process.children(recursive=True)
                peak[0] = max(peak[0], sum(one.memory_info().rss for one in watched) // 10**6)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        over.set()
        thread.join()
