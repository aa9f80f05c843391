"""The folder that `serve --dir` names. It may hold the user's own files, which are never changed."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from popout.errors import InputError

RUN = "popout.run"  # This subfolder holds the sockets, the archives and TorchServe's keys while a server runs.
LOCK_FILE = "popout.lock"  # It stays after the server stops, and shows that popout has used the folder.
KEY_FILE = "key_file.json"  # In the folder it has the clients' key, and in RUN it has TorchServe's own keys.
KEY_COPY = "client_key.json"  # In RUN. A KEY_FILE in the folder is popout's only if it equals this copy.
ADDED_CONCEPTS = "popout.concepts"  # It keeps the concepts that clients add, unless --concepts names a folder.
LOGS, OTHER_LOGS = "logs", "popout.logs"  # The second is used if another program's logs are in the first.


def default_folder(port: int) -> Path:
    """Return the folder of a server on `port` that was started without `--dir`."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "popout" / f"serve-{port}"


@contextmanager
def run_folder(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Lock `folder` for one server, and yield its private run folder and its folder for logs.

    Only this user can enter the run folder, which is deleted at the end.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / LOCK_FILE).exists():
        if (folder / RUN).exists():
            raise InputError(f"{folder / RUN} is in the server's way; move it, or choose another --dir")
        if (folder / LOGS).is_file() or any((folder / LOGS).glob("*")):
            (folder / OTHER_LOGS).mkdir(exist_ok=True)
    logs = folder / (OTHER_LOGS if (folder / OTHER_LOGS).exists() else LOGS)
    logs.mkdir(exist_ok=True)
    with (folder / LOCK_FILE).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another server is using {folder}; choose another with --dir") from None
        _clear(folder)  # A server that was killed has left its files.
        (folder / RUN).mkdir(mode=0o700)
        try:
            with shortened(folder / RUN) as run:
                yield run, logs
        finally:
            _clear(folder)


def write_key_file(folder: Path, content: bytes) -> Path:
    """Write the clients' key where only this user can read it, and return its path.

    That is KEY_FILE in `folder`, unless a file of that name is there already.
    """
    written = folder / RUN / KEY_COPY
    written.write_bytes(content)
    with suppress(FileExistsError):
        with open(folder / KEY_FILE, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(content)
        written = folder / KEY_FILE
    return written


def _clear(folder: Path) -> None:
    with suppress(OSError):
        if (folder / RUN / KEY_COPY).read_bytes() == (folder / KEY_FILE).read_bytes():
            (folder / KEY_FILE).unlink()
    shutil.rmtree(folder / RUN, ignore_errors=True)


@contextmanager
def shortened(folder: Path) -> Iterator[Path]:
    """Yield a short path to `folder`, since a socket's path may have only about 100 bytes.

    A link in /tmp would do too, but only until the system cleans it away. Only Linux has a lasting short path.
    """
    if sys.platform != "linux" and len(os.fsencode(folder / ".ts.sock.9000")) > 103:
        raise InputError(f"the path {folder.parent} is too long for the server's sockets; choose a shorter --dir")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}") if sys.platform == "linux" else folder
    finally:
        os.close(descriptor)
