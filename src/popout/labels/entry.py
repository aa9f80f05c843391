"""What every label reader returns."""

from dataclasses import dataclass, field
from pathlib import Path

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


def whole_pixels(box: Box) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = map(round, box)
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def split_named_in(words: list[str]) -> str | None:
    """The split that a word such as `valid` or `train2017` names."""
    names = (SPLIT_NAMES.get(word.lower().rstrip("0123456789")) for word in words)
    return next(filter(None, names), None)
