"""Reporting on long work: to a person by a progress bar, and to a server that may want to stop it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

_watcher: ContextVar[Callable[[int], None]] = ContextVar("watcher", default=lambda steps: None)


@contextmanager
def watching(watcher: Callable[[int], None]) -> Iterator[None]:
    """Tell `watcher` of the long loops that this thread runs in the block. It can stop the work by raising.

    It is called with the number of steps before a loop starts, and with 0 before each step.
    """
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def watched[T](items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Yield `items`, and tell the watcher. `total` is their work in passes of an encoder, by default one each."""
    watcher = _watcher.get()
    watcher(len(items) if total is None and isinstance(items, Sized) else total or 0)
    for item in items:
        watcher(0)
        yield item


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """As `watched`, with a progress bar if standard error is a terminal. `total` counts items that have no length."""
    total = len(items) if isinstance(items, Sized) else total
    items = watched(items, total)
    if total == 1 or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Rich would otherwise send what is printed meanwhile to standard error, also when it is meant for a pipe.
    with Progress(
        *columns, console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        yield from bar.track(items, total, description=description)
