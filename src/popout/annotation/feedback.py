"""Learning from a review: new exemplars from what the search missed, and better scores from every yes and no."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from popout.annotation.corrections import Correction
from popout.annotation.image_files import ImageFile
from popout.annotation.predictions import OBJECT, Predictions, log_sides, unit
from popout.errors import InputError, OnError
from popout.io.exemplars import read_exemplar
from popout.io.exports.export import Label
from popout.io.images import read_image
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.boxes import area, intersection, iou
from popout.structures.concept import Concept

# A class with fewer exemplars than this also takes confirmed boxes. Past that, they aren't worth a new search.
ENOUGH_EXEMPLARS = 4
SAME_OBJECT = 0.5  # The IoU above which two boxes are on one object.
# They are also on one object if this share of the smaller lies in the larger, and it has this share of its area.
MIN_INSIDE, MIN_AREA_RATIO = 0.85, 0.4
REJECTED_PLACE = 0.75  # A rejection covers boxes above this IoU. It is strict, since a box may only have fitted badly.
MAX_CASES = 1000  # Each class's scores learn from at most this many of the latest corrections.


def with_exemplars(
    concepts: dict[str, Concept], corrections: Iterable[Correction], images: Mapping[str, ImageFile], on_error: OnError
) -> dict[str, Concept]:
    """Return `concepts` with the drawn, named and confirmed boxes added as exemplars. `images` are by key.

    A box that is an exemplar already, as in the concepts that an earlier run saved, is not added again.
    """
    grown = dict(concepts)
    for correction in sorted(corrections, key=lambda correction: not correction.new):
        old = grown.get(correction.label, Concept((), (), correction.label))
        named = correction.label != OBJECT or OBJECT in concepts
        if correction.yes and named and len(old.like) < (MAX_EXEMPLARS if correction.new else ENOUGH_EXEMPLARS):
            try:
                exemplar = read_exemplar(read_image(images[correction.key].path), correction.xyxy)
            except InputError as error:
                on_error(InputError(f"a corrected box can't serve as an exemplar: {error}"))
                continue
            if all(exemplar.crop.rgb.tobytes() != other.crop.rgb.tobytes() for other in old.like):
                grown[correction.label] = replace(old, like=(*old.like, exemplar))
    return dict(sorted(grown.items()))


def verdicts(found: Predictions, corrections: Sequence[Correction]) -> np.ndarray:
    """Match N candidates with M corrections. Return (N, M): 1 where one confirms, 0 where it refutes, else NaN."""
    judged = np.reshape([correction.xyxy for correction in corrections], (-1, 4))
    same = found.labels[:, None] == np.array([correction.label for correction in corrections], object)
    yes = np.array([correction.yes for correction in corrections], bool)
    covered = np.where(yes, _same_object(found.xyxy, judged), same & (iou(found.xyxy, judged) > REJECTED_PLACE))
    return np.where(covered, same & yes, np.nan)


def _same_object(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (N, M) bool: whether each of the boxes `a` (N, 4) is on the same object as each of `b` (M, 4)."""
    smaller, larger = np.minimum.outer(area(a), area(b)), np.maximum.outer(area(a), area(b))
    nested = (intersection(a, b) >= MIN_INSIDE * smaller) & (smaller >= MIN_AREA_RATIO * larger)
    return nested | (iou(a, b) > SAME_OBJECT)


def confirmed(size: tuple[int, int], corrections: Sequence[Correction]) -> list[Label]:
    """Return the boxes that the user confirmed or drew on an image of this width and height."""
    return [
        Label(correction.label, tuple(np.minimum(correction.xyxy, size * 2).tolist()), 1.0, confirmed=True)
        for correction in corrections
        if correction.yes
    ]


@dataclass(frozen=True)
class _BoxFeatures:
    embeddings: np.ndarray  # (N, D), of unit length
    sizes: np.ndarray  # (N,), the logarithm of a side

    def kernel(self, other: "_BoxFeatures") -> np.ndarray:
        """Return the (N, M) covariance of the errors in two sets of boxes' logits. Similar boxes err alike."""
        alike = (self.embeddings @ other.embeddings.T).clip(0) ** 4
        return 0.1 + 4 * alike + 0.5 * np.exp(-10 * (self.sizes[:, None] - other.sizes) ** 2)


class ScoreAdjustment:
    """A Gaussian process on the model's logits for each class: a correction moves the scores of similar boxes."""

    def __init__(self, reviewed: Iterable[tuple[Predictions, Sequence[Correction]]], centre: np.ndarray) -> None:
        self._centre, cases = centre, defaultdict(list)
        for found, corrections in reviewed:
            for column in verdicts(found, corrections).T:
                for label in set(found.labels[judged := ~np.isnan(column)]):
                    best = int(np.argmax((found.scores + 1) * (judged & (found.labels == label))))
                    cases[label].append((found.descriptions[best], found.xyxy[best], found.scores[best], column[best]))
        self._fitted = {
            label: self._fit(*map(np.array, zip(*rows[-MAX_CASES:], strict=True))) for label, rows in cases.items()
        }

    def _features(self, descriptions: np.ndarray, xyxy: np.ndarray) -> _BoxFeatures:
        return _BoxFeatures(unit(descriptions, self._centre), log_sides(xyxy))

    def _fit(
        self, descriptions: np.ndarray, xyxy: np.ndarray, scores: np.ndarray, right: np.ndarray
    ) -> tuple[_BoxFeatures, np.ndarray]:
        """Find the posterior's mode by damped Newton steps. Return the boxes and their (N,) weights."""
        cases, scores, weights = self._features(descriptions, xyxy), scores.clip(0.01, 0.99), np.zeros(len(right))
        kernel = cases.kernel(cases)
        for _ in range(20):
            chances = 1 / (1 + (1 / scores - 1) * np.exp(-kernel @ weights))
            curvature = (chances * (1 - chances)).clip(0.1)
            weights += np.linalg.solve(np.eye(len(right)) + curvature[:, None] * kernel, right - chances - weights)
        return cases, weights

    def __call__(self, found: Predictions) -> Predictions:
        """Return the boxes with their adjusted scores."""
        logits = np.zeros(len(found), np.float32)
        for label in self._fitted.keys() & set(found.labels):
            (cases, weights), ours = self._fitted[label], found.labels == label
            logits[ours] = self._features(found.descriptions[ours], found.xyxy[ours]).kernel(cases) @ weights
        return found.shifted(logits)
