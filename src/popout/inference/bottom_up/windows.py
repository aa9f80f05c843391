"""A lattice of windows on a saliency grid, scored as in the paper. Coordinates are in cells."""

from functools import cache
from itertools import product

import numpy as np

from popout.config import DiscoveryConfig
from popout.inference.edges import stretch
from popout.structures.boxes import Boxes


def window_boxes(saliency: np.ndarray, config: DiscoveryConfig) -> Boxes:
    """Score a fixed lattice of windows on `saliency` (rows, columns), by Siva et al.'s Eq 12."""
    (rows, columns), zoom = saliency.shape, config.upsampling
    xyxy = np.rint(_lattice(config.window_sides) * zoom * [columns, rows, columns, rows]).astype(int)
    fine = stretch(saliency, zoom * columns, zoom * rows)
    scores = box_scores(fine, xyxy, config.window_size_bias, config.window_margin)
    return Boxes.of(xyxy / zoom, config.max_window_score / (1 + np.exp(-scores)))


def box_scores(saliency: np.ndarray, xyxy: np.ndarray, size_bias: float, margin: int) -> np.ndarray:
    """Score each box by the saliency inside it, less that in a margin around it (Siva et al., Eq 12).

    `saliency` is (H, W) and `xyxy` is (N, 4) in its whole pixels. Returns (N,). A `size_bias` of 0 favours the whole
    image, and one of 1 a single pixel.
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
def _lattice(sides: tuple[float, ...]) -> np.ndarray:
    def starts(side: float) -> np.ndarray:
        return np.linspace(0, 1 - side, 1 + int(np.ceil((1 - side) / (0.35 * side))))

    shapes = [(width, height) for width, height in product(sides, sides) if 0.3 < width / height < 1 / 0.3]
    return np.array([(x, y, x + w, y + h) for w, h in shapes for x, y in product(starts(w), starts(h))])
