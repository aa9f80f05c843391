"""The geometry of tiles, which zoom in on objects that are too small for the whole view. Lengths are in pixels."""

import math

import numpy as np

from popout.config import TilingConfig
from popout.structures.boxes import side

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


def plan_levels(width: int, height: int, size: float, config: TilingConfig) -> list[list[Tile]]:
    """Return a pyramid of tiles, finest level first, that shows well every object whose side is `size` or more.

    Each level covers the whole image. There is none if the whole view is enough.
    """
    levels, short = [], min(width, height)
    cell, frame = _cell_pixels(size, config), max(config.frame_aspect * short, config.min_frame_pixels)
    long = max(width, height) > config.max_aspect * short and max(width, height) > frame
    # A long image's frames take the place of the levels that would be as coarse as they are.
    while cell * config.object_cells < config.small_share * math.sqrt(frame * short if long else width * height):
        length, overlap = config.tile_cells * cell, config.overlap_cells * cell
        if len(tiles := _grid(_spans(width, length, overlap), _spans(height, length, overlap))) > 1:
            levels.append(tiles)
        cell *= config.level_ratio
    if long:
        levels.append(_grid(_spans(width, frame, frame / 2), _spans(height, frame, frame / 2)))
    return levels


def _cell_pixels(size: float, config: TilingConfig) -> float:
    return max(size / config.object_cells, config.min_cell_pixels)


def _spans(length: int, tile: float, overlap: float) -> list[tuple[int, int]]:
    """Cover one axis with tiles of about this length. They stretch by up to a quarter rather than need one more."""
    count = max(1, math.ceil((length - overlap) / (tile - overlap) - 0.25))
    tile = min(length, math.ceil((length + (count - 1) * overlap) / count))
    return [(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]


def _grid(columns: list[tuple[int, int]], rows: list[tuple[int, int]]) -> list[Tile]:
    return [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]
