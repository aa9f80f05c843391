"""Turning images and videos into views and regions, in this process or on a Dask cluster, and storing them."""

import time
from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from popout.annotation.cluster import batched, connect, kept_model, worker_device
from popout.errors import InputError, OnError
from popout.io.model_source import portable_name
from popout.io.sampling import parse_every
from popout.model import Model
from popout.retrieval.options import RegionConfig
from popout.retrieval.regions import RegionSpace, cut_out
from popout.store.segments import VIEW, SegmentStore
from popout.structures.frame import Frame
from popout.structures.scene import Scene

CLUSTER_BATCH = 4  # Pictures in one task.
SAVE_SECONDS = 5  # A kill loses at most this much work, besides the pictures that are being encoded.


@dataclass(frozen=True)
class Picture:
    """An image, or a sampled frame of a video. `VIEW` documents the fields that a store keeps."""

    path: Path
    file: int
    every: float = 0
    frame: int = 0
    time: float = 0
    total: int = 1
    decoded: Frame | None = None

    def source(self) -> Path | Frame:
        """Return what the model reads: the image's path, or the frame."""
        if self.every and not self.decoded:
            from popout.io.video import read_frame

            return read_frame(self.path, self.frame, self.time)
        return self.decoded or self.path


@dataclass(frozen=True)
class Described:
    """One picture's whole view and tiles."""

    views: np.ndarray  # (N,) of VIEW
    regions: list[np.ndarray]  # (R, C) for each view.


def every_code(every: int | str) -> float:
    """Return the option `every` as a store keeps it."""
    step, in_seconds = parse_every(every)
    return -step if in_seconds else step


def video_pictures(
    path: Path, key: int, every: int | str, done: Container[int], on_error: OnError
) -> Iterator[Picture]:
    """Yield a video's sampled frames but those whose numbers are `done`. Only a whole video's last gets a `total`."""
    from popout.io.video import read_video

    last, count = None, 0
    try:
        for frame in read_video(path, every):
            if last and last.frame not in done:
                yield last
            last, count = Picture(path, key, every_code(every), frame.number, frame.time, 0, frame), count + 1
    except InputError as error:
        on_error(error)
        count = 0
    if last and last.frame not in done:
        yield replace(last, total=count)


def describe(space: RegionSpace, pictures: Iterable[Picture]) -> Iterator[Described | InputError]:
    """Yield each picture's views and regions, or the error that it caused."""
    waiting, errors = deque[Picture](), list[InputError]()

    def sources() -> Iterator[Path | Frame]:
        for picture in pictures:
            try:
                source = picture.source()
            except InputError as error:
                errors.append(error)
            else:
                waiting.append(picture)
                yield source

    for scene in space.model.encode_many(sources()):
        picture = waiting.popleft()
        try:
            yield scene if isinstance(scene, InputError) else _described(space, picture, scene)
        except InputError as error:
            yield error
    yield from errors


def describe_on_cluster(
    space: RegionSpace, pictures: Iterable[Picture], scheduler: str, device: str
) -> Iterator[Described | InputError]:
    """As `describe`, on the Dask cluster at `scheduler` and in any order. Workers read the files at the same paths."""
    task = portable_name(space.model.folder), device, space.model.manifest.fingerprint, space.config
    light = (replace(picture, path=picture.path.absolute(), decoded=None) for picture in pictures)
    with connect(scheduler) as cluster:
        yield from cluster.map(_on_worker, task, batched(light, CLUSTER_BATCH))


def save(outcomes: Iterable[Described | InputError], store: SegmentStore, on_error: OnError) -> int:
    """Add the described pictures to the store every few seconds, also if the work is stopped. Returns their number."""
    unsaved, count, saved_at = list[Described](), 0, time.monotonic()

    def flush() -> None:
        batch, unsaved[:] = unsaved[:], []
        if batch:
            store.add(np.concatenate([one.views for one in batch]), [view for one in batch for view in one.regions])

    try:
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                on_error(outcome)
                continue
            unsaved.append(outcome)
            count += 1
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                flush()
                saved_at = time.monotonic()
    finally:
        flush()
    return count


@lru_cache(1)
def region_space(model: Model, config: RegionConfig) -> RegionSpace:
    """Return a model's space of regions, which is kept for the next call."""
    return RegionSpace(model, config)


def _described(space: RegionSpace, picture: Picture, scene: Scene) -> Described:
    tiles = space.tiles(scene.raster)
    regions = [space.regions(scene), *map(space.regions, space.scenes(cut_out(scene.raster, tiles)))]
    facts = picture.file, picture.every, picture.frame, picture.time, picture.total
    return Described(np.array([(*facts, tile) for tile in [(0, 0, 0, 0), *tiles]], VIEW), regions)


def _on_worker(task: tuple[str, str, str, RegionConfig], pictures: list[Picture]) -> list[Described | InputError]:
    source, device, fingerprint, config = task
    model = kept_model(source, worker_device(device), fingerprint)
    return list(describe(region_space(model, config), pictures))
