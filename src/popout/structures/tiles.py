"""The geometry of tiles, which zoom in on objects that are too small for the whole view. Lengths are in pixels."""

import math

import numpy as np

from popout.config import TilingConfig
from popout.structures.boxes import side
from popout.structures.raster import Window

Tile = tuple[int, int, int, int]


def surroundings(box: Tile, width: int, height: int, config: TilingConfig) -> Tile:
    """Return the window in which a search would meet this box: the whole image or, if it is small, a tile around it."""
    if side(box) >= config.small_share * math.sqrt(width * height):
        return 0, 0, width, height
    spans = []
    for start, end, length in ((box[0], box[2], width), (box[1], box[3], height)):
        tile = min(length, max(round(config.tile_cells * _cell_pixels(side(box), config)), end - start))
        first = min(max((start + end - tile) // 2, 0), length - tile)
        spans.append((first, first + tile))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def plan_tiles(width: int, height: int, size: float, config: TilingConfig) -> list[Tile]:
    """Return overlapping tiles that show objects of side `size` well, or none if the whole view already does."""
    if size >= config.small_share * math.sqrt(width * height):
        return []
    cell = _cell_pixels(size, config)
    while len(_spans(width, cell, config)) * len(_spans(height, cell, config)) > config.max_tiles:
        cell *= config.zoom_step
    tiles = [(x0, y0, x1, y1) for y0, y1 in _spans(height, cell, config) for x0, x1 in _spans(width, cell, config)]
    return tiles if len(tiles) > 1 else []


def owned_by_tile(xyxy: np.ndarray, tile: Window, width: int, height: int, config: TilingConfig) -> np.ndarray:
    """Return which of (N, 4) boxes are centred well inside the tile. One near a seam is whole in the next tile."""
    x0, y0, x1, y1 = tile
    margin = 0.4 * config.overlap_cells / config.tile_cells * max(x1 - x0, y1 - y0)
    core = tile + margin * np.array([x0 > 0, y0 > 0, -(x1 < width), -(y1 < height)])
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    return ((core[:2] <= centres) & (centres <= core[2:])).all(1)


def _cell_pixels(size: float, config: TilingConfig) -> float:
    step = config.zoom_step
    return step ** round(math.log(max(size / config.object_cells, config.min_cell_pixels), step))


def _spans(length: int, cell: float, config: TilingConfig) -> list[tuple[int, int]]:
    """Cover one axis with tiles. They stretch by up to a quarter of a step rather than need one more."""
    cells, overlap = config.tile_cells, config.overlap_cells
    count = max(1, math.ceil((length / cell - overlap) / (cells - overlap) - 0.25))
    tile = min(length, round(max(cells * cell, (length + (count - 1) * overlap * cell) / count)))
    return [(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]
