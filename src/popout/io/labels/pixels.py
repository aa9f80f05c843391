"""Turning a label file's shapes into checked boxes, in pixels of the upright image."""

import math
from pathlib import Path

from popout.io.images import image_orientation
from popout.io.labels.entry import Box, Instance
from popout.io.labels.parsed import ImageLabels
from popout.io.limits import BOX_SLACK

# For each EXIF orientation that swaps the axes: whether the upright x and y then run backwards.
QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def in_pixels(labels: ImageLabels, image: Path, size: tuple[int, int], errors: list[str]) -> list[Instance]:
    """Return the valid boxes on an image whose upright (width, height) is `size`, and add the others to `errors`.

    Raises a ValueError if the labels state a size that can't be reconciled with the image's.
    """
    instances, (width, height), limits = [], size, size * 2
    for shape, box in zip(labels.shapes, _upright_boxes(labels, image, size), strict=True):
        x0, y0, x1, y1 = (min(max(value, 0), limit) for value, limit in zip(box, limits, strict=True))
        where = f"{labels.file}: the box {','.join(f'{value:g}' for value in box)} of {shape.label!r} on {image.name}"
        centre = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) * 2
        if not _inside(centre if shape.clip else box, size):
            errors.append(f"{where} reaches outside the {width} x {height} image")
        elif x1 <= x0 or y1 <= y0:
            errors.append(f"{where} is reversed or has no area")
        elif not labels.relative and max(shape.xyxy) <= 1 and any(value % 1 for value in shape.xyxy):
            errors.append(f"{where} seems to be in fractions of the image, but this format is in pixels")
        else:
            instances.append(Instance(shape.label, (x0, y0, x1, y1), shape.difficult))
    return instances


def _upright_boxes(labels: ImageLabels, image: Path, size: tuple[int, int]) -> list[Box]:
    boxes, stated = [shape.xyxy for shape in labels.shapes], labels.size
    if labels.relative:
        return _scaled(boxes, (1, 1), size)
    if not boxes or not stated or stated == size:
        return boxes
    fit_stated = all(shape.clip or _inside(shape.xyxy, stated) for shape in labels.shapes)
    if _same_shape(stated, size) and fit_stated:
        return _scaled(boxes, stated, size)  # They were drawn on a resized copy.
    if _same_shape(stated[::-1], size) and (backwards := QUARTER_TURNS.get(image_orientation(image) or 1)):
        if labels.upright or not fit_stated:  # Only the size is that of the stored pixels.
            return _scaled(boxes, stated[::-1], size)
        return _scaled([_turned(box, stated, *backwards) for box in boxes], stated[::-1], size)
    raise ValueError(
        f"the labels are for a {stated[0]:g} x {stated[1]:g} image, but {image} is {size[0]} x {size[1]}; "
        "correct the size in the labels, or give the image that they were drawn on"
    )


def _inside(box: tuple[float, ...], size: tuple[float, float]) -> bool:
    pairs = zip(box, size * 2, strict=True)
    return all(math.isfinite(value) and -BOX_SLACK <= value <= limit + BOX_SLACK for value, limit in pairs)


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Tell whether one size is the other resized, to within the rounding of one pixel."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _scaled(boxes: list[Box], old: tuple[float, float], new: tuple[float, float]) -> list[Box]:
    x, y = new[0] / old[0], new[1] / old[1]
    return [(x0 * x, y0 * y, x1 * x, y1 * y) for x0, y0, x1, y1 in boxes]


def _turned(box: Box, stored: tuple[float, float], x_backwards: bool, y_backwards: bool) -> Box:
    """Move a box from the stored pixels, whose (width, height) is `stored`, to the upright ones."""
    (y0, x0, y1, x1), (height, width) = box, stored
    x0, x1 = (width - x1, width - x0) if x_backwards else (x0, x1)
    y0, y1 = (height - y1, height - y0) if y_backwards else (y0, y1)
    return x0, y0, x1, y1
