"""A concept: the exemplars that say what to look for.

It holds their pixels rather than their features, so a saved concept works with every model, also a later one.
"""

import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from popout.errors import InputError
from popout.files import write_whole
from popout.images import ImageLike, Raster, read_image
from popout.limits import BOX_SLACK, MAX_EXEMPLARS
from popout.top_down.zoom import side, surroundings

FORMAT, VERSION = "popout-concept", 1
SUFFIX = ".concept"
KEPT_SIDE = 512  # pixels along the longer side of a stored picture: more than the encoder reads

ExemplarLike = ImageLike | tuple[ImageLike, Sequence[float] | np.ndarray]


@dataclass(frozen=True)
class Context:
    """Where a boxed exemplar lay, and at what scale. A side is that of a square of the same area, in pixels."""

    view: Raster  # its image or, if it is small, the part around it
    shares: list[float]  # its xyxy in shares of that view's sides
    box_side: float
    image_side: float


@dataclass(frozen=True)
class Exemplar:
    crop: Raster
    context: Context | None  # a bare crop says nothing of scale


@dataclass(frozen=True, eq=False, repr=False)
class Concept:
    like: tuple[Exemplar, ...]
    unlike: tuple[Exemplar, ...] = ()
    name: str | None = None

    def __repr__(self) -> str:
        return f"Concept(name={self.name!r}, exemplars={len(self.like)}, counter_examples={len(self.unlike)})"

    @classmethod
    def of(
        cls,
        like: Iterable[ExemplarLike] | ExemplarLike,
        unlike: Iterable[ExemplarLike] | ExemplarLike = (),
        name: str | None = None,
    ) -> "Concept":
        liked, unliked = exemplar_list(like), exemplar_list(unlike)
        if not 1 <= len(liked) <= MAX_EXEMPLARS or len(unliked) > MAX_EXEMPLARS:
            raise InputError(
                f"a concept has 1 to {MAX_EXEMPLARS} exemplars and up to {MAX_EXEMPLARS} counter-examples, "
                f"not {len(liked)} and {len(unliked)}"
            )
        return cls(
            tuple(_read_given(given, f"exemplar {i}") for i, given in enumerate(liked)),
            tuple(_read_given(given, f"counter-example {i}") for i, given in enumerate(unliked)),
            name,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), self.to_bytes())

    def to_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}
        listed: dict[str, list[dict[str, Any] | None]] = {"like": [], "unlike": []}
        for role, exemplars in (("like", self.like), ("unlike", self.unlike)):
            for i, (crop, context) in enumerate((exemplar.crop, exemplar.context) for exemplar in exemplars):
                arrays[f"{role}.{i}"] = np.dstack([np.asarray(band) for band in (crop.rgb, crop.alpha) if band])
                listed[role].append({k: v for k, v in vars(context).items() if k != "view"} if context else None)
                if context:
                    arrays[f"{role}.{i}.view"] = np.asarray(context.view.rgb)
        return save(arrays, {FORMAT: json.dumps({"version": VERSION, "name": self.name, **listed})})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Concept":
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()[FORMAT])
                if header["version"] > VERSION:
                    raise InputError(f"{path} was saved by a newer popout; upgrade, or rebuild the concept")
                like, unlike = (
                    tuple(_stored(file, f"{role}.{i}", context) for i, context in enumerate(header[role]))
                    for role in ("like", "unlike")
                )
                return cls(like, unlike, header["name"])
        except InputError:
            raise
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a saved concept: {error}") from error


def load_concepts(folder: Path) -> dict[str, Concept]:
    """A folder's concepts, by file name without the suffix."""
    concepts = {file.stem: Concept.load(file) for file in sorted(folder.glob(f"[!.]*{SUFFIX}"))}
    if not concepts:
        raise InputError(f"there are no {SUFFIX} files in {folder}; `popout concept` makes them")
    return concepts


