"""He et al.'s sliding windows: where they lie, which are positive, and the map that they sum to."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image

from popout.config import PaperConfig
from popout.structures.boxes import Boxes, area, intersection


@lru_cache(256)
def sliding_windows(width: int, height: int, config: PaperConfig) -> np.ndarray:
    """Return the squares of section 3.3, which lie on a regular grid, as (N, 4) xyxy in whole pixels."""

    def spans(length: int, scale: float) -> list[tuple[int, int]]:
        side = max(1, round(max(min(width, height), length / config.max_aspect) / scale))
        stride = max(1, int(side * (1 - config.window_overlap) + 0.5))
        starts = np.linspace(0, length - side, 1 + math.ceil((length - side) / stride))
        return [(round(start), round(start) + side) for start in starts]

    grids = (product(spans(height, scale), spans(width, scale)) for scale in config.window_scales)
    return np.array([(x0, y0, x1, y1) for grid in grids for (y0, y1), (x0, x1) in grid])


def reduced(image: Image.Image, side: int, config: PaperConfig) -> Image.Image:
    """Shrink an image as far as still leaves the smallest window `side` pixels across."""
    return image.reduce(max(1, min(image.size) // (int(max(config.window_scales)) * side)))


def cut(small: Image.Image, size: tuple[int, int], xyxy: np.ndarray, side: int) -> list[Image.Image]:
    """Cut windows (N, 4), in pixels of an image of that `size`, from its `reduced` copy, as squares of `side`."""
    boxes = np.minimum(xyxy * np.tile(np.divide(small.size, size), 2), small.size * 2)
    return [small.resize((side, side), Image.Resampling.BILINEAR, tuple(box)) for box in boxes.tolist()]


def included(windows: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return whether each of the `windows` (N, 4) includes each of the `objects` (M, 4), as (N, M).

    By rules (i) and (ii), the object fills over 20% of the window, and at least 60% of it lies in the window.
    """
    shared = intersection(windows, objects)
    return (shared > 0.2 * area(windows)[:, None]) & (shared >= 0.6 * area(objects))


def positive(windows: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return whether each window is a positive for each object (N, M). By rule (iii), it includes no other."""
    inside = included(windows, objects)
    return inside & (inside.sum(1, keepdims=True) == 1)


@dataclass(frozen=True)
class WindowSum:
    """The saliency map of Eq 1 and 2, from 0 to 1. It is constant between windows' edges, so it is kept as cells."""

    cells: np.ndarray  # Cell (i, j) ends at ys[i] and xs[j], so a rim of empty cells surrounds the windows.
    xs: np.ndarray  # The windows' edges in pixels, sorted.
    ys: np.ndarray
    peak: tuple[float, float]  # The centre of the highest cell or, if no window counts, of the best window.

    @classmethod
    def of(cls, windows: Boxes) -> WindowSum:
        """Add up the scores of the windows that score over 0.5."""
        counted = windows[windows.scores > 0.5]
        xs, ys = np.unique(counted.xyxy[:, ::2]), np.unique(counted.xyxy[:, 1::2])
        cells = np.zeros((1 + len(ys), 1 + len(xs)), np.float32)
        for (x0, y0, x1, y1), score in counted:
            cells[slice(*1 + ys.searchsorted([y0, y1])), slice(*1 + xs.searchsorted([x0, x1]))] += score
        i, j = np.unravel_index(cells.argmax(), cells.shape)
        x0, y0, x1, y1 = (xs[j - 1], ys[i - 1], xs[j], ys[i]) if len(counted) else windows.xyxy[windows.scores.argmax()]
        return cls(cells / max(float(cells.max()), 1e-9), xs, ys, (float(x0 + x1) / 2, float(y0 + y1) / 2))

    def render(self, size: tuple[int, int], width: int, height: int) -> np.ndarray:
        """Return the map (height, width) of an image whose own width and height are `size`."""
        rows = self.ys.searchsorted((np.arange(height) + 0.5) * size[1] / height)
        return self.cells[rows][:, self.xs.searchsorted((np.arange(width) + 0.5) * size[0] / width)]
