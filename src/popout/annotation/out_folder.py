"""The `--out` folder: the work kept in it, and replacing its outputs without losing anything of the user's."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from popout.errors import InputError
from popout.io.files import file_sha256
from popout.io.folders import ANNOTATE_WORK
from popout.structures.saving import write_atomically

VERSION = 1
REVIEWED = "reviewed.json"


class OutFolder:
    """`memory` holds what later runs need: the job's inputs, its sample, its formats and its outputs' hashes."""

    def __init__(self, path: Path) -> None:
        self.path, self._work = path, path / ANNOTATE_WORK
        file = self._work / "job.json"
        self.memory: dict[str, Any] = json.loads(file.read_bytes()) if file.exists() else {"version": VERSION}
        if self.memory["version"] > VERSION:
            raise InputError(f"{path} was written by a newer popout; upgrade, or give another --out")

    def remember(self, **facts: object) -> None:
        self.memory |= facts
        write_atomically(self._work / "job.json", json.dumps(self.memory).encode())

    def check(self, names: Iterable[str]) -> None:
        """That each of these is missing, or just as a run left it."""
        for name in names:
            if os.path.lexists(self.path / name) and _digest(self.path / name) not in self.memory.get(f"/{name}", []):
                raise InputError(
                    f"{self.path / name} has been changed since popout wrote it, or is not popout's; move it elsewhere"
                )

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A folder to write outputs in. Once all are complete, each takes its old version's place whole."""
        staged, old = self._work / "staged", self._work / "old"
        for folder in (staged, old):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        try:
            yield staged
            digests = {file.name: _digest(file) for file in staged.iterdir()}
            self.check(digests)
            self.remember(**{f"/{name}": [new, *self.memory.get(f"/{name}", [])] for name, new in digests.items()})
            for name in digests:
                if (self.path / name).is_dir():
                    (self.path / name).rename(old / name)
                (staged / name).replace(self.path / name)
            self.remember(**{f"/{name}": [new] for name, new in digests.items()})
        finally:
            for folder in (staged, old):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def claimed(path: Path) -> Iterator[OutFolder]:
    """For one run at a time."""
    if path.is_file():
        raise InputError(f"{path} is a file; --out names a folder")
    held = [file.name for file in path.iterdir()] if path.exists() else []
    if ANNOTATE_WORK not in held and set(held) - {REVIEWED, ".DS_Store"}:
        raise InputError(f"{path} holds files that `popout annotate` didn't write; give a new or empty folder")
    (path / ANNOTATE_WORK).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ANNOTATE_WORK / "lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"another `popout annotate` is writing to {path}") from None
    with lock:
        yield OutFolder(path.resolve())


def _digest(path: Path) -> str:
    """Of a file, or of all below a folder but what file managers and YOLO's trainers leave there."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
        if (file.is_symlink() or file.is_file()) and file.suffix not in (".cache", ".npy", ".db"):
            content = file.readlink() if file.is_symlink() else file_sha256(file)
            digest.update(os.fsencode(f"{file.relative_to(path)}\0{content}\0"))
    return digest.hexdigest()
