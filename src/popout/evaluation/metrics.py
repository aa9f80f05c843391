"""The papers' measures. They count outcomes, and know nothing of models."""

from dataclasses import dataclass, field

import numpy as np

from popout.structures.boxes import Boxes, iou

HIT = 0.5  # the IoU that a box must pass
LEVELS = 1024


@dataclass
class RankingAccumulator:
    """Scored answers with whether each was right, and how many right answers were possible."""

    scores: list[float] = field(default_factory=list)
    right: list[bool] = field(default_factory=list)
    possible: int = 0

    def add(self, score: float, right: bool, possible: bool) -> None:
        self.scores.append(score)
        self.right.append(right)
        self.possible += possible

    def add_boxes(self, boxes: Boxes, true: np.ndarray, difficult: np.ndarray) -> None:
        """By PASCAL's rules, for boxes sorted best first: an object counts once, and a difficult one not at all."""
        self.possible += int(np.count_nonzero(~difficult))
        unclaimed = set(range(len(true)))
        for overlaps, score in zip(iou(boxes.xyxy, true), boxes.scores.tolist(), strict=True):
            if not (overlaps > HIT).any():
                self.add(score, False, False)
            elif not difficult[nearest := int(overlaps.argmax())]:
                self.add(score, nearest in unclaimed, False)
                unclaimed.discard(nearest)

    def average_precision(self) -> float:
        """The area under the precision envelope. Ties earn nothing: their wrong answers rank first."""
        if not self.possible:
            return np.nan
        ranks = 1 + np.flatnonzero(
            np.array(self.right, bool)[np.lexsort((np.array(self.right), np.negative(self.scores)))]
        )
        precisions = np.arange(1, len(ranks) + 1) / ranks
        return float(np.maximum.accumulate(precisions[::-1]).sum() / self.possible)

    def f1(self) -> float:
        """Of the answers that score 0.5 or more."""
        given = np.array(self.right, bool)[np.array(self.scores) >= 0.5]
        return float(2 * given.sum() / (len(given) + self.possible)) if self.possible else np.nan


@dataclass
class PixelAccumulator:
    """Histograms of saliency over the objects' pixels and over all pixels, brightest level first."""

    on_objects: np.ndarray = field(default_factory=lambda: np.zeros(LEVELS, np.int64))
    everywhere: np.ndarray = field(default_factory=lambda: np.zeros(LEVELS, np.int64))

    @classmethod
    def of(cls, saliency: np.ndarray, mask: np.ndarray) -> "PixelAccumulator":
        levels = (saliency * LEVELS).astype(np.intp).clip(max=LEVELS - 1)
        return cls(*(np.bincount(values, minlength=LEVELS)[::-1] for values in (levels[mask], levels.ravel())))

    def __add__(self, other: "PixelAccumulator") -> "PixelAccumulator":
        return PixelAccumulator(self.on_objects + other.on_objects, self.everywhere + other.everywhere)

    def equal_error_precision(self) -> float:
        """Precision where it equals recall (He et al., Table 2)."""
        total = self.on_objects.sum()
        chosen, correct = (np.concatenate([[0], counts.cumsum()]) for counts in (self.everywhere, self.on_objects))
        return float(np.interp(total, chosen, correct) / total) if total else np.nan

    def average_precision(self) -> float:
        precisions = self.on_objects.cumsum() / self.everywhere.cumsum().clip(min=1)
        return float(np.average(precisions, weights=self.on_objects)) if self.on_objects.any() else np.nan

    def iou(self) -> float:
        """Of the pixels at 0.5 or more."""
        shared, chosen = self.on_objects[: LEVELS // 2].sum(), self.everywhere[: LEVELS // 2].sum()
        return float(shared / (chosen + self.on_objects.sum() - shared)) if self.on_objects.any() else np.nan


Metrics = dict[str, float]
