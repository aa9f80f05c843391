"""Some folders with their store: keeping the store up to date, and answering queries from it."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from popout.errors import InputError, OnError
from popout.io.folders import is_video, list_media
from popout.io.progress import track
from popout.model import Model
from popout.retrieval.checking import Query
from popout.retrieval.indexing import (
    Picture,
    describe,
    describe_on_cluster,
    every_code,
    region_space,
    save,
    video_pictures,
)
from popout.retrieval.options import CHECKS_PER_HIT, EVERY, MIN_CHECKS, SMALLEST, RankingConfig, RegionConfig
from popout.store.file_keys import absolute_bytes
from popout.store.segments import SegmentStore, Selection
from popout.structures.concept import Concept
from popout.structures.result import Result
from popout.structures.tiles import Tile

REGIONS_PER_CANDIDATE = 8  # Regions that a look-up first asks for. It asks for more if they lie in too few images.
MAX_FULL_RESULTS = 50  # A longer list of hits is made of compact results, which take a twentieth of the memory.

Hit = tuple[Path, Result]


@dataclass(frozen=True)
class Changes:
    """What an update did to the store."""

    encoded: int  # Images and frames.
    dropped: int  # Files that were deleted or changed.


class Candidate(NamedTuple):
    """An image or a frame that the index proposes. `VIEW` documents the fields."""

    file: int
    every: float
    frame: int
    time: float


def look_up(selection: Selection, vector: np.ndarray, count: int) -> list[Candidate]:
    """Return up to `count` images or frames, in the order of their nearest regions to `vector` (C,)."""
    wanted = REGIONS_PER_CANDIDATE * count
    while True:
        views = selection.nearest(vector, wanted)
        found = list(dict.fromkeys(views[list(Candidate._fields)].tolist()))
        if len(found) >= count or len(views) < wanted:
            return [Candidate(*fields) for fields in found[:count]]
        wanted *= 4


def ranked_tiles(selection: Selection, candidate: Candidate, query: Query) -> list[Tile]:
    """Return a candidate's tiles, in the order of their nearest regions to the query."""
    own = selection.where(lambda views: (views["file"] == candidate.file) & (views["frame"] == candidate.frame))
    tiles = own.nearest(query.vector, own.count * query.space.config.regions)["tile"].tolist()
    return [tile for tile in dict.fromkeys(map(tuple, tiles)) if any(tile)]


class Collection:
    """The images and videos among `inputs`, and what a store has of them. `popout.search` describes the options."""

    def __init__(
        self,
        inputs: Sequence[Path],
        model: Model,
        on_error: OnError,
        store: Path | None = None,
        smallest: int = SMALLEST,
        every: int | str | None = None,
    ) -> None:
        self._inputs, self._on_error, self._all_videos = inputs, on_error, every is not None
        self._every, self.space = EVERY if every is None else every, region_space(model, RegionConfig(smallest))
        root = store or user_cache_path("popout", appauthor=False) / "search"
        self.store = SegmentStore(root, self.space.name, self.space.width)
        self._files: Sequence[Path | str] = []
        self.keys = np.zeros(0, np.int64)  # Of the content of each of those files.

    def update(self, scheduler: str | None = None, device: str = "auto") -> Changes:
        """List the inputs, encode the files that the store lacks, and drop those that are gone.

        With a `scheduler`, Dask's workers do the encoding on their `device`.
        """
        listed, file_keys = list_media(self._inputs, self._all_videos), self.store.file_keys
        keys = file_keys.refresh(self._inputs, track(listed, "Files"), self._on_error)
        self._files = [file for file, key in zip(listed, keys, strict=True) if key is not None]
        self.keys = np.array([key for key in keys if key is not None], np.int64)
        with file_keys.orphans() as orphans:
            self.store.drop(orphans)
        pictures, total = self._missing()
        if (first := next(pictures, None)) is None:
            return Changes(0, len(orphans))
        pictures, space = chain([first], pictures), self.space
        outcomes = describe_on_cluster(space, pictures, scheduler, device) if scheduler else describe(space, pictures)
        return Changes(save(track(outcomes, "Indexing", total), self.store, self._on_error), len(orphans))

    def recall(self) -> None:
        """Take the inputs to be as the last update found them, without looking at the files."""
        files: dict[bytes, tuple[str, int]] = {}
        for given in self._inputs:
            start = len(absolute_bytes(given))
            for name, (_, key) in self.store.file_keys.remembered([given]).items():
                files.setdefault(name, (f"{given}{os.sep}{os.fsdecode(name[start:])}", key))
        if not files:
            raise InputError(f"the store has nothing of {', '.join(map(str, self._inputs))}; search with an update")
        self._files, self.keys = [name for name, _ in files.values()], np.array([key for _, key in files.values()])

    def selection(self) -> Selection:
        """Return the store's views of these files. It may hold other folders' too."""
        every = 0, every_code(self._every)
        return self.store.select(lambda views: np.isin(views["file"], self.keys) & np.isin(views["every"], every))

    def search(self, concept: Concept, top: int, threshold: float = 0.5, checks: int | None = None) -> list[Hit]:
        """Check the index's best candidates with the model, and return the `top` of them, best first."""
        if not (selection := self.selection()).count:
            raise InputError(f"none of the images in {', '.join(map(str, self._inputs))} could be indexed")
        query = Query(self.space, concept, RankingConfig())
        candidates = look_up(selection, query.vector, checks or max(MIN_CHECKS, math.ceil(CHECKS_PER_HIT * top)))
        hits: list[Hit] = []
        for candidate in track(candidates, "Checking"):
            result = None
            for number in np.flatnonzero(self.keys == candidate.file):  # Copies of one file share a result.
                path = Path(self._files[int(number)])
                try:
                    if result is None:
                        scene = self.space.model.encode(Picture(path, *candidate).source())
                        tiles = ranked_tiles(selection, candidate, query) if self.space.tiles(scene.raster) else []
                        result = query.check(scene, tiles, threshold, compact=top > MAX_FULL_RESULTS)
                    hits.append((path, result))
                except InputError as error:
                    self._on_error(error)
            hits = sorted(hits, key=lambda hit: -hit[1].score)[:top]
        return hits

    def _missing(self) -> tuple[Iterator[Picture], int | None]:
        """Return the pictures that the store lacks, and their number if there is no video among them."""
        views = self.selection().views()
        frames, totals = defaultdict[int, set[int]](set), dict[int, int]()
        for key, frame, total in views[views["every"] != 0][["file", "frame", "total"]].tolist():
            frames[key].add(frame)
            totals[key] = total or totals.get(key, 0)
        whole = [key for key, total in totals.items() if total == len(frames[key])]
        images, videos = views["file"][views["every"] == 0], np.array(whole, np.int64)
        indexed = np.append(images, videos)
        lacking = ~np.isin(self.keys, indexed)
        files = {int(self.keys[number]): Path(self._files[number]) for number in np.flatnonzero(lacking).tolist()}
        pictures = (
            video_pictures(path, key, self._every, frames[key], self._on_error)
            if is_video(path)
            else [Picture(path, key)]
            for key, path in files.items()
        )
        return chain.from_iterable(pictures), None if any(map(is_video, files.values())) else len(files)
