"""Zooming in, tile by tile, when boxed exemplars say that the objects are too small for the whole view."""

import math
import statistics

import numpy as np

from popout.concept import Scale
from popout.encoders.grid import SCENE_PATCHES
from popout.scene import View

SMALL, WANTED = 2.5, 3.5  # cells across an object: under the first it needs zoom, which gives it about the second
TILE, OVERLAP = 24, 5  # cells
MAX_TILES = 400  # past that the zoom gives way, so that time and memory stay bounded
STEP = 2**0.5  # zooms come in steps, so that concepts of about one size share a scene's tiles


def plan_tiles(width: int, height: int, scales: list[Scale]) -> list[View]:
    """No tiles unless the exemplars were small in their own images and would be small in this one."""
    cells_across, side = math.sqrt(SCENE_PATCHES), math.sqrt(width * height)
    if not scales or statistics.median(scale.box / scale.image for scale in scales) * cells_across >= SMALL:
        return []
    # This image may have the exemplars' resolution, or their field of view: the smaller object is the safer guess.
    size = statistics.median(scale.box * min(1, side / scale.image) for scale in scales)
    cell = STEP ** round(math.log(max(size / WANTED, 2), STEP))
    while len(_spans(width, cell)) * len(_spans(height, cell)) > MAX_TILES:
        cell *= STEP
    tiles = [View((x0, y0, x1, y1)) for y0, y1 in _spans(height, cell) for x0, x1 in _spans(width, cell)]
    return tiles if len(tiles) > 1 else []


def _spans(length: int, cell: float) -> list[tuple[int, int]]:
    tile = min(length, round(TILE * cell))
    count = 1 + math.ceil((length - tile) / ((TILE - OVERLAP) * cell))
    return [(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]


def cut_by_seam(xyxy: np.ndarray, tile: View, width: int, height: int) -> np.ndarray:
    """Which boxes reach an edge of the tile that lies inside the image. The next tile sees those objects whole."""
    x0, y0, x1, y1 = tile.window
    margin = 0.5 * max(x1 - x0, y1 - y0) / TILE
    gaps = np.abs(xyxy - np.array(tile.window))
    return ((gaps < margin) & np.array([x0 > 0, y0 > 0, x1 < width, y1 < height])).any(1)
