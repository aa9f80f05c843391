"""The result of reading labels, which is the same for every format."""

from dataclasses import dataclass, field
from pathlib import Path

Box = tuple[float, float, float, float]  # x0, y0, x1, y1


@dataclass(frozen=True)
class Instance:
    """One labelled object, in pixels of the upright image. A difficult one is neither a target nor background."""

    label: str
    xyxy: Box
    difficult: bool = False


@dataclass(frozen=True)
class Entry:
    """An image and its labels. `instances` is None for an unlabelled image, and empty for one that has no objects."""

    image: Path
    instances: list[Instance] | None = None
    split: str | None = None  # "train", "val", "test", "unlisted", or None where the labels give no split.
    complete: bool = True  # False if a row couldn't be read, so that the image may show an object without a box.


@dataclass
class Labels:
    """Everything that a folder's labels say. Each error is a sentence that names its file."""

    entries: list[Entry] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)  # The splits that the folder gives, even those with no image.
    class_numbers: dict[str, int] = field(default_factory=dict)  # The user's own numbers, by class name.
    class_numbers_format: str | None = None  # "coco" for category ids, and "yolo" for indices that count from 0.
    image_classes: dict[Path, str] = field(default_factory=dict)  # The class of each image of a classification table.
    formats: set[str] = field(default_factory=set)  # The formats of the label files that were found.
    image_errors: list[str] = field(default_factory=list)  # Labelled images that can't be opened.
    label_errors: list[str] = field(default_factory=list)  # Errors that cost an image its labels.
    box_errors: list[str] = field(default_factory=list)  # Errors that cost one box.


def whole_pixels(box: Box) -> tuple[int, int, int, int]:
    """Round a box to whole pixels, keeping it at least one pixel wide and high."""
    x0, y0, x1, y1 = map(round, box)
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)
