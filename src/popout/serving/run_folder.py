"""A server's private files: its sockets, archives and TorchServe's keys."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from popout.errors import InputError

RUN, KEY_FILE = "popout.run", "key_file.json"


def default_folder(port: int) -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "popout" / f"serve-{port}"


@contextmanager
def run_folder(folder: Path) -> Iterator[Path]:
    """A place in `folder` that only this user can enter, and only this server uses."""
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    with (folder / "popout.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another server is using {folder}; choose another with --dir") from None

        def clear() -> None:
            shutil.rmtree(folder / RUN, ignore_errors=True)
            (folder / KEY_FILE).unlink(missing_ok=True)

        clear()  # after a server that was killed
        (folder / RUN).mkdir(mode=0o700)
        try:
            with shortened(folder / RUN) as run:
                yield run
        finally:
            clear()


@contextmanager
def shortened(folder: Path) -> Iterator[Path]:
    """A socket's path has 107 bytes at most. A link in /tmp would do too, until the system cleans it away."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}") if sys.platform == "linux" else folder
    finally:
        os.close(descriptor)
