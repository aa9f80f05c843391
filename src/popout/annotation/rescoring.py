"""Learning at once from the user's edits, without running the model: better scores, classes and margins."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from popout.annotation.corrections import Correction
from popout.annotation.feedback import SAME_OBJECT, covered
from popout.annotation.predictions import Predictions, log_sides, unit
from popout.structures.boxes import iou

MAX_CASES = 600  # Each class learns from at most this many of the latest boxes.
MIN_BACKGROUND_SCORE = 0.03  # On a finished image, a candidate that scores less is too unlikely to teach anything.
SURE = 0.5  # An unedited suggestion that scores this much is taken to be right, where rejections need a balance.
ANCHOR_IMAGES = 200  # Such suggestions are drawn from at most this many images.
MAX_PARTIAL_DROP = 1.0  # The most that a logit falls in a class that has no case on a finished image.
NEAR_MISS = 0.1  # The least IoU at which a candidate is taken to be a badly fitting box on an object.
PRIOR_MARGINS = 3  # The margins are learnt as if this many boxes had already fitted exactly.
NAME_NOISE = 0.5  # The ridge on the regression of names. More makes it slower to overrule the model.


@dataclass(frozen=True)
class Reviewed:
    """An image's candidates with the user's boxes on it. Labels are the classes' names."""

    found: Predictions
    corrections: Sequence[Correction]
    finished: bool  # Whether every object has a box, so that all other candidates are wrong.


def refuted(found: Predictions, corrections: Sequence[Correction]) -> np.ndarray:
    """Return (N,) bool: whether the user has deleted each candidate, or given its object another class."""
    return (covered(found, corrections) & ~_agrees(found, corrections)).any(1)


def _agrees(found: Predictions, corrections: Sequence[Correction]) -> np.ndarray:
    return found.labels[:, None] == np.array([one.label if one.yes else None for one in corrections], object)


@dataclass(frozen=True)
class _BoxFeatures:
    embeddings: np.ndarray  # (N, D), of unit length
    sizes: np.ndarray  # (N,), the logarithm of a side
    logits: np.ndarray  # (N,), of the model's scores

    def likeness(self, other: _BoxFeatures) -> np.ndarray:
        """Return (N, M): how alike two sets of boxes look, from 0 to 1."""
        return (self.embeddings @ other.embeddings.T).clip(0) ** 4

    def kernel(self, other: _BoxFeatures) -> np.ndarray:
        """Return the (N, M) covariance of the errors in two sets of boxes' logits.

        Boxes err alike if they look alike or are of one size, and more so if the model scored them alike.
        """
        same_size = np.exp(-10 * (self.sizes[:, None] - other.sizes) ** 2)
        same_score = np.exp(-((self.logits[:, None] - other.logits) ** 2) / 4)
        return 0.1 + (4 * self.likeness(other) + 0.5 * same_size + 0.3) * (0.4 + 0.6 * same_score)


class Rescorer:
    """Corrects the model's candidates by how it erred on similar boxes. Each of its parts is fitted to one class.

    A Gaussian process on the logits moves the scores. From finished images alone, a kernel regression renames boxes,
    and the median error of each edge moves them.
    """

    def __init__(self, reviewed: Iterable[Reviewed], others: Iterable[Predictions], centre: np.ndarray) -> None:
        """`reviewed` images come oldest first. `others` are any images, and `centre` is their (D,) mean description."""
        self._centre, reviewed = centre, list(reviewed)
        self._margins = _fit_margins(one for one in reviewed if one.finished)
        cases: dict[str, list[tuple[Predictions, str | None]]] = defaultdict(list)  # A box and its object's class.
        named: dict[str, list[tuple[Predictions, str]]] = defaultdict(list)
        self._complete, excess = set[str](), Counter[str]()
        for one in reviewed:
            found = self._moved(one.found)
            for number, name in _finished_cases(found, one.corrections) if one.finished else _cases(found, one):
                cases[label := found.labels[number]].append((found[[number]], name))
                if one.finished:
                    self._complete.add(label)
                    named[label] += [(cases[label][-1][0], name)] if name else []
                else:
                    excess[label] += -1 if name else 1
        # Users delete wrong boxes and leave right ones alone. Unbalanced, that would teach that the class is nowhere.
        for box in _anchors(+excess, reviewed, others):
            cases[box.labels[0]].append((self._moved(box), box.labels[0]))
        self._scores = {label: self._fit_scores(some[-MAX_CASES:]) for label, some in cases.items()}
        self._names = {label: self._fit_names(label, some[-MAX_CASES:]) for label, some in named.items() if some}

    def _features(self, *parts: Predictions) -> _BoxFeatures:
        descriptions, xyxy, scores = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("descriptions", "xyxy", "scores")
        )
        scores = scores.clip(0.01, 0.99)
        return _BoxFeatures(unit(descriptions, self._centre), log_sides(xyxy), np.log(scores / (1 - scores)))

    def _fit_scores(self, cases: Sequence[tuple[Predictions, str | None]]) -> tuple[_BoxFeatures, np.ndarray]:
        """Find the posterior's mode by damped Newton steps. Return the boxes and their (N,) weights."""
        boxes, right = self._features(*(box for box, _ in cases)), np.array([name is not None for _, name in cases])
        kernel, weights = boxes.kernel(boxes), np.zeros(len(right))
        # No case curves the likelihood by more than a quarter, so one matrix serves every step, and none overshoots.
        step = np.linalg.inv(np.eye(len(right)) + kernel / 4)
        for _ in range(40):
            weights += step @ (right - 1 / (1 + np.exp(-boxes.logits - kernel @ weights)) - weights)
        return boxes, weights

    def _fit_names(
        self, label: str, cases: Sequence[tuple[Predictions, str]]
    ) -> tuple[_BoxFeatures, np.ndarray, np.ndarray]:
        """Regress the true classes of the boxes that the model called `label`. The first of the K names is `label`."""
        boxes, true = self._features(*(box for box, _ in cases)), np.array([name for _, name in cases], object)
        names = np.array(list(dict.fromkeys([label, *true])), object)
        errors = (true[:, None] == names).astype(float) - (names == label)
        return boxes, names, np.linalg.solve(boxes.likeness(boxes) + NAME_NOISE * np.eye(len(true)), errors)

    def _moved(self, found: Predictions) -> Predictions:
        if not self._margins:
            return found
        shares = np.reshape([self._margins.get(label, np.zeros(4)) for label in found.labels], (-1, 4))
        sizes = found.xyxy[:, 2:] - found.xyxy[:, :2]
        xyxy = found.xyxy + shares * np.tile(sizes, 2)
        return replace(found, xyxy=xyxy.clip(0, found.size * 2))

    def __call__(self, found: Predictions) -> Predictions:
        """Return the boxes with their corrected scores, classes and corners."""
        found, logits, labels = self._moved(found), np.zeros(len(found), np.float32), found.labels.copy()
        for label in self._scores.keys() & set(found.labels):
            (cases, weights), ours = self._scores[label], found.labels == label
            boxes = self._features(found[ours])
            logits[ours] = (boxes.kernel(cases) @ weights).clip(-30 if label in self._complete else -MAX_PARTIAL_DROP)
            if label in self._names:
                cases, names, weights = self._names[label]
                labels[ours] = names[((names == label) + boxes.likeness(cases) @ weights).argmax(1)]
        return replace(found.shifted(logits), labels=labels)


