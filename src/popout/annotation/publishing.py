"""Replacing a job's outputs, file by file, without deleting or overwriting anything that popout didn't write."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from popout.annotation.image_files import file_key
from popout.annotation.state import Written
from popout.errors import InputError
from popout.io.folders import ANNOTATE_WORK

SET_ASIDE = "set-aside"


def digest(path: Path) -> str:
    """Identify what is at `path`: a link by where it points, and a file by its hash."""
    return f"link to {path.readlink()}" if path.is_symlink() else "folder" if path.is_dir() else file_key(path)


@dataclass(frozen=True)
class Publisher:
    """Keeps the outputs in `home` up to date. All other files there stay as they are."""

    home: Path
    written: dict[str, Written]  # The record of each output, by its path below `home`.
    save: Callable[[], None]  # Stores the records.

    @property
    def image_sources(self) -> dict[str, str]:
        """What each exported image was made from, by its path."""
        return {path: record["source"] for path, record in self.written.items() if record["source"]}

    def check(self) -> None:
        """Raise InputError if the user has edited labels that the next run would replace."""
        labels = [path for path, record in self.written.items() if record["source"] is None]
        self._refuse(self._not_ours(self._digests(labels)))

    def publish(self, staged: Path, sources: Mapping[str, str]) -> Path | None:
        """Move the files in `staged` into place, and delete the outputs that the job no longer has.

        `sources` lists all the job's images, including those that are in place already and so were not staged.
        An image that a trainer has rewritten is left alone while it is still wanted. Otherwise it is set aside, as is
        a trainer's cache that would hide the new outputs. Return the folder that they went to, if there are any.
        """
        files = (file for file in staged.rglob("*") if file.is_symlink() or file.is_file())
        new = {file.relative_to(staged).as_posix(): digest(file) for file in files}
        unwanted = self.written.keys() - new.keys() - sources.keys()
        present = self._digests(new.keys() | unwanted)
        replaced = {path: found for path, found in present.items() if found != new.get(path)}
        not_ours = self._not_ours(replaced)
        self._refuse([path for path in not_ours if path not in self.written or self.written[path]["source"] is None])
        aside = self._set_aside({*not_ours, *self._stale_caches(staged, new.keys() & replaced.keys())})

        # After a kill from here on, the next run accepts both the old file and the new one as its own.
        for path, wanted in new.items():
            self.written[path] = Written(
                digests=[wanted, present.get(path, wanted)], source="" if path in sources else None
            )
        self.save()
        for path in unwanted:
            (self.home / path).unlink(missing_ok=True)
            del self.written[path]
        for path, wanted in new.items():
            if path in replaced or not os.path.lexists(self.home / path):
                _move(staged / path, self.home / path)
            self.written[path] = Written(digests=[wanted], source=sources.get(path))
        return aside

    def _digests(self, paths: Collection[str]) -> dict[str, str]:
        return {path: digest(self.home / path) for path in paths if os.path.lexists(self.home / path)}

    def _not_ours(self, digests: Mapping[str, str]) -> list[str]:
        return [p for p, found in digests.items() if p not in self.written or found not in self.written[p]["digests"]]

    def _refuse(self, paths: list[str]) -> None:
        if paths:
            first, more = self.home / min(paths), f" (and {len(paths) - 1} more files)" * (len(paths) > 1)
            raise InputError(
                f"{first}{more} has been changed since popout wrote it, or is not popout's; move it elsewhere"
            )

    def _stale_caches(self, staged: Path, replaced: Collection[str]) -> Iterator[str]:
        """Yield the caches that Ultralytics 8.3 would go on using in place of the `replaced` files.

        It loads `a.npy` for `a.jpg` whenever that exists, and trusts a split's cache while the files' total size holds.
        """
        growth = Counter[PurePosixPath]()
        for path in map(PurePosixPath, replaced):
            if path.parts[0] == "images":
                yield str(path.with_suffix(".npy"))
            elif path.parts[0] == "labels":
                growth[path.parent] += (staged / path).stat().st_size - (self.home / path).lstat().st_size
        yield from (f"{split}.cache" for split, grown in growth.items() if not grown)

    def _set_aside(self, paths: Collection[str]) -> Path | None:
        if not (paths := [path for path in paths if os.path.lexists(self.home / path)]):
            return None
        aside = next(folder for n in count(1) if not (folder := self.home / SET_ASIDE / str(n)).exists())
        hide_from_readers(self.home / SET_ASIDE)
        for path in paths:
            _move(self.home / path, aside / path)
        return aside


def hide_from_readers(folder: Path) -> None:
    """Mark a subfolder of the outputs, so that popout doesn't read its images and labels as part of the data set."""
    (folder / ANNOTATE_WORK).mkdir(parents=True, exist_ok=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
