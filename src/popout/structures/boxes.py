"""Scored boxes, their overlaps, and non-maximum suppression. Boxes are xyxy: x0, y0, x1, y1."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Boxes:
    """N scored boxes. They can be sliced like an array, and iterated over as (xyxy, score) pairs."""

    xyxy: np.ndarray  # (N, 4) float32 in pixels, which count from 0 and exclude the far edge.
    scores: np.ndarray  # (N,)
    labels: np.ndarray = None  # type: ignore[assignment]  # (N,) int64 indices into a result's names. 0 by default.

    def __post_init__(self) -> None:
        if self.labels is None:
            object.__setattr__(self, "labels", np.zeros(len(self.scores), np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> Boxes:
        return Boxes(self.xyxy[index].reshape(-1, 4), self.scores[index].reshape(-1), self.labels[index].reshape(-1))

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        return zip(self.xyxy, self.scores.tolist(), strict=True)

    @classmethod
    def of(cls, xyxy: object, scores: object, labels: object = None) -> Boxes:
        """Make boxes from any sequences, which may be empty."""
        boxes = cls(np.asarray(xyxy, np.float32).reshape(-1, 4), np.asarray(scores, np.float32).reshape(-1))
        return boxes if labels is None else replace(boxes, labels=np.asarray(labels, np.int64).reshape(-1))

    @classmethod
    def join(cls, parts: list[Boxes]) -> Boxes:
        """Concatenate one or more sets of boxes."""
        return cls.of(*map(np.concatenate, zip(*((p.xyxy, p.scores, p.labels) for p in parts), strict=True)))


def area[Array: (np.ndarray, "Tensor")](xyxy: Array) -> Array:
    """Return the areas (...) of boxes (..., 4)."""
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def side(xyxy: tuple[float, float, float, float]) -> float:
    """Return the side of a square with the same area as one box."""
    return math.sqrt((xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]))


def paired_intersection[Array: (np.ndarray, "Tensor")](a: Array, b: Array) -> Array:
    """Return the shared areas (...) of two arrays or tensors of boxes (..., 4) that broadcast together."""
    width, height = (a[..., i + 2].clip(max=b[..., i + 2]) - a[..., i].clip(min=b[..., i]) for i in (0, 1))
    return width.clip(min=0) * height.clip(min=0)


def paired_iou[Array: (np.ndarray, "Tensor")](a: Array, b: Array) -> Array:
    """Return the IoUs (...) of two arrays or tensors of boxes (..., 4) that broadcast together."""
    shared = paired_intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=1e-9)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the area (N, M) that each of the boxes `a` (N, 4) shares with each of `b` (M, 4)."""
    return paired_intersection(a[:, None], b)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU (N, M) of each of the boxes `a` (N, 4) with each of `b` (M, 4)."""
    return paired_iou(a[:, None], b)


def nms_groups(scorings: Sequence[Boxes], max_iou: float, threshold: float) -> Iterator[np.ndarray]:
    """Run non-maximum suppression, and yield the index of each surviving box followed by those that it suppresses.

    `scorings` are the same boxes under one or more sets of scores, which take turns to choose the next survivor.
    Survivors score `threshold` or more.
    """
    if not len(scorings[0]):
        return
    xyxy = np.asfortranarray(scorings[0].xyxy)  # A long list takes a thousand rounds, so each column is contiguous.
    remaining_scores, remaining = np.array([boxes.scores for boxes in scorings], np.float64), np.ones(len(xyxy), bool)
    for scores in cycle(remaining_scores):
        if not remaining[best := scores.argmax()] or scores[best] < threshold:
            return
        remaining[best] = False
        suppressed = np.flatnonzero((paired_iou(xyxy, xyxy[best]) > max_iou) & remaining)
        yield (members := np.concatenate([[best], suppressed]))
        remaining[members], remaining_scores[:, members] = False, -np.inf


def nms(boxes: Boxes, max_iou: float, threshold: float) -> np.ndarray:
    """Return the indices of the boxes that score `threshold` or more and survive suppression, best first."""
    return np.array([members[0] for members in nms_groups([boxes], max_iou, threshold)], int)
