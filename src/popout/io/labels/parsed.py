"""What a label file says, before it is matched with images, and the geometry that turns shapes into boxes."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from popout.io.labels.entry import Box

# Parsing a value of the wrong type or shape raises one of these.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class NoAreaError(ValueError):
    """A shape, such as a point or a line, that has no box."""

    def __init__(self, kind: str, label: str) -> None:
        super().__init__(f"the {kind} of {label!r} has no area, so it gives no box")


@dataclass(frozen=True)
class Shape:
    """An object's box in the label file's own units, not yet checked."""

    label: str
    xyxy: Box
    difficult: bool = False
    clip: bool = False  # The box around a rotated or round shape may rightly overhang the image.


@dataclass
class ImageLabels:
    """What one label file says about one image."""

    file: Path
    name: str | None = None  # The image's path as the file gives it, or None if the file is named after its image.
    size: tuple[float, float] | None = None  # The image's (width, height) as the file states it.
    shapes: list[Shape] = field(default_factory=list)
    labelled: bool = True  # False for an image that the file only lists.
    relative: bool = False  # The boxes are fractions of the image's width and height.
    upright: bool = False  # The boxes lie on the upright image, even if `size` is that of the stored pixels.
    split: str | None = None
    hint: str = ""  # A file name that may be stale. It only decides between images such as a.jpg and a.png.
    image_class: str | None = None  # The class of the whole image, in a classification table.
    unread_rows: list[str] = field(default_factory=list)
    box_errors: list[str] = field(default_factory=list)

    @contextmanager
    def row(self, where: str) -> Iterator[None]:
        """Record an error in parsing the row called `where`, such as "line 3", and go on with the next row."""
        try:
            yield
        except NoAreaError as error:
            self.box_errors.append(f"{self.file}: {where}: {error}")
        except MALFORMED as error:
            self.unread_rows.append(f"{where}: {reason(error)}")


@dataclass
class LabelFile:
    """A parsed label file. `classes` has the numbers of the classes that the file itself lists."""

    images: list[ImageLabels]
    classes: dict[str, int] = field(default_factory=dict)
    box_errors: list[str] = field(default_factory=list)  # Of rows that belong to no image.


def reason(error: Exception) -> str:
    """Describe a parsing error to the user."""
    return f"there is no field or id {error}" if isinstance(error, KeyError) else str(error)


def class_name(value: Any) -> str:
    """Return a class's name without surrounding spaces and with composed accents, and refuse an empty one."""
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("the class has no name")
    return unicodedata.normalize("NFC", str(value).strip())


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return an image size from a label file, or None if it is missing, zero or not a number."""
    try:
        size = float(width), float(height)
    except MALFORMED:
        return None
    return size if all(1 <= side < math.inf for side in size) else None


def enclosing(points: Iterable[Sequence[Any]]) -> Box:
    """Return the smallest upright box around some (x, y) points."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not all(map(math.isfinite, xs + ys)):
        raise ValueError("a coordinate is not a finite number")
    return min(xs), min(ys), max(xs), max(ys)


def polygon(coordinates: Sequence[Any]) -> Box:
    """Return the box around a polygon that is given as x1, y1, x2, y2 and so on."""
    return enclosing(zip(coordinates[::2], coordinates[1::2], strict=True))


def centred(x: float, y: float, width: float, height: float) -> Box:
    """Return the box that has this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rectangle(
    label: str, box: Box, degrees: float, pivot: tuple[float, float] | None = None, difficult: bool = False
) -> Shape:
    """Return the shape of a box in pixels that is rotated clockwise about `pivot`, by default about its centre."""
    if not degrees % 360:
        return Shape(label, box, difficult)
    x0, y0, x1, y1 = box
    centre = complex(*pivot) if pivot else complex(x0 + x1, y0 + y1) / 2
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = (centre + (complex(x, y) - centre) * turn for x in (x0, x1) for y in (y0, y1))
    return Shape(label, enclosing((corner.real, corner.imag) for corner in corners), difficult, clip=True)


def ellipse(label: str, x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Shape:
    """Return the shape of an ellipse in pixels that is rotated about its centre (x, y)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos)
    return Shape(label, centred(x, y, width, height), clip=True)
