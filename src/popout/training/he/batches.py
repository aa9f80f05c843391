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

KEPT_PIXELS = 200_000_000  # Pixels of objects that are cached in memory, and as many again of whole images.
NO_CLASS = -100  # The class number of background, which cross-entropy ignores.


@dataclass(frozen=True)
class Batch:
    """B queries and S sets of exemplars, as uint8 pixels."""

    sets: Tensor  # (S, exemplars, side, side, 3)
    queries: Tensor  # (B, side, side, 3)
    chosen: Tensor  # (B,), the number of each query's set of exemplars.
    same: Tensor  # (B,), 1 if the query shows its set's class and otherwise 0.
    classes: Tensor  # (B, 2), the class numbers of the query and of its set.


@dataclass(frozen=True)
class _Sample:
    query: Image.Image
    query_class: str | None
    exemplar_class: str
    source: str


class Batches(Pools):
    """Draws training batches from labelled `records`."""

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
        """Draw a batch for stage 1, whose queries are objects, with this many `exemplars` in each set.

        With only one class, there are no negatives to draw.
        """
        samples = []
        for same in self._labels():
            query_class = self._some_class()
            (number,) = self.objects(query_class, 1)
            exemplar_class = query_class if same or len(self.classes) == 1 else self._some_class(but=query_class)
            samples.append(_Sample(self._jittered(number), query_class, exemplar_class, self.sources[number]))
        return self._batch(samples, exemplars)

    def of_windows(self, exemplars: int) -> Batch:
        """Draw a batch for stage 2, whose queries are sliding windows, with this many `exemplars` in each set.

        A window that fails only rule (iii), by including a second object, is a negative too.
        """
        samples = []
        for same in self._labels():
            for _ in range(10):  # a small or long object has no positive window
                exemplar_class = self._some_class()
                record, _ = self._objects[self.objects(exemplar_class, 1)[0]]
                windows, instances = sliding_windows(record.width, record.height, self._config), record.instances or []
                boxes, ours = (
                    np.array([i.xyxy for i in instances]),
                    np.array([i.label == exemplar_class for i in instances]),
                )
                ignored = included(windows, boxes[ours & [i.difficult for i in instances]]).any(1)
                right = positive(windows, boxes)[:, ours].sum(1) > 0
                if len(fitting := np.flatnonzero((right == same) & ~ignored)):
                    break
            number = self.random.choice(fitting if len(fitting) else len(windows))
            size = (record.width, record.height)
            (window,) = cut(self._reduced(record.path), size, windows[number, None], self.schedule.side)
            samples.append(_Sample(window, exemplar_class if right[number] else None, exemplar_class, record.key))
        return self._batch(samples, exemplars)

    def _labels(self) -> list[bool]:
        return [i < self.schedule.positive_share * self.schedule.batch for i in range(self.schedule.batch)]

    def _some_class(self, but: str | None = None) -> str:
        odds = self._odds * [label != but for label in self.classes]
        return self.classes[self.random.choice(len(odds), p=odds / odds.sum())]

    def _cut(self, number: int) -> tuple[Image.Image, Box]:
        """Return an object with its surroundings and its box, at the networks' size, where jitter is cheap."""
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
        keys = [sample.exemplar_class if self.schedule.shared_exemplars else i for i, sample in enumerate(samples)]
        by_set = dict(zip(keys[::-1], samples[::-1], strict=True))
        drawn = [
            number
            for sample in by_set.values()
            for number in self.objects(sample.exemplar_class, exemplars, sample.source)
        ]
        return Batch(
            squares([*map(self._jittered, drawn)], side).view(len(by_set), exemplars, side, side, 3),
            squares([sample.query for sample in samples], side),
            torch.tensor([*map(list(by_set).index, keys)]),
            torch.tensor([int(sample.query_class == sample.exemplar_class) for sample in samples]),
            torch.tensor(
                [
                    (numbers.get(sample.query_class or "", NO_CLASS), numbers[sample.exemplar_class])
                    for sample in samples
                ]
            ),
        )
