"""What every label reader returns."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from popout.io.limits import BOX_SLACK

SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Instance:
    """One labelled object. A difficult one is neither a target nor background."""

    label: str
    xyxy: Box
    difficult: bool = False


@dataclass(frozen=True)
class Entry:
    """An image and what its label file says. No label file gives `instances` None: unlabelled, never a negative."""

    image: Path
    instances: list[Instance] | None = None
    split: str | None = None
    relative: bool = False  # boxes are shares of the image's width and height


@dataclass
class Labels:
    entries: list[Entry] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # each names its file; what it describes was left out
    box_faults: set[str] = field(default_factory=set)  # those of them that cost only one box
    splits: set[str] = field(default_factory=set)  # that the folder gives, even if with no image


def whole_pixels(box: Box) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = map(round, box)
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def split_named_in(words: list[str]) -> str | None:
    """The split that a word such as `valid` or `train2017` names."""
    names = (SPLIT_NAMES.get(word.lower().rstrip("0123456789")) for word in words)
    return next(filter(None, names), None)


def in_pixels(entry: Entry, width: int, height: int, faults: list[str]) -> list[Instance]:
    """The entry's sound boxes. The others go to `faults`."""
    kept, sizes = [], (width, height, width, height)
    for instance in entry.instances or []:
        box = [value * (size if entry.relative else 1) for value, size in zip(instance.xyxy, sizes, strict=True)]
        x0, y0, x1, y1 = (min(max(value, 0), size) for value, size in zip(box, sizes, strict=True))
        where = f"{entry.image}: the box {','.join(f'{value:g}' for value in box)} of {instance.label!r}"
        if not all(
            math.isfinite(v) and -BOX_SLACK <= v <= size + BOX_SLACK for v, size in zip(box, sizes, strict=True)
        ):
            faults.append(f"{where} reaches outside the {width} x {height} image")
        elif x1 <= x0 or y1 <= y0:
            faults.append(f"{where} is reversed or has no area")
        else:
            kept.append(replace(instance, xyxy=(x0, y0, x1, y1)))
    return kept


def images_by(name: Callable[[Path], str], own: Iterable[Path], elsewhere: Iterable[Path]) -> dict[str, list[Path]]:
    """The images that a label may mean: the folder's `own` of that name or, failing those, the ones `elsewhere`."""
    found, others = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for named, images in ((found, own), (others, elsewhere)):
        for image in images:
            named[name(image)].append(image)
    return others | found
