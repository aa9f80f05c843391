"""Reading exemplars, given as images or as boxes on images, into a concept."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from popout.config import TilingConfig
from popout.errors import InputError
from popout.io.images import ImageLike, read_image
from popout.io.limits import BOX_SLACK, MAX_EXEMPLARS
from popout.structures.boxes import side
from popout.structures.concept import SUFFIX, Concept, Context, Exemplar
from popout.structures.raster import Raster
from popout.structures.tiles import surroundings

KEPT_SIDE = 512  # Pixels along the longer side of a stored picture, which is more than the encoder reads.
ExemplarLike = ImageLike | tuple[ImageLike, Sequence[float] | np.ndarray]


def read_concept(
    like: Iterable[ExemplarLike] | ExemplarLike,
    unlike: Iterable[ExemplarLike] | ExemplarLike = (),
    name: str | None = None,
) -> Concept:
    """Read exemplars (`like`) and counter-examples (`unlike`), each an image or `(image, xyxy)`, into a concept."""
    liked, unliked = exemplar_list(like), exemplar_list(unlike)
    if not 1 <= len(liked) <= MAX_EXEMPLARS or len(unliked) > MAX_EXEMPLARS:
        raise InputError(
            f"a concept has 1 to {MAX_EXEMPLARS} exemplars and up to {MAX_EXEMPLARS} counter-examples, "
            f"not {len(liked)} and {len(unliked)}"
        )
    return Concept(
        tuple(_read_given(given, f"exemplar {i}") for i, given in enumerate(liked)),
        tuple(_read_given(given, f"counter-example {i}") for i, given in enumerate(unliked)),
        name,
    )


def load_concepts(folder: Path) -> dict[str, Concept]:
    """Load a folder's concepts, by file name without the suffix."""
    concepts = {file.stem: Concept.load(file) for file in sorted(folder.glob(f"[!.]*{SUFFIX}"))}
    if not concepts:
        raise InputError(f"there are no {SUFFIX} files in {folder}; `popout concept` makes them")
    return concepts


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
    """Return the exemplars as a list, whether none, one or several were given."""
    single = _is_boxed(given) or isinstance(given, str | bytes | np.ndarray) or not isinstance(given, Iterable)
    return [] if given is None else [given] if single else list(given)


def split_exemplar(given: Any) -> tuple[Any, Any]:
    """Return an exemplar's image, and its box or None."""
    return (given[0], given[1]) if isinstance(given, tuple | list) and len(given) == 2 else (given, None)


def _read_given(given: Any, role: str) -> Exemplar:
    source, box = split_exemplar(given)
    return read_exemplar(read_image(source, None if isinstance(source, str | os.PathLike) else role), box)


def read_exemplar(raster: Raster, box: Sequence[float] | np.ndarray | None) -> Exemplar:
    """Cut an exemplar out of an image: the xyxy `box` with its surroundings or, with no box, all that is opaque."""
    whole = (0, 0, *raster.rgb.size)
    window = whole if box is None else _checked_box(box, raster)
    opaque = raster.opaque_part(window)
    if opaque is None:
        raise InputError(f"{raster.name} is wholly transparent where its object should be")
    if window == whole:
        return Exemplar(_cut(raster, opaque), None)
    x0, y0, x1, y1 = view = surroundings(opaque, *raster.rgb.size, TilingConfig())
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
    except TypeError, ValueError:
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
