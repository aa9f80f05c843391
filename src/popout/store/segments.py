"""The store behind `popout search`: the regions of a collection's views, in files that never change once written.

A segment is one such file. It holds a table of views and a faiss index of their regions, and is named by its own hash.
Adding writes a new segment, and small segments are merged. So a kill at any moment leaves a store that works.
"""

import json
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from popout.errors import InputError
from popout.store.file_keys import KEY_DIGITS, FileKeys, file_key
from popout.store.region_index import CHUNK, RegionIndex
from popout.structures.saving import write_atomically

FORMAT, VERSION = "popout-search", 1
FORMAT_FILE, SUFFIX = "popout-search.json", ".segment"
LOCAL_PREFIX = "popout-local"  # Files that start so describe this machine, and needn't be copied with a store.
CLUSTERED_REGIONS = 50_000  # A segment with this many regions is clustered, so that a search can skip most of it.
FULL_REGIONS = 750_000  # A segment with this many is not merged further, which bounds the memory of a merge.
SCANNED_REGIONS = 150_000  # A search is exact up to this many regions. Beyond that it reads the nearest clusters.

VIEW = np.dtype(
    [
        ("file", "<i8"),  # The key of the image's or the video's content.
        ("every", "<f8"),  # How a video was sampled: its step in frames, or less than 0 in seconds. 0 for an image.
        ("frame", "<i4"),
        ("time", "<f8"),
        ("total", "<i4"),  # In the views of a file's last sampled frame, the number of such frames. Otherwise 0.
        ("tile", "<i4", 4),  # The view's xyxy in pixels, or zeros for the whole image.
    ]
)


@dataclass(frozen=True)
class Segment:
    """Some views, and the index of their regions. A region's id is the number of its view."""

    path: Path
    views: np.ndarray  # (N,) of VIEW
    regions: RegionIndex

    @classmethod
    def read(cls, path: Path) -> Segment:
        """Open a segment, which is a NumPy array followed by a faiss index. The index is mapped, and not read."""
        with path.open("rb") as file:
            views = np.load(file)
            return cls(path, views, RegionIndex.open(np.memmap(file, np.uint8, "r", file.tell())))


@dataclass(frozen=True)
class Selection:
    """The views that one search may return."""

    segments: Sequence[Segment]
    allowed: Sequence[np.ndarray]  # For each segment, a bool for each of its views.

    @property
    def count(self) -> int:
        """The number of selected views."""
        return int(sum(map(np.count_nonzero, self.allowed)))

    def views(self) -> np.ndarray:
        """Return all the selected views."""
        parts = (segment.views[allowed] for segment, allowed in zip(self.segments, self.allowed, strict=True))
        return np.concatenate([np.zeros(0, VIEW), *parts])

    def where(self, wanted: Callable[[np.ndarray], np.ndarray]) -> Selection:
        """Return those of the views for which `wanted`, given an array of views, gives true."""
        pairs = zip(self.segments, self.allowed, strict=True)
        return Selection(self.segments, [allowed & wanted(segment.views) for segment, allowed in pairs])

    def nearest(self, vector: np.ndarray, count: int) -> np.ndarray:
        """Return the view of each of up to `count` regions that are nearest to `vector` (C,), best first."""
        parts = [pair for pair in zip(self.segments, self.allowed, strict=True) if pair[1].any()]
        regions = sum(len(segment.regions) * allowed.mean() for segment, allowed in parts)
        views, cosines = [np.zeros(0, VIEW)], [np.zeros(0, np.float32)]
        for segment, allowed in parts:
            ids, near = segment.regions.search(vector, count, allowed, SCANNED_REGIONS / max(regions, 1))
            views.append(segment.views[ids])
            cosines.append(near)
        return np.concatenate(views)[np.argsort(-np.concatenate(cosines), kind="stable")[:count]]


