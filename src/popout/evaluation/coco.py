"""Matching predicted boxes with true ones, and average precision, by COCO's rules. This knows nothing of models.

The figures equal those of pycocotools with no limit on `maxDets`. A difficult object is treated as a COCO crowd.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popout.evaluation.metrics import Metrics
from popout.io.labels.entry import Instance
from popout.structures.boxes import Boxes, area, intersection, iou

MIN_IOUS = np.linspace(0.5, 0.95, 10)  # COCO's AP is the mean over these.
RECALLS = np.linspace(0, 1, 101)  # The AP at one IoU is the mean of the precision at these.
FALSE, IGNORED = -1, -2  # What `match` gives a box that claims no object.


def true_boxes(instances: Sequence[Instance], label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes (N, 4) of the instances of one class or of all, and which of them are difficult (N,)."""
    chosen = [instance for instance in instances if label in (None, instance.label)]
    return np.reshape([i.xyxy for i in chosen], (-1, 4)), np.array([i.difficult for i in chosen], bool)


def match(xyxy: np.ndarray, true: np.ndarray, difficult: np.ndarray, min_ious: np.ndarray = MIN_IOUS) -> np.ndarray:
    """Let boxes (D, 4), sorted best first, each claim the free `true` box (N, 4) that it overlaps most.

    Returns the claimed index (T, D) for each of `min_ious` (T,). A box that claims none is IGNORED if that share of it
    lies on one of the `difficult` (N,) objects, and FALSE otherwise.
    """
    xyxy = xyxy.astype(np.float64)
    on_difficult = intersection(xyxy, true[difficult]).max(1, initial=0) / area(xyxy).clip(min=1e-9)
    claims = np.where(on_difficult >= min_ious[:, None], IGNORED, FALSE)
    overlaps, free = iou(xyxy, true), np.tile(~difficult, (len(min_ious), 1))
    for box in np.flatnonzero((overlaps >= min_ious.min()).any(1)):
        offered = overlaps[box] * free
        best = len(true) - 1 - offered[:, ::-1].argmax(1)  # Of equal overlaps, pycocotools takes the last.
        hit = offered.max(1) >= min_ious
        claims[hit, box], free[hit, best[hit]] = best[hit], False
    return claims


@dataclass(frozen=True)
class Ranking:
    """The D boxes of one class on N images, sorted best first, with their outcomes at each of the T MIN_IOUS.

    The methods' `weights` (N,) say how many times each image counts, as in a bootstrap.
    """

    scores: np.ndarray  # (D,)
    images: np.ndarray  # (D,) The index of each box's image.
    right: np.ndarray  # (T, D) bool
    wrong: np.ndarray  # (T, D) bool. An ignored box is neither.
    objects: np.ndarray  # (N,) How many there are to find in each image.

    def precision_curves(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the best precision (T, 101) at each of RECALLS or above. It is NaN if there is nothing to find."""
        weights = np.ones_like(self.objects) if weights is None else weights
        if not (objects := self.objects @ weights):
            return np.full((len(MIN_IOUS), len(RECALLS)), np.nan)
        right, wrong = ((outcome * weights[self.images]).cumsum(1) for outcome in (self.right, self.wrong))
        precisions = np.zeros((len(MIN_IOUS), len(self.scores) + 1))  # The last is for recalls that are never reached.
        precisions[:, :-1] = right / np.maximum(right + wrong, 1)
        envelopes = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
        return np.array([row[r.searchsorted(RECALLS)] for row, r in zip(envelopes, right / objects, strict=True)])

    def metrics(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        """Return `ap50`, `ap75` and `ap`, and what `at` gives for `threshold`. They lie in [0, 1], or are NaN."""
        each = self.precision_curves(weights).mean(1)
        return {"ap50": each[0], "ap75": each[5], "ap": each.mean(), **self.at(threshold, weights)}

    def at(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        """Return the `precision`, `recall` and `f1` at IoU 0.5 of the boxes that score `threshold` or more.

        Precision is NaN if there are no such boxes, and the others if there is nothing to find.
        """
        weights = np.ones_like(self.objects) if weights is None else weights
        kept = weights[self.images] * (self.scores >= threshold)
        right, wrong, objects = kept @ self.right[0], kept @ self.wrong[0], self.objects @ weights
        return {
            "precision": right / (right + wrong) if right + wrong else np.nan,
            "recall": right / objects if objects else np.nan,
            "f1": 2 * right / (right + wrong + objects) if objects else np.nan,
        }


def rank(predictions: Sequence[Boxes], truths: Sequence[Sequence[Instance]], names: Sequence[str]) -> list[Ranking]:
    """Return the ranking of each class in `names`, which the boxes' labels index. Other classes' objects don't count.

    `predictions` and `truths` have one item for each image, and there is at least one image.
    """
    numbers, objects = {name: i for i, name in enumerate(names)}, np.zeros((len(names), len(truths)), np.int64)
    predictions, claims = [boxes[np.argsort(-boxes.scores, kind="stable")] for boxes in predictions], []
    for image, (boxes, instances) in enumerate(zip(predictions, truths, strict=True)):
        claims.append(np.full((len(MIN_IOUS), len(boxes)), FALSE, np.int32))
        for name in numbers.keys() & {instance.label for instance in instances}:
            (true, difficult), own = true_boxes(instances, name), boxes.labels == numbers[name]
            claims[-1][:, own] = match(boxes.xyxy[own], true, difficult)
            objects[numbers[name], image] = np.count_nonzero(~difficult)
    every, claimed = Boxes.join(predictions), np.hstack(claims)
    images = np.repeat(np.arange(len(predictions)), [len(boxes) for boxes in predictions])
    order = np.argsort(-every.scores, kind="stable")
    return [
        Ranking(every.scores[own], images[own], claimed[:, own] >= 0, claimed[:, own] == FALSE, objects[number])
        for number, own in enumerate(order[every.labels[order] == number] for number in range(len(names)))
    ]


def mean_over_classes(values: np.ndarray) -> np.ndarray:
    """Return the mean of (classes, ...) values that are not NaN. Where all are NaN, so is the mean."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    return np.nansum(values, axis=0) / np.where(counts, counts, np.nan)


def box_metrics(
    predictions: Sequence[Boxes], truths: Sequence[Sequence[Instance]], names: Sequence[str], threshold: float = 0.5
) -> Metrics:
    """Return `ap50`, `ap75`, `ap`, `precision`, `recall` and `f1` in percent, as means over the classes.

    The arguments are as for `rank`. The last three metrics are of the boxes that score `threshold` or more. A metric
    that no class defines is NaN.
    """
    each = [ranking.metrics(threshold) for ranking in rank(predictions, truths, names)]
    return {name: 100 * float(mean_over_classes(np.array([one[name] for one in each]))) for name in each[0]}