def _stored(file: Any, key: str, context: dict[str, Any] | None) -> Exemplar:
    def raster(name: str) -> Raster:
        pixels = file.get_tensor(name)
        return Raster(
            Image.fromarray(pixels[..., :3]), Image.fromarray(pixels[..., 3]) if pixels.shape[2] == 4 else None, name
        )

    return Exemplar(raster(key), Context(raster(f"{key}.view"), **context) if context else None)


def _is_boxed(given: object) -> bool:
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    return (
        np.ndim(given[1]) == 1
        if isinstance(given[1], np.ndarray)
        else (
            isinstance(given[1], tuple | list) and all(isinstance(value, int | float | np.number) for value in given[1])
        )
    )


def exemplar_list(given: Any) -> list:
    """One exemplar may stand for a list of one."""
    single = _is_boxed(given) or isinstance(given, str | bytes | np.ndarray) or not isinstance(given, Iterable)
    return [] if given is None else [given] if single else list(given)


def split_exemplar(given: Any) -> tuple[Any, Any]:
    """Its image, and its box or None."""
    return (given[0], given[1]) if isinstance(given, tuple | list) and len(given) == 2 else (given, None)


def _read_given(given: Any, role: str) -> Exemplar:
    source, box = split_exemplar(given)
    return read_exemplar(read_image(source, None if isinstance(source, str | os.PathLike) else role), box)


def read_exemplar(raster: Raster, box: Sequence[float] | np.ndarray | None) -> Exemplar:
    whole = (0, 0, *raster.rgb.size)
    window = whole if box is None else _checked_box(box, raster)
    opaque = raster.opaque_part(window)
    if opaque is None:
        raise InputError(f"{raster.name} is wholly transparent where its object should be")
    if window == whole:
        return Exemplar(_cut(raster, opaque), None)
    x0, y0, x1, y1 = view = surroundings(opaque, *raster.rgb.size)
    shares = (np.subtract(opaque, (x0, y0, x0, y0)) / ([x1 - x0, y1 - y0] * 2)).tolist()
    return Exemplar(
        _cut(raster, opaque),
        Context(_cut(Raster(raster.rgb, None, raster.name), view), shares, side(opaque), side(whole)),
    )


def _cut(raster: Raster, window: tuple[int, int, int, int]) -> Raster:
    width, height = window[2] - window[0], window[3] - window[1]
    shrink = min(1, KEPT_SIDE / max(width, height))
    size = (max(1, round(width * shrink)), max(1, round(height * shrink)))

    def cut(band: Image.Image) -> Image.Image:
        whole = band if (width, height) == band.size else band.crop(window)
        return whole.resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0)

    return Raster(cut(raster.rgb), raster.alpha and cut(raster.alpha), raster.name)


def _checked_box(box: Sequence[float] | np.ndarray, raster: Raster) -> tuple[int, int, int, int]:
    try:
        x0, y0, x1, y1 = values = [float(value) for value in ([] if isinstance(box, str | bytes) else box)]
    except (TypeError, ValueError):
        raise InputError(f"the box of {raster.name} must be four numbers: x0, y0, x1, y1") from None
    width, height = raster.rgb.size
    where = f"{raster.name}@{','.join(f'{value:g}' for value in values)}"
    if not all(map(math.isfinite, values)):
        raise InputError(f"{where} has a corner that is not a finite number")
    if x1 < x0 or y1 < y0:
        raise InputError(f"{where} is reversed; give the corners x0,y0,x1,y1, not a width and height")
    if x1 > x0 and y1 > y0 and min(values) >= 0 and max(values) <= 1 < max(width, height):
        raise InputError(f"{where} looks like 0..1 units; give pixels of the {width} x {height} image")
    if min(x0, y0) < -BOX_SLACK or x1 > width + BOX_SLACK or y1 > height + BOX_SLACK:
        raise InputError(f"{where} reaches outside the {width} x {height} image")
    window = max(round(x0), 0), max(round(y0), 0), min(round(x1), width), min(round(y1), height)
    if window[2] <= window[0] or window[3] <= window[1]:
        raise InputError(f"{where} is empty; a box needs at least a pixel of the image each way")
    return window
