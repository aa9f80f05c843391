"""Saving a file so that a crash or a full disk never leaves half of it. `Concept.save` and every writer use this."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which is renamed to `path` if the block succeeds. Missing folders are made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a hidden file beside `path`, then rename it. Missing folders are made."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)
