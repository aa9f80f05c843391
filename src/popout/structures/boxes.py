"""Scored boxes, their overlaps, and the grouping that suppression and sampling share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np


@dataclass(frozen=True, eq=False)
class Boxes:
    """`xyxy` (N, 4) float32 in pixels, from 0 with the far edge excluded, and `scores` (N,). Slices like an array."""

    xyxy: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> "Boxes":
        return Boxes(self.xyxy[index].reshape(-1, 4), self.scores[index].reshape(-1))

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        return zip(self.xyxy, self.scores.tolist(), strict=True)

    @classmethod
    def of(cls, xyxy: object, scores: object) -> "Boxes":
        return cls(np.asarray(xyxy, np.float32).reshape(-1, 4), np.asarray(scores, np.float32).reshape(-1))

    @classmethod
    def join(cls, parts: list["Boxes"]) -> "Boxes":
        return cls.of(np.concatenate([p.xyxy for p in parts]), np.concatenate([p.scores for p in parts]))


def area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N, 4) and (M, 4) xyxy to (N, M) shared areas."""
    width, height = (np.minimum(a[:, None, i + 2], b[:, i + 2]) - np.maximum(a[:, None, i], b[:, i]) for i in (0, 1))
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N, 4) and (M, 4) xyxy to (N, M) intersections over unions."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-9)


def groups(turns: Sequence[Boxes], overlap: float, threshold: float) -> Iterator[np.ndarray]:
    """Non-maximum suppression: the indices of each surviving box, first, and of the boxes that it blocks.

    `turns` are the same boxes under one or more scorings, which take turns to choose.
    """
    if not len(turns[0]):
        return
    # A long list takes a thousand rounds, so each is a few passes over contiguous columns, and nothing is compacted.
    (x0, y0, x1, y1), areas = turns[0].xyxy.T.copy(), area(turns[0].xyxy)
    scorings, left = np.array([boxes.scores for boxes in turns], np.float64), np.ones(len(areas), bool)
    for scores in cycle(scorings):
        if not left[best := scores.argmax()] or scores[best] < threshold:
            return
        width = np.minimum(x1, x1[best]) - np.maximum(x0, x0[best])
        shared = np.maximum(width, 0) * (np.minimum(y1, y1[best]) - np.maximum(y0, y0[best]))
        left[best] = False
        blocked = np.flatnonzero((shared / np.maximum(areas[best] + areas - shared, 1e-9) > overlap) & left)
        yield (members := np.concatenate([[best], blocked]))
        left[members], scorings[:, members] = False, -np.inf


def vote(boxes: Boxes, overlap: float, threshold: float) -> Boxes:
    """One box for each group: its members' mean, weighted by score, with the best member's score."""
    xyxy, scores = [], []
    for members in groups([boxes], overlap, threshold):
        weights = boxes.scores[members].astype(np.float64) ** 2 + 1e-30
        xyxy.append(weights @ boxes.xyxy[members] / weights.sum())
        scores.append(boxes.scores[members[0]])
    return Boxes.of(xyxy, scores)


def fade_nested(boxes: Boxes) -> Boxes:
    """Lower the score of a box that lies mostly in a better one, or around it: it is likely a part, or a group.

    `boxes` are best first, and so is the result.
    """
    areas, nested = area(boxes.xyxy), np.zeros(len(boxes), np.float32)
    for i in range(1, len(boxes)):
        nested[i] = (intersection(boxes.xyxy[i : i + 1], boxes.xyxy[:i]) / np.minimum(areas[i], areas[:i])).max()
    scores = boxes.scores * (1 - 0.6 * ((nested - 0.4) / 0.5).clip(0, 1))
    return Boxes(boxes.xyxy, scores)[np.argsort(-scores, kind="stable")]


def side(window: tuple[float, float, float, float]) -> float:
    """Of a square with the same area."""
    return math.sqrt((window[2] - window[0]) * (window[3] - window[1]))
