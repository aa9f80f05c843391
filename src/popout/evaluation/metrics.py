"""The papers' metrics, as accumulators of predictions. They know nothing of models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from popout.structures.boxes import Boxes, iou

HIT = 0.5  # A box is right if its IoU with a true box is above this.
LOW_THRESHOLD = 0.02  # Average precision needs the boxes with low scores too.
LEVELS = 1024  # The number of bins in a histogram of saliency.

Metrics = dict[str, float]  # Values in percent, by the metric's name.


def percent(values: Mapping[str, Sequence[float]]) -> Metrics:
    """Return the mean of each list in percent. NaN values are skipped, and so is a list with no others."""
    return {name: round(100 * float(np.nanmean(v)), 1) for name, v in sorted(values.items()) if not np.isnan(v).all()}


@dataclass
class RankingAccumulator:
    """Scored predictions with whether each was right, and how many right ones were possible."""

    scores: list[float] = field(default_factory=list)
    right: list[bool] = field(default_factory=list)
    possible: int = 0
    min_iou: float = HIT  # A box is right if its IoU with a true box is above this.

    def add(self, score: float, right: bool, possible: bool) -> None:
        """Add one prediction. `possible` says whether there was something to find."""
        self.scores.append(score)
        self.right.append(right)
        self.possible += possible

    def add_boxes(self, boxes: Boxes, true: np.ndarray, difficult: np.ndarray) -> None:
        """Add an image's boxes, sorted best first, given its `true` boxes (N, 4) and which are `difficult` (N,).

        By PASCAL's rules, an object counts once, and a difficult one not at all.
        """
        self.possible += int(np.count_nonzero(~difficult))
        unclaimed = set(range(len(true)))
        for overlaps, score in zip(iou(boxes.xyxy, true), boxes.scores.tolist(), strict=True):
            if not (overlaps > self.min_iou).any():
                self.add(score, False, False)
            elif not difficult[nearest := int(overlaps.argmax())]:
                self.add(score, nearest in unclaimed, False)
                unclaimed.discard(nearest)

    def average_precision(self) -> float:
        """Return the area under the precision envelope, or NaN if there was nothing to find. Ties rank wrong first."""
        if not self.possible:
            return np.nan
        ranks = 1 + np.flatnonzero(
            np.array(self.right, bool)[np.lexsort((np.array(self.right), np.negative(self.scores)))]
        )
        precisions = np.arange(1, len(ranks) + 1) / ranks
        return float(np.maximum.accumulate(precisions[::-1]).sum() / self.possible)

    def f1(self) -> float:
        """Return the F1 of the predictions that score 0.5 or more, or NaN if there was nothing to find."""
        given = np.array(self.right, bool)[np.array(self.scores) >= 0.5]
        return float(2 * given.sum() / (len(given) + self.possible)) if self.possible else np.nan


@dataclass
class PixelAccumulator:
    """Histograms of saliency over the objects' pixels and over all pixels, brightest level first."""

    on_objects: np.ndarray = field(default_factory=lambda: np.zeros(LEVELS, np.int64))
    everywhere: np.ndarray = field(default_factory=lambda: np.zeros(LEVELS, np.int64))

    @classmethod
    def of(cls, saliency: np.ndarray, mask: np.ndarray) -> PixelAccumulator:
        """Count a map (H, W) in [0, 1] against a boolean `mask` (H, W). A masked array's hidden pixels don't count."""
        levels = (saliency * LEVELS).astype(np.intp).clip(max=LEVELS - 1)
        counted = levels[np.ma.filled(mask, False)], levels[~np.ma.getmaskarray(mask)]
        return cls(*(np.bincount(values, minlength=LEVELS)[::-1] for values in counted))

    def __add__(self, other: PixelAccumulator) -> PixelAccumulator:
        return PixelAccumulator(self.on_objects + other.on_objects, self.everywhere + other.everywhere)

    def equal_error_precision(self) -> float:
        """Return the precision where it equals recall (He et al., Table 2)."""
        total = self.on_objects.sum()
        chosen, correct = (np.concatenate([[0], counts.cumsum()]) for counts in (self.everywhere, self.on_objects))
        return float(np.interp(total, chosen, correct) / total) if total else np.nan

    def average_precision(self) -> float:
        """Return the average precision of the pixels, ranked by saliency."""
        precisions = self.on_objects.cumsum() / self.everywhere.cumsum().clip(min=1)
        return float(np.average(precisions, weights=self.on_objects)) if self.on_objects.any() else np.nan

    def iou(self) -> float:
        """Return the IoU of the objects with the pixels whose saliency is 0.5 or more."""
        shared, chosen = self.on_objects[: LEVELS // 2].sum(), self.everywhere[: LEVELS // 2].sum()
        return float(shared / (chosen + self.on_objects.sum() - shared)) if self.on_objects.any() else np.nan
