"""Deciding how far a search zooms in, from the size of the objects that it seeks."""

import math
from collections.abc import Sequence

import numpy as np

from popout.config import TilingConfig
from popout.errors import TooLargeError
from popout.inference.top_down.detections import DetectorMaps
from popout.inference.views import View
from popout.io.limits import MAX_TILES
from popout.structures.boxes import area
from popout.structures.concept import Context
from popout.structures.raster import Raster
from popout.structures.tiles import plan_levels


def expected_side(contexts: Sequence[Context], image_side: float, config: TilingConfig) -> float:
    """Return the side in pixels of a concept's smaller objects in an image, from its boxed exemplars' `contexts`.

    In an image of another size, objects may keep their share of it, as between a thumbnail and its original, or keep
    their size in pixels, as between a crop and its original. If they are small, the search allows for both.
    """
    if not contexts:
        return math.inf
    shares, sides = np.log([(context.box_side / context.image_side, context.box_side) for context in contexts]).T
    share, side = (math.exp(logs.mean() - config.size_margin * logs.std()) for logs in (shares, sides))
    return min(share * image_side, side) if share < config.small_share else math.inf


def observed_side(maps: DetectorMaps, concept: int, image_side: float, config: TilingConfig) -> float:
    """Return the side in pixels of a concept's objects, if the whole view's `maps` show them tiny or in a crowd."""
    if (presence := maps.presence[concept]) < config.crowd_min_score:
        return math.inf
    cells = maps.cells[concept]
    likely = cells.ravel() >= config.likely_share * cells.max()
    side = float(np.sqrt(np.median(area(maps.view.to_pixels(maps.predicted[likely], cells.shape)))))
    crowd = likely.mean() * (image_side / side) ** 2 > config.crowd_instances
    tiny = config.tiny_share * image_side  # From afar a crowd's boxes come out too large, and would plan no tiles.
    return min(side, tiny) if crowd or (side < tiny and presence >= 0.5) else math.inf


def plan_views(raster: Raster, side: float, config: TilingConfig) -> list[list[View]]:
    """Return the tiles that a search needs beside the whole view, by level, for objects of this `side` or more."""
    levels = plan_levels(*raster.size, side, config)
    if (count := sum(map(len, levels))) > MAX_TILES:
        raise TooLargeError(
            f"searching {raster.name} would take {count:,} tiles, and the limit is {MAX_TILES:,}; "
            "cut the image into parts, or search for larger objects"
        )
    return [[View(tile) for tile in level] for level in levels]
