"""Choosing where to zoom in. A coarser view sees a small object too poorly to box it, but well enough to hint at it."""

from collections.abc import Sequence

import numpy as np

from popout.config import TilingConfig
from popout.inference.top_down.detections import DetectorMaps
from popout.inference.views import PatchScene, View

TILE_SHARES = np.array([0.5, 0.75, 1])  # A tile is cut to one of these shares along each axis, so that shapes are few.


def hinted_tiles(
    scene: PatchScene, tiles: list[View], coarser: Sequence[DetectorMaps], side: float, config: TilingConfig
) -> list[View] | None:
    """Return the parts of a level's `tiles` where the next `coarser` views hint at an object, likeliest first.

    If objects of this `side`, in pixels, are too small for those views to hint at, it returns None.
    """
    if side < config.min_hint_cells * scene.cell_side(coarser[0].view):
        return None
    scores = np.concatenate([maps.hints for maps in coarser])
    xyxy = np.concatenate([maps.view.to_pixels(maps.proposed, maps.cells.shape[1:]) for maps in coarser])
    likely = np.flatnonzero(scores > min(config.hint_score, config.hint_share * scores.max()))
    likely = likely[np.argsort(-scores[likely], kind="stable")]
    windows, hints = np.array([tile.window for tile in tiles]), dict[int, list[np.ndarray]]()
    for box, number in zip(xyxy[likely], _nearest_tiles(xyxy[likely], windows).tolist(), strict=True):
        hints.setdefault(number, []).append(box)
    return [_cut(tiles[i], scene.shape(tiles[i]), np.array(boxes), config) for i, boxes in hints.items()]


def can_stop(scores: list[float], tiles: int, config: TilingConfig) -> bool:
    """Return whether a search of `tiles` ranked tiles can stop after these `scores`. More hits make it wait longer."""
    hits = [i for i, score in enumerate(scores) if score >= config.hit_score]
    empty, fewest = len(scores) - 1 - max(hits, default=-1), config.min_ranked_tiles
    return tiles >= fewest and empty >= max(fewest / 3, config.patience * tiles, len(hits))


def _nearest_tiles(xyxy: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the index (N,) of the tile whose middle is nearest to each box's. `windows` list a grid row by row."""
    middles, centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 for boxes in (windows, xyxy))
    xs, ys = (np.unique(values) for values in middles.T)
    column, row = (np.searchsorted((v[1:] + v[:-1]) / 2, at) for v, at in zip((xs, ys), centres.T, strict=True))
    return row * len(xs) + column


def _cut(tile: View, shape: tuple[int, int], xyxy: np.ndarray, config: TilingConfig) -> View:
    """Return the part of a tile of this `shape` that shows (N, 4) boxes with a margin, at the tile's own zoom."""
    start, end, cells = np.array(tile.window[:2]), np.array(tile.window[2:]), np.array(shape[::-1])
    margin = config.hint_margin * (end - start) / cells
    low, high = (xyxy[:, :2].min(0) - margin).clip(start, end), (xyxy[:, 2:].max(0) + margin).clip(start, end)
    shares = TILE_SHARES[np.searchsorted(TILE_SHARES, (high - low) / (end - start))]
    if (shares == 1).all():
        return tile
    columns, rows = kept = np.ceil(shares * cells).astype(int)
    extent = np.round(kept / cells * (end - start))
    corner = ((low + high - extent) // 2).clip(start, end - extent)
    x0, y0, x1, y1 = map(int, (*corner, *(corner + extent)))
    return View((x0, y0, x1, y1), grid=(int(rows), int(columns)))
