"""Learning from a review: new exemplars from what the search missed, and better scores from every yes and no."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from popout.annotation.answers import Answer
from popout.annotation.pictures import Picture
from popout.annotation.predictions import OBJECT, Predictions, log_sides, unit
from popout.io.exemplars import read_exemplar
from popout.io.exports.export import Label
from popout.io.images import read_image
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.boxes import iou
from popout.structures.concept import Concept

ENOUGH = 4  # exemplars. A class with fewer takes confirmed boxes too; past that they aren't worth a new search.
SAME_OBJECT, SAME_PLACE = 0.5, 0.75  # IoU, within a class and between classes
MOST = 1000  # answers that one class's scores learn from


def with_exemplars(
    concepts: dict[str, Concept], answers: Iterable[Answer], pictures: Mapping[str, Picture]
) -> dict[str, Concept]:
    """`pictures` are by key."""
    grown = dict(concepts)
    for answer in sorted(answers, key=lambda answer: not answer.new):
        old = grown.get(answer.label, Concept((), (), answer.label))
        named = answer.label != OBJECT or OBJECT in concepts
        if answer.yes and named and len(old.like) < (MAX_EXEMPLARS if answer.new else ENOUGH):
            exemplar = read_exemplar(read_image(pictures[answer.key].path), answer.xyxy)
            grown[answer.label] = replace(old, like=(*old.like, exemplar))
    return dict(sorted(grown.items()))


def verdicts(found: Predictions, answers: Sequence[Answer]) -> np.ndarray:
    """(N, answers): 1 where an answer confirms a candidate, 0 where it refutes it, NaN where it says nothing of it."""
    overlap = iou(found.xyxy, np.reshape([answer.xyxy for answer in answers], (-1, 4)))
    same = found.labels[:, None] == np.array([answer.label for answer in answers], object)
    yes = np.array([answer.yes for answer in answers], bool)
    confirmed = same & yes & (overlap > SAME_OBJECT)
    return np.where(confirmed | ((same != yes) & (overlap > SAME_PLACE)), confirmed, np.nan)


def confirmed(found: Predictions, answers: Sequence[Answer]) -> list[Label]:
    """The boxes that a person stands for, each with the outline of the candidate most like it."""
    labels = []
    for answer in (answer for answer in answers if answer.yes):
        overlaps = iou(np.array([answer.xyxy]), found.xyxy)[0]
        outline = found.outlines[overlaps.argmax()] if found.outlines and overlaps.max() > SAME_OBJECT else None
        x0, y0, x1, y1 = np.minimum(answer.xyxy, found.size * 2).tolist()
        labels.append(Label(answer.label, (x0, y0, x1, y1), 1.0, outline, confirmed=True))
    return labels


@dataclass(frozen=True)
class _Cases:
    looks: np.ndarray  # (N, D), unit
    sizes: np.ndarray  # (N,), the logarithm of a side

    def likeness(self, other: "_Cases") -> np.ndarray:
        """The covariance of what two boxes' logits lack: a little for their class, more if they look alike."""
        alike = (self.looks @ other.looks.T).clip(0) ** 4
        return 0.1 + 4 * alike + 0.5 * np.exp(-10 * (self.sizes[:, None] - other.sizes) ** 2)


class Corrections:
    """For each class, a Gaussian process on the model's logits: an answer moves the boxes that are like its own."""

    def __init__(self, answered: Iterable[tuple[Predictions, Sequence[Answer]]], centre: np.ndarray) -> None:
        self._centre, cases = centre, defaultdict(list)
        for found, answers in answered:
            for column in verdicts(found, answers).T:
                for label in set(found.labels[said := ~np.isnan(column)]):
                    best = int(np.argmax((found.scores + 1) * (said & (found.labels == label))))
                    cases[label].append((found.descriptions[best], found.xyxy[best], found.scores[best], column[best]))
        self._fitted = {
            label: self._fit(*map(np.array, zip(*rows[-MOST:], strict=True))) for label, rows in cases.items()
        }

    def _cases(self, descriptions: np.ndarray, xyxy: np.ndarray) -> _Cases:
        return _Cases(unit(descriptions, self._centre), log_sides(xyxy))

    def _fit(
        self, descriptions: np.ndarray, xyxy: np.ndarray, scores: np.ndarray, right: np.ndarray
    ) -> tuple[_Cases, np.ndarray]:
        """The posterior's mode, by damped Newton steps."""
        cases, scores, weights = self._cases(descriptions, xyxy), scores.clip(0.01, 0.99), np.zeros(len(right))
        kernel = cases.likeness(cases)
        for _ in range(20):
            chances = 1 / (1 + (1 / scores - 1) * np.exp(-kernel @ weights))
            curvature = (chances * (1 - chances)).clip(0.1)
            weights += np.linalg.solve(np.eye(len(right)) + curvature[:, None] * kernel, right - chances - weights)
        return cases, weights

    def __call__(self, found: Predictions) -> Predictions:
        logits = np.zeros(len(found), np.float32)
        for label in self._fitted.keys() & set(found.labels):
            (cases, weights), ours = self._fitted[label], found.labels == label
            logits[ours] = self._cases(found.descriptions[ours], found.xyxy[ours]).likeness(cases) @ weights
        return found.shifted(logits)
