"""The images and exemplars of an evaluation. No training seed affects them, so runs on the same data compare."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from PIL import Image

from popout.data.dataset import Dataset, Record
from popout.io.exemplars import read_concept
from popout.io.images import read_image
from popout.io.labels.entry import Box, Instance, whole_pixels
from popout.model import Model
from popout.structures.concept import Concept

Source = tuple[str, Box]  # An image's path, and a box on it in pixels.


def cropped(sources: list[Source]) -> list[Image.Image]:
    """Cut each box out of its image."""
    read = lru_cache(1)(read_image)  # The boxes on one image come in a row.
    return [read(path).rgb.crop(whole_pixels(box)) for path, box in sources]


@dataclass(frozen=True)
class ExemplarSet:
    """The exemplars of one class, and any counter-examples."""

    label: str
    like: list[Source]
    unlike: list[Source] = field(default_factory=list)

    def concept(self, model: Model) -> Concept:
        """Build the concept from the exemplars' crops."""
        return model.concept(cropped(self.like), cropped(self.unlike))

    def boxed(self) -> Concept:
        """Build the named concept from the exemplars as boxes on their images, which also tells their size."""
        return read_concept(self.like, self.unlike, self.label)

    def came_from(self, record: Record) -> bool:
        """Tell whether any exemplar was cut from this image."""
        return any(path == record.path for path, _ in self.like + self.unlike)


@dataclass(frozen=True)
class Protocol:
    """The images to evaluate on, and the exemplars to search with. The other fields are as in `Dataset`."""

    images: list[Record]
    sets: list[ExemplarSet]
    mask_classes: list[str]
    held_out: list[str]

    @classmethod
    def draw(cls, dataset: Dataset, split: str, exemplars: int, sets: int, max_images: int) -> Protocol:
        """Choose up to `max_images` of a split, and for each class `sets` sets of `exemplars` training objects."""
        drawn = draw_sets(dataset.labelled("train"), exemplars, sets)
        return cls(some_images(dataset.labelled(split), max_images), drawn, dataset.mask_classes, dataset.held_out)

    def fingerprint(self) -> str:
        """Return a hash that two protocols share only if they are the same."""
        return hashlib.sha256(repr(self).encode()).hexdigest()


def some_images(records: list[Record], most: int) -> list[Record]:
    """Return up to `most` images, chosen by their hashes, so that the sample is fair and always the same."""
    return sorted(records, key=lambda record: record.key)[:most]


def draw_sets(records: list[Record], exemplars: int, sets: int) -> list[ExemplarSet]:
    """Draw `sets` sets of `exemplars` random objects for each class. Only those marked difficult are left out."""
    return draw_sets_from(((r.path, r.instances or []) for r in some_images(records, len(records))), exemplars, sets)


def draw_sets_from(images: Iterable[tuple[str, list[Instance]]], exemplars: int, sets: int) -> list[ExemplarSet]:
    """As `draw_sets`, given each image's path and objects."""
    pools, random = defaultdict(list), np.random.default_rng(0)
    for path, instances in images:
        for instance in instances:
            if not instance.difficult:
                pools[instance.label].append((path, instance.xyxy))
    return [
        ExemplarSet(label, [pool[i] for i in random.permutation(len(pool))[:exemplars]])
        for label, pool in sorted(pools.items())
        for _ in range(sets)
    ]
