"""Covering boxes with few windows of an image, so that a network can zoom in on them. Lengths are in pixels."""

from collections.abc import Iterator

import numpy as np

POSITIONS = 17  # Places along each axis that are tried for a window.
PixelWindow = tuple[int, int, int, int]


def with_margin(xyxy: np.ndarray, share: float) -> np.ndarray:
    """Return boxes (..., 4) with each edge moved outwards by this share of their width or height."""
    margin = share * (xyxy[..., 2:] - xyxy[..., :2])
    return xyxy + np.concatenate([-margin, margin], -1)


def cover(
    xyxy: np.ndarray, sides: np.ndarray, size: tuple[int, int], max_aspect: float = 1
) -> Iterator[tuple[PixelWindow, np.ndarray]]:
    """Yield windows of an image, each with the indices of those of the (N, 4) boxes that it is to show whole.

    `sides` (N,) is the side of the largest window that suits each box. The smallest that is left sets the next window's
    size, and the window goes where it holds the most boxes. A window that the image's shorter side cuts off makes up
    for it in length, by up to the root of `max_aspect`.
    """
    limits, xyxy, left = np.array(size), xyxy.clip(0, size * 2), np.argsort(sides, kind="stable")
    while len(left):
        boxes, seed, side = xyxy[left], xyxy[left[0]], sides[left[0]]
        extent = side * np.clip(side / limits[::-1], 1, max_aspect**0.5)
        extent = np.minimum(np.ceil(np.maximum(extent, (seed[2:] - seed[:2]).max() + 2)), limits)
        first, last = np.ceil(seed[2:] - extent).clip(min=0), np.minimum(seed[:2] // 1, limits - extent)
        starts = np.linspace(first, last, POSITIONS).round()[:, None]
        holds = (starts <= boxes[:, :2]) & (boxes[:, 2:] <= starts + extent)  # (positions, boxes, axes)
        column, row = divmod((holds[..., 0].astype(np.float32) @ holds[..., 1].T).argmax(), POSITIONS)
        held = holds[column, :, 0] & holds[row, :, 1]
        low, high = boxes[held, :2].min(0) // 1, np.ceil(boxes[held, 2:].max(0))
        start = ((low + high - extent) // 2).clip(0, limits - extent)
        x0, y0, x1, y1 = map(int, (*start, *(start + extent)))
        yield (x0, y0, x1, y1), left[held]
        left = left[~held]
