"""Zooming in, tile by tile, on objects that are too small for the whole view. All lengths are in pixels."""

import math

import numpy as np

from popout.structures.boxes import side

SMALL = 0.1  # an object's side as a share of its image's, about 2.5 cells, under which it needs zoom
WANTED = 3.2  # cells across an object, once zoomed
TILE, OVERLAP = 24, 4  # cells
LEAST_CELL = 4  # beyond that, zoom shows only blur
MAX_TILES = 400  # past that the zoom gives way, so that time and memory stay bounded
STEP = 2 ** (1 / 3)  # zooms come in steps, so that concepts of about one size share a scene's tiles

Window = tuple[int, int, int, int]


def surroundings(box: Window, width: int, height: int) -> Window:
    """The view in which a search would meet this box: the whole image or, for a small one, a tile around it."""
    if side(box) >= SMALL * math.sqrt(width * height):
        return 0, 0, width, height
    spans = []
    for start, end, length in ((box[0], box[2], width), (box[1], box[3], height)):
        tile = min(length, max(round(TILE * _cell(side(box))), end - start))
        first = min(max((start + end - tile) // 2, 0), length - tile)
        spans.append((first, first + tile))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def plan_tiles(width: int, height: int, size: float) -> list[Window]:
    """Tiles that show objects of side `size` well; none if the whole view does."""
    if size >= SMALL * math.sqrt(width * height):
        return []
    cell = _cell(size)
    while len(_spans(width, cell)) * len(_spans(height, cell)) > MAX_TILES:
        cell *= STEP
    tiles = [(x0, y0, x1, y1) for y0, y1 in _spans(height, cell) for x0, x1 in _spans(width, cell)]
    return tiles if len(tiles) > 1 else []


def owned(xyxy: np.ndarray, tile: tuple[float, float, float, float], width: int, height: int) -> np.ndarray:
    """Which boxes are centred well inside the tile. One near a seam may be cut, and the next tile has it whole."""
    x0, y0, x1, y1 = tile
    margin = 0.4 * OVERLAP / TILE * max(x1 - x0, y1 - y0)
    core = tile + margin * np.array([x0 > 0, y0 > 0, -(x1 < width), -(y1 < height)])
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    return ((core[:2] <= centres) & (centres <= core[2:])).all(1)


def _cell(size: float) -> float:
    return STEP ** round(math.log(max(size / WANTED, LEAST_CELL), STEP))


def _spans(length: int, cell: float) -> list[tuple[int, int]]:
    """A tile may stretch a little rather than need one more."""
    count = max(1, math.ceil((length / cell - OVERLAP) / (TILE - OVERLAP) - 0.25))
    tile = min(length, round(max(TILE * cell, (length + (count - 1) * OVERLAP * cell) / count)))
    return [(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]