class SegmentStore:
    """The segments below `root` whose vectors have `width` channels and lie in the space that `space` names.

    Several processes may use one store at once. A segment that is damaged is deleted, so its images count as new.
    """

    def __init__(self, root: Path, space: str, width: int) -> None:
        _check_format(root)
        self.folder, self._width = root / space, width
        self.folder.mkdir(exist_ok=True)
        self.file_keys = FileKeys(self.folder / f"{LOCAL_PREFIX}-files.sqlite")
        self._segment_keys = FileKeys(self.folder / f"{LOCAL_PREFIX}-segments.sqlite")
        self._lock = FileLock(self.folder / f"{LOCAL_PREFIX}.lock")
        self._segments: list[Segment] = []

    def select(self, wanted: Callable[[np.ndarray], np.ndarray]) -> Selection:
        """Return the views for which `wanted`, given all the store's views as one array, gives true."""
        with self._lock:
            segments = self._current()
        allowed = wanted(np.concatenate([np.zeros(0, VIEW), *(segment.views for segment in segments)]))
        return Selection(segments, np.split(allowed, np.cumsum([len(one.views) for one in segments], dtype=int))[:-1])

    def add(self, views: np.ndarray, regions: Sequence[np.ndarray]) -> None:
        """Add `views`, each with its unit `regions` (R, width), whole or not at all."""
        ids = np.repeat(np.arange(len(views)), list(map(len, regions)))
        index = RegionIndex.build([(ids, np.concatenate(regions))], self._width)
        with self._lock:
            self.write(views, index)
            self._merge_small()

    def drop(self, keys: Collection[int]) -> None:
        """Delete all that is stored of the files with these keys."""
        unwanted = np.fromiter(keys, np.int64)
        with self._lock:
            for segment in self._current() if len(unwanted) else []:
                if (dropped := np.isin(segment.views["file"], unwanted)).any():
                    self._rewrite([segment], ~dropped)

    def export(self, root: Path, keys: np.ndarray) -> None:
        """Drop all but the files with these keys, and copy the rest to a new store that names no path."""
        with self._lock:
            self.drop(self.select(lambda views: ~np.isin(views["file"], keys)).views()["file"])
            _check_format(root)
            shutil.copytree(self.folder, root / self.folder.name, ignore=shutil.ignore_patterns(f"{LOCAL_PREFIX}*"))

    def _current(self) -> list[Segment]:
        """Open the segments that are there now. The caller holds the lock."""
        for partial in self.folder.glob(".*.partial"):  # Only a process that was killed leaves one.
            partial.unlink()
        paths, opened = sorted(self.folder.glob(f"[!.]*{SUFFIX}")), {one.path: one for one in self._segments}
        self._segments = []
        for path, key in zip(paths, self._segment_keys.refresh([self.folder], paths, _raise), strict=True):
            if path == self._path(key or 0):
                self._segments.append(opened.get(path) or Segment.read(path))
            else:
                path.unlink()
        with self._segment_keys.orphans():
            return self._segments

    def _merge_small(self) -> None:
        """Merge as a binary counter carries, so that segments are few and each view is rewritten only a few times."""
        small = sorted((one for one in self._current() if len(one.regions) < FULL_REGIONS), key=lambda s: len(s.views))
        views = np.cumsum([len(one.views) for one in small])
        regions = np.cumsum([len(one.regions) for one in small])
        due = [i for i in range(1, len(small)) if 2 * views[i - 1] >= views[i] and regions[i - 1] < FULL_REGIONS]
        if due:
            merged = small[: due[-1] + 1]
            every_view, kept = np.concatenate([one.views for one in merged]), np.zeros(views[due[-1]], bool)
            kept[np.unique(every_view, return_index=True)[1]] = True  # A kill, or two runs at once, may repeat a view.
            self._rewrite(merged, kept)

    def _rewrite(self, segments: list[Segment], kept: np.ndarray) -> None:
        """Replace `segments` by one that has those of their views that are `kept`."""
        written = None
        if kept.any():
            ends = np.cumsum([len(one.views) for one in segments])
            new_ids = np.split(np.where(kept, kept.cumsum() - 1, -1), ends[:-1])
            parts = [(one.regions, ids) for one, ids in zip(segments, new_ids, strict=True)]
            count, sample = int(sum(len(index) * (ids >= 0).mean() for index, ids in parts)), None
            if count >= CLUSTERED_REGIONS:
                stride = max(1, count // CHUNK)
                sample = np.concatenate([vectors for index, ids in parts for _, vectors in index.entries(ids, stride)])
            entries = (chunk for index, ids in parts for chunk in index.entries(ids))
            views = np.concatenate([one.views for one in segments])[kept]
            written = self.write(views, RegionIndex.build(entries, self._width, sample))
        for path in {one.path for one in segments} - {written}:
            with suppress(PermissionError):  # Windows keeps a file while it is mapped. A later merge takes it again.
                path.unlink()

    def write(self, views: np.ndarray, index: RegionIndex) -> Path:
        """Write a segment as it is, and return its file. Where other processes use the store, call `add`."""
        with (unnamed := self.folder / ".segment.partial").open("wb") as file:
            np.save(file, views)
            file.write(index.to_bytes().data)
        return unnamed.replace(self._path(file_key(unnamed)))

    def _path(self, key: int) -> Path:
        return self.folder / f"{key:0{KEY_DIGITS}x}{SUFFIX}"


def _check_format(root: Path) -> None:
    """Refuse a store that a newer popout wrote, and mark any other folder as a store of this version."""
    try:
        version = int(json.loads((root / FORMAT_FILE).read_bytes())["version"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        write_atomically(root / FORMAT_FILE, json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n")
        return
    if version > VERSION:
        raise InputError(f"the store {root} was written by a newer popout (format {version}); upgrade popout")


def _raise(error: InputError) -> None:
    raise error
