"""A lattice of windows on a saliency grid, scored as in the paper. Coordinates are in cells."""

from functools import cache
from itertools import product

import numpy as np

from popout.inference.edges import stretch
from popout.structures.boxes import Boxes

ZOOM = 4  # windows are scored on a map this much finer than the grid
SIDES = (1, 0.75, 0.55, 0.4, 0.3, 0.2, 0.13, 0.09)  # of windows, as shares of the image's
WINDOW_CEILING = 0.02  # windows only fill a long list, so they rank below any likely box


def windows(saliency: np.ndarray) -> Boxes:
    """A fixed lattice of windows, ranked by Eq 12."""
    rows, columns = saliency.shape
    xyxy = np.rint(_lattice() * ZOOM * [columns, rows, columns, rows]).astype(int)
    scores = box_scores(stretch(saliency, ZOOM * columns, ZOOM * rows), xyxy, size_bias=0.75, margin=2)
    return Boxes.of(xyxy / ZOOM, WINDOW_CEILING / (1 + np.exp(-scores)))


def box_scores(saliency: np.ndarray, xyxy: np.ndarray, size_bias: float, margin: int) -> np.ndarray:
    """Saliency inside each box less that in a margin around it (Siva et al., Eq 12).

    saliency is (H, W), xyxy is (N, 4) in whole pixels; returns (N,). size_bias 0 favours the whole image, 1 a pixel.
    """
    height, width = saliency.shape
    sums = np.pad(saliency.cumsum(0, np.float64).cumsum(1), ((1, 0), (1, 0)))

    def total_and_area(boxes: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = boxes.clip(0, [width, height, width, height]).T
        return np.stack([sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0], (x1 - x0) * (y1 - y0)])

    inside = total_and_area(xyxy)
    around = total_and_area(xyxy + margin * np.array([-1, -1, 1, 1])) - inside
    return inside[0] / inside[1].clip(1) ** size_bias - around[0] / around[1].clip(1) ** size_bias


@cache
def _lattice() -> np.ndarray:
    def starts(side: float) -> np.ndarray:
        return np.linspace(0, 1 - side, 1 + int(np.ceil((1 - side) / (0.35 * side))))

    shapes = [(width, height) for width, height in product(SIDES, SIDES) if 0.3 < width / height < 1 / 0.3]
    return np.array([(x, y, x + w, y + h) for w, h in shapes for x, y in product(starts(w), starts(h))])