def _cases(found: Predictions, reviewed: Reviewed) -> Iterator[tuple[int, str | None]]:
    """Yield the index of each candidate that an edit judges, with its class if it was right."""
    corrections = reviewed.corrections
    fits = iou(found.xyxy, np.reshape([one.xyxy for one in corrections], (-1, 4))) > SAME_OBJECT
    for judged, right in zip(covered(found, corrections).T, (_agrees(found, corrections) & fits).T, strict=True):
        for label in sorted(set(found.labels[judged])):
            best = int(np.argmax((found.scores + 1) * (judged & (found.labels == label))))
            yield best, label if right[best] else None


def _finished_cases(found: Predictions, corrections: Sequence[Correction]) -> Iterator[tuple[int, str | None]]:
    """Yield the index of every likely candidate on a finished image, with the class of its object if it has one."""
    objects = [one for one in corrections if one.yes]
    matched = dict(_matches(found, objects, SAME_OBJECT))
    for number in range(len(found)):
        if number in matched or found.scores[number] >= MIN_BACKGROUND_SCORE:
            yield number, matched[number].label if number in matched else None


def _matches(found: Predictions, objects: Sequence[Correction], min_iou: float) -> Iterator[tuple[int, Correction]]:
    """Give each object to one candidate at most, best scores first."""
    overlaps = iou(found.xyxy, np.reshape([one.xyxy for one in objects], (-1, 4)))
    for number in np.argsort(-found.scores, kind="stable").tolist() if objects else ():
        if overlaps[number, best := int(overlaps[number].argmax())] > min_iou:
            overlaps[:, best] = 0
            yield number, objects[best]


def _fit_margins(finished: Iterable[Reviewed]) -> dict[str, np.ndarray]:
    """Return how far each class's edges should move, as (4,) shares of a box's width and height."""
    errors = defaultdict(list)
    for one in finished:
        for number, box in _matches(one.found, [box for box in one.corrections if box.yes], NEAR_MISS):
            xyxy = one.found.xyxy[number]
            errors[one.found.labels[number]].append((box.xyxy - xyxy) / np.tile(xyxy[2:] - xyxy[:2], 2))
    return {label: np.median([*some, *np.zeros((PRIOR_MARGINS, 4))], 0) for label, some in errors.items()}


def _anchors(wanted: Counter[str], reviewed: list[Reviewed], others: Iterable[Predictions]) -> Iterator[Predictions]:
    """Yield up to the `wanted` number of each class's sure, unedited suggestions, spread over their scores."""
    if not wanted:
        return
    sure, seen = defaultdict(dict), set()  # type: ignore[var-annotated]
    for one in reviewed:
        settled = covered(one.found, one.corrections).any(1) | one.finished
        seen |= {tuple(box) for box in one.found.xyxy[settled].tolist()}
    for found in islice(others, ANCHOR_IMAGES):
        for number in np.flatnonzero(found.scores >= SURE).tolist():
            if found.labels[number] in wanted and (place := tuple(found.xyxy[number].tolist())) not in seen:
                sure[found.labels[number]][place] = found[[number]]
    for label, some in sure.items():
        ranked = sorted(some.values(), key=lambda box: -box.scores[0])
        yield from (ranked[i] for i in np.unique(np.linspace(0, len(ranked) - 1, wanted[label]).astype(int)))
