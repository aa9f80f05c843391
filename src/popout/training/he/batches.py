"""He et al.'s training samples: objects against objects (section 3.2), and windows against objects (section 3.3)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from popout.config import PaperConfig
from popout.data.augmentation import moved_crop, surrounded
from popout.data.dataset import Record
from popout.data.pools import Pools
from popout.io.images import read_image
from popout.io.labels.entry import Box
from popout.papers.he.networks import squares
from popout.papers.he.windows import cut, included, positive, reduced, sliding_windows
from popout.training.he.schedule import Schedule

KEPT_PIXELS = 200_000_000  # in memory, of objects with their surroundings, and as many of whole images
UNNAMED = -100  # the class that cross-entropy ignores


@dataclass(frozen=True)
class Batch:
    sets: Tensor  # (S, exemplars, side, side, 3)
    queries: Tensor  # (B, side, side, 3)
    chosen: Tensor  # (B,), each query's set
    same: Tensor  # (B,), 1 or 0
    classes: Tensor  # (B, 2), of the query and of its set


@dataclass(frozen=True)
class _Sample:
    query: Image.Image
    shown: str | None
    asked: str
    source: str


class Batches(Pools):
    def __init__(self, records: list[Record], schedule: Schedule, config: PaperConfig) -> None:
        self._config = config
        self._objects = [(record, i) for record in records for i in record.instances or [] if not i.difficult]
        labels, sources = [i.label for _, i in self._objects], [record.key for record, _ in self._objects]
        super().__init__(labels, sources, np.random.default_rng(0))
        self.schedule, sizes = schedule, np.array([len(self.pools[label]) for label in self.classes], float)
        self._odds = np.ones_like(sizes) if schedule.balanced else sizes
        self._surrounded = lru_cache(KEPT_PIXELS // (2 * schedule.side) ** 2)(self._cut)
        self._reduced = lru_cache(KEPT_PIXELS // (8 * schedule.side) ** 2)(
            lambda path: reduced(read_image(path).rgb, schedule.side, config)
        )

    def of_objects(self, exemplars: int) -> Batch:
        """Stage 1. With one class there are no negatives to draw."""
        samples = []
        for same in self._labels():
            shown = self._some_class()
            (number,) = self.objects(shown, 1)
            asked = shown if same or len(self.classes) == 1 else self._some_class(but=shown)
            samples.append(_Sample(self._jittered(number), shown, asked, self.sources[number]))
        return self._batch(samples, exemplars)

    def of_windows(self, exemplars: int) -> Batch:
        """Stage 2: a class of an image, and a window on it. One that only rule (iii) refuses is a negative too."""
        samples = []
        for same in self._labels():
            for _ in range(10):  # a small or long object has no positive window
                asked = self._some_class()
                record, _ = self._objects[self.objects(asked, 1)[0]]
                windows, instances = sliding_windows(record.width, record.height, self._config), record.instances or []
                boxes, ours = np.array([i.xyxy for i in instances]), np.array([i.label == asked for i in instances])
                doubtful = included(windows, boxes[ours & [i.difficult for i in instances]]).any(1)
                right = positive(windows, boxes)[:, ours].sum(1) > 0
                if len(fitting := np.flatnonzero((right == same) & ~doubtful)):
                    break
            number = self.random.choice(fitting if len(fitting) else len(windows))
            size = (record.width, record.height)
            (window,) = cut(self._reduced(record.path), size, windows[number, None], self.schedule.side)
            samples.append(_Sample(window, asked if right[number] else None, asked, record.key))
        return self._batch(samples, exemplars)

    def _labels(self) -> list[bool]:
        return [i < self.schedule.positive_share * self.schedule.batch for i in range(self.schedule.batch)]

    def _some_class(self, but: str | None = None) -> str:
        odds = self._odds * [label != but for label in self.classes]
        return self.classes[self.random.choice(len(odds), p=odds / odds.sum())]

    def _cut(self, number: int) -> tuple[Image.Image, Box]:
        """An object with its surroundings, at the size that the networks read: jitter is then cheap."""
        (record, instance), side = self._objects[number], self.schedule.side
        piece, (x0, y0, x1, y1) = surrounded(read_image(record.path).rgb, instance.xyxy)
        across, down = side / (x1 - x0), side / (y1 - y0)
        piece = piece.resize((round(across * piece.width), round(down * piece.height)), Image.Resampling.BILINEAR)
        return piece, (across * x0, down * y0, across * x1, down * y1)

    def _jittered(self, number: int) -> Image.Image:
        moved = moved_crop(*self._surrounded(int(number)), int(self.random.integers(2**31)))
        return moved.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.random.random() < 0.5 else moved

    def _batch(self, samples: list[_Sample], exemplars: int) -> Batch:
        side, numbers = self.schedule.side, {label: i for i, label in enumerate(self.classes)}
        keys = [sample.asked if self.schedule.shared_exemplars else i for i, sample in enumerate(samples)]
        askers = dict(zip(keys[::-1], samples[::-1], strict=True))
        drawn = [
            number for sample in askers.values() for number in self.objects(sample.asked, exemplars, sample.source)
        ]
        return Batch(
            squares([*map(self._jittered, drawn)], side).view(len(askers), exemplars, side, side, 3),
            squares([sample.query for sample in samples], side),
            torch.tensor([*map(list(askers).index, keys)]),
            torch.tensor([int(sample.shown == sample.asked) for sample in samples]),
            torch.tensor([(numbers.get(sample.shown or "", UNNAMED), numbers[sample.asked]) for sample in samples]),
        )
