"""The labelled images of one training run: checking them, and holding some out to judge the model by."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from popout.data.splits import NEAR, near_groups, thumbnail
from popout.errors import InputError, OnError
from popout.io.files import file_sha256
from popout.io.images import read_image
from popout.io.labels.entry import Entry, Instance
from popout.io.progress import track

HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 100  # The share of the images that is held out, and their largest number.
MAX_HELD_OUT_BOXES = 0.5  # Training keeps at least this share of each class's boxes.


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image that can be decoded, with its labels."""

    path: Path
    key: str  # The hash of the file's bytes.
    size: tuple[int, int]
    thumbnail: np.ndarray  # From `data.splits.thumbnail`.
    instances: list[Instance]
    complete: bool  # Whether all its objects have boxes, so that the rest of it is background.

    @property
    def counts(self) -> Counter[str]:
        """The number of boxes of each class, without the difficult ones."""
        return Counter(instance.label for instance in self.instances if not instance.difficult)

    def knowing(self, names: Collection[str]) -> LabelledImage:
        """Return the image with the objects of all other classes marked as difficult."""
        return replace(self, instances=[i if i.label in names else replace(i, difficult=True) for i in self.instances])


def count_boxes(images: Sequence[LabelledImage]) -> Counter[str]:
    """Return the number of boxes of each class in all the images, without the difficult ones."""
    return Counter(label for image in images for label in image.counts.elements())


def read_labelled(entries: Sequence[Entry], on_error: OnError) -> list[LabelledImage]:
    """Open the labelled ones of `entries`, and return them in an order that their names don't affect.

    An image that can't be read is passed to `on_error` and left out.
    """
    images = []
    for entry in track([e for e in entries if e.instances or (e.instances is not None and e.complete)], "Reading"):
        try:
            raster = read_image(entry.image, draft=True)
        except InputError as error:
            on_error(error)
            continue
        key, small = file_sha256(entry.image), thumbnail(raster.preview)
        images.append(LabelledImage(entry.image, key, raster.size, small, entry.instances or [], entry.complete))
    return sorted(images, key=lambda image: image.key)


def hold_out(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Choose about a fifth of the completely labelled images to judge by. Near-duplicates stay on one side if they can.

    They show as many of the classes as possible. It returns none if no choice leaves training enough of every class.
    """
    complete, counts = [image for image in images if image.complete], count_boxes(images)
    wanted = min(math.floor(HELD_OUT_SHARE * len(complete) + 0.5), MAX_HELD_OUT)
    if not wanted:
        return []
    thumbnails, keys = np.array([image.thumbnail for image in complete]), [image.key for image in complete]
    for near in NEAR:
        groups = [[complete[i] for i in members] for members in sorted(near_groups(thumbnails, keys, near))]
        chosen = _take(groups, wanted, Counter({name: int(MAX_HELD_OUT_BOXES * n) for name, n in counts.items()}))
        if 2 * len(chosen) >= wanted and count_boxes(chosen):
            return chosen
    return []


def _take(groups: list[list[LabelledImage]], wanted: int, allowed: Counter[str]) -> list[LabelledImage]:
    """Take whole groups, up to `wanted` images and the `allowed` boxes. Those that add the most classes go first."""
    chosen, unseen, waiting = list[LabelledImage](), set(allowed), [(group, count_boxes(group)) for group in groups]
    while waiting := [(group, n) for group, n in waiting if len(chosen) + len(group) <= wanted and n <= allowed]:
        added = [len(unseen & counts.keys()) for _, counts in waiting]
        group, counts = waiting.pop(added.index(max(added)))
        chosen, allowed, unseen = chosen + group, allowed - counts, unseen - counts.keys()
    return chosen
