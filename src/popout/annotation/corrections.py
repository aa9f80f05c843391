"""The user's corrections from the review page, and the file that holds them.

Version 2 of the file adds each image's `appearance`. It is optional, so a file of version 1 reads as it is, and the
job fills it in from the thumbnails.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from popout.annotation.matching import ImageMatcher
from popout.errors import InputError
from popout.io.labels.entry import Box
from popout.io.limits import BOX_SLACK
from popout.structures.boxes import iou

FORMAT, VERSION = "popout-answers", 2
SAME_BOX = 0.9  # The IoU above which a later correction replaces an earlier one.
ROUNDING = 0.011  # The review page rounds corners to a hundredth of a pixel.


@dataclass(frozen=True)
class Correction:
    """The user's verdict on one box, in pixels of the upright image. The fields' names are the file's keys."""

    image: str  # The image's path below the folder.
    key: str  # The hash of the image's bytes.
    label: str
    xyxy: Box
    yes: bool  # Whether the box is right for this class.
    new: bool = False  # The user drew or named the box, so the search had missed it.
    appearance: str | None = field(default=None, compare=False)  # The hash of the image's thumbnail.

    @classmethod
    def parse(cls, stored: Any) -> "Correction":
        """Check a correction as JSON gave it. Raise ValueError or TypeError if it is not one."""
        if not {"image", "key", "label", "xyxy", "yes"} <= set(stored) <= cls.__annotations__.keys():
            raise ValueError(f"{stored} should have the fields image, key, label, xyxy, yes and new")
        given = cls(**stored)
        x0, y0, x1, y1 = box = tuple(map(float, given.xyxy))
        if not (all(map(math.isfinite, box)) and 0 <= x0 < x1 and 0 <= y0 < y1):
            raise ValueError(f"{given.xyxy} on {given.image} is not a box")
        label = given.label.strip() if isinstance(given.label, str) else ""
        if not (label and isinstance(given.yes, bool) and isinstance(given.new, bool)):
            raise ValueError(f"a correction on {given.image} needs a label, and true or false for `yes`")
        if not re.fullmatch(r"\w+", f"{given.key}") or not isinstance(given.appearance, str | None):
            raise ValueError(f"a correction on {given.image} has a damaged `key` or `appearance`")
        return replace(given, image=str(given.image), key=str(given.key), label=label, xyxy=(x0, y0, x1, y1))

    def check_fits(self, width: int, height: int) -> None:
        """Raise InputError unless the box is in pixels of an image of this size."""
        x0, y0, x1, y1 = self.xyxy
        box = f"the box {','.join(f'{value:g}' for value in self.xyxy)} on {self.image}"
        if x0 >= width or y0 >= height or x1 > width + BOX_SLACK or y1 > height + BOX_SLACK:
            raise InputError(f"{box} reaches outside the {width} x {height} image")
        if self.yes and max(x1, y1) <= 1 < max(width, height):
            raise InputError(f"{box} looks like 0..1 units, not pixels of the {width} x {height} image")
        if self.new and min(min(x1, width) - x0, min(y1, height) - y0) < 1:
            raise InputError(f"{box} covers less than a pixel of the {width} x {height} image")

    def follow(self, matcher: ImageMatcher) -> list["Correction"]:
        """Return this correction on each image that its own has become. That is none if the image is gone."""
        moved = []
        for match in matcher.find(self.image, self.key, self.appearance):
            appearance = None if any(match.steps) else self.appearance  # A turned image looks different.
            name, key, xyxy = match.image.name, match.image.key, match.move(self.xyxy)
            moved.append(replace(self, image=name, key=key, xyxy=xyxy, appearance=appearance))
        return moved


def read_corrections(path: Path) -> list[Correction]:
    """Read a file that the review page or `corrections_to_bytes` wrote."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}")
        if int(stored["version"]) <= VERSION:
            return [Correction.parse(correction) for correction in stored["answers"]]
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not a file of corrections saved by review.html: {error}") from error
    raise InputError(f"{path} was saved by a newer popout; upgrade")


def corrections_to_bytes(corrections: Iterable[Correction]) -> bytes:
    """Serialise as JSON with one correction on each line, so that the user can delete one."""
    lines = ",\n".join(json.dumps(asdict(correction)) for correction in corrections)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "answers": [\n{lines}\n]}}\n'.encode()


def merge_corrections(corrections: Iterable[Correction]) -> dict[str, list[Correction]]:
    """Group corrections by image key, leaving out those that a later one repeats or replaces."""
    kept: dict[str, list[Correction]] = defaultdict(list)
    for later in corrections:
        if later not in (earlier := kept[later.key]):
            overlaps = iou(np.array([later.xyxy]), np.reshape([old.xyxy for old in earlier], (-1, 4)))[0]
            pairs = zip(earlier, overlaps, strict=True)
            kept[later.key] = [*(old for old, one in pairs if one <= SAME_BOX or not _replaces(later, old)), later]
    return dict(kept)


def _replaces(later: Correction, earlier: Correction) -> bool:
    """Decide between two corrections whose boxes nearly coincide."""
    if later.yes:
        return earlier.yes or earlier.label == later.label
    # To mend a box, users draw it again and reject the old one. So only a rejection of the very box undoes a drawn one.
    very_box = np.allclose(earlier.xyxy, later.xyxy, rtol=0, atol=ROUNDING)
    return earlier.label == later.label and (very_box or not earlier.new)
