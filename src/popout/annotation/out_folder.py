"""The `--out` folder: locking it for one run, loading and saving its state, and undoing a refused run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from popout.annotation.journal import JOURNAL, REVIEWED
from popout.annotation.migration import state_from_outputs
from popout.annotation.publishing import Publisher
from popout.annotation.state import VERSION, JobState
from popout.annotation.thumbnails import Thumbnails
from popout.errors import InputError, OnError, PopoutError
from popout.io.folders import ANNOTATE_WORK, THUMBNAILS
from popout.structures.saving import write_atomically

# The state is stored twice. The spare lies outside the work folder, so it also outlives the deletion of that.
STATE_FILES = (f"{ANNOTATE_WORK}/job.json", f"{ANNOTATE_WORK}.json")
SUGGESTIONS = "suggestions"  # In the work folder. It holds what `popout label` has suggested.
FILE_MANAGER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


class OutFolder:
    """An `--out` folder that this run has locked."""

    def __init__(self, path: Path, on_error: OnError) -> None:
        self.path, self.work, self.thumbnails = path, path / ANNOTATE_WORK, Thumbnails(path / THUMBNAILS)
        files = (path / name for name in (*STATE_FILES, JOURNAL, REVIEWED))
        self._found = {file: file.read_bytes() if file.exists() else None for file in files}
        self.state = self._load(on_error)

    def _load(self, on_error: OnError) -> JobState:
        for content in filter(None, (self._found[self.path / name] for name in STATE_FILES)):
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                stored = json.loads(content)
                if (version := stored.pop("version")) > VERSION:
                    break
                return JobState(**stored) if version == VERSION else state_from_outputs(self.path, stored)
        else:
            state = state_from_outputs(self.path, None)
            if state.formats:
                on_error(
                    InputError(
                        f"{self.path / STATE_FILES[0]} was damaged, so the job goes on from its concepts and "
                        "corrections, with --model fast; if it had --tags, another model or --masks, give them again"
                    )
                )
            return state
        raise InputError(f"{self.path} was written by a newer popout; upgrade, or give another --out")

    def save(self) -> None:
        """Store the state."""
        content = self.state.to_bytes()
        for name in STATE_FILES:
            write_atomically(self.path / name, content)

    def restore(self) -> None:
        """Put back the stored state and corrections as this run found them."""
        for file, content in self._found.items():  # The journal comes first, so that no edit is ever in neither file.
            if content is None:
                file.unlink(missing_ok=True)
            elif not file.exists() or content != file.read_bytes():
                write_atomically(file, content)

    def keep_changes(self) -> None:
        """Make `restore` do nothing from now on. What the user does in the editor is never taken back."""
        self._found = {}

    def publisher(self, subfolder: str = "") -> Publisher:
        """Return the publisher of the outputs in this folder, or of those in a `subfolder`."""
        return Publisher(self.path / subfolder, self.state.written.setdefault(subfolder, {}), self.save)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Give an empty folder on the same disk, in which to write files before they take their place."""
        shutil.rmtree(staged := self.work / "staged", ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        finally:
            shutil.rmtree(staged, ignore_errors=True)


@contextmanager
def claimed(path: Path, on_error: OnError) -> Iterator[OutFolder]:
    """Lock the folder at `path` for one run. If that run is refused, the folder forgets what it was given."""
    if path.is_file():
        raise InputError(f"{path} is a file; --out names a folder")
    existed, work = path.exists(), path / ANNOTATE_WORK
    new = not work.exists() and not (path / STATE_FILES[1]).exists()
    if new and existed and {file.name for file in path.iterdir()} - {REVIEWED, JOURNAL, *FILE_MANAGER_FILES}:
        raise InputError(f"{path} holds files that popout didn't write; give a new or empty folder")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"another `popout annotate` or `popout label` is writing to {path}") from None
    try:
        with lock:
            out = OutFolder(path.resolve(), on_error)
            try:
                yield out
            except PopoutError:
                out.restore()
                raise
    except PopoutError:
        if new and not (path / THUMBNAILS).exists():  # No image was done, so there is nothing to go on from.
            shutil.rmtree(work, ignore_errors=True)
            if not existed and not any(path.iterdir()):
                path.rmdir()
        raise
