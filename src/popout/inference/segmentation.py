"""Segmenting boxes with SAM, on an image of any size: which windows to encode, and what to keep of each mask."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from popout.backbones.preprocessing import resize
from popout.backbones.segmenter import MASK_PIXELS, Embedding, Prediction, Segmenter
from popout.config import SegmenterConfig
from popout.io.progress import watched
from popout.structures.boxes import area
from popout.structures.covering import PixelWindow, cover, with_margin
from popout.structures.masks import Masks
from popout.structures.raster import BACKDROP, Raster
from popout.structures.scene import Scene

KEPT_EMBEDDINGS = 4  # A scene keeps the last few that it used, of 2 to 4 MB each.
GRID_SIDE = 128  # A mask is kept on a grid of at most about this many cells along its longer side.


class Segmentation(NamedTuple):
    """What SAM makes of N prompts."""

    masks: Masks  # Cut to `xyxy`. `Masks.within` cuts them to other boxes.
    xyxy: np.ndarray  # (N, 4) float32, each mask's tight box in pixels. It is the prompt where SAM finds nothing.
    ious: np.ndarray  # (N,) float32, SAM's estimate of each mask's IoU with its object, or 0 where it finds nothing.


def segment(segmenter: Segmenter, scene: Scene, xyxy: np.ndarray) -> Segmentation:
    """Return the mask of the object in each of (N, 4) boxes, in pixels of the scene."""
    config, size = segmenter.config, scene.raster.size
    prompts = np.asarray(xyxy, float).reshape(-1, 4).clip(0, size * 2)
    grids, windows = [np.ones((1, 1), np.uint8)] * len(prompts), prompts.copy()
    tight, ious = prompts.astype(np.float32), np.zeros(len(prompts), np.float32)
    for window, members in watched(list(plan_windows(prompts, size, config))):
        embedding, zoom = embed(segmenter, scene, window)
        origin = np.tile(window[:2], 2)
        boxes = (prompts[members] - origin) * zoom
        shown = np.subtract(window[2:], window[:2]) * zoom[:2]
        for i, box, prediction in zip(members, boxes, segmenter.decode(embedding, boxes), strict=True):
            if found := _instance(prediction, box, shown, config):
                grids[i], windows[i], tight[i] = found[0], found[1] / zoom + origin, found[2] / zoom + origin
                ious[i] = prediction.iou
    tight = tight.clip(0, np.array(size * 2, np.float32))
    return Segmentation(Masks(grids, windows, tight, size), tight, ious)


def segment_point(segmenter: Segmenter, scene: Scene, xy: np.ndarray, window: PixelWindow) -> Segmentation:
    """Return up to three masks that hold the point `xy` (2,), as SAM sees it in a `window` of the scene."""
    embedding, zoom = embed(segmenter, scene, window)
    origin, shown = np.tile(window[:2], 2), np.subtract(window[2:], window[:2]) * zoom[:2]
    point, found, ious = (xy - origin[:2]) * zoom[:2], [], []
    for prediction in segmenter.decode_point(embedding, point):
        _, parts, stats, _ = cv2.connectedComponentsWithStats((prediction.logits > 0).astype(np.uint8))
        x, y = (point // MASK_PIXELS).astype(int).clip(0, len(parts) - 1)
        if part := parts[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max():
            box = np.r_[stats[part, :2], stats[part, :2] + stats[part, 2:4]] * float(MASK_PIXELS)
            if instance := _instance(prediction, box, shown, segmenter.config):
                found.append(instance)
                ious.append(prediction.iou)
    size = scene.raster.size
    windows, tight = (np.reshape([one[i] for one in found], (-1, 4)) / zoom + origin for i in (1, 2))
    tight = tight.clip(0, size * 2).astype(np.float32)
    return Segmentation(Masks([one[0] for one in found], windows, tight, size), tight, np.array(ious, np.float32))


def embed(segmenter: Segmenter, scene: Scene, window: PixelWindow) -> tuple[Embedding, np.ndarray]:
    """Return what `_encode` gives for a window of the scene, which keeps the last few."""
    encode = scene.derived(segmenter, lambda: lru_cache(KEPT_EMBEDDINGS)(partial(_encode, segmenter, scene.raster)))
    return encode(window)


def plan_windows(
    xyxy: np.ndarray, size: tuple[int, int], config: SegmenterConfig
) -> Iterator[tuple[PixelWindow, np.ndarray]]:
    """Cover (N, 4) boxes with few windows that show them large enough, and yield each with the indices of its boxes."""
    sides = np.sqrt(area(xyxy)) * config.view_pixels / config.object_pixels
    sides = sides.clip(min=config.view_pixels / config.max_zoom)
    return cover(with_margin(xyxy, config.margin / 2), sides, size, config.max_stretch)


def _encode(segmenter: Segmenter, raster: Raster, window: PixelWindow) -> tuple[Embedding, np.ndarray]:
    """Encode a window, and return with it the factors (4,) that scale an xyxy from the image to the view."""
    config, extent = segmenter.config, np.subtract(window[2:], window[:2])
    zoom = min(config.max_zoom, config.max_stretch * config.view_pixels / extent.max())
    width, height = (extent * zoom).round().clip(1, config.view_pixels).astype(int).tolist()
    pixels = np.full((config.view_pixels, config.view_pixels, 3), BACKDROP, np.uint8)
    pixels[:height, :width] = resize(*raster.showing(window), height, width)
    return segmenter.encode(pixels), np.tile((width, height) / extent, 2)


def _instance(
    prediction: Prediction, prompt: np.ndarray, shown: np.ndarray, config: SegmenterConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the prompted object's grid of probabilities, the grid's window and the tight box, or None if it is empty.

    All boxes are in pixels of the view, and `shown` is the width and height of it that the image fills.
    """
    corner = np.tile(prediction.corner, 2)
    reach = (with_margin(prompt, config.margin).clip(0, np.tile(shown, 2)) - corner) / MASK_PIXELS
    low, high = np.floor(reach[:2] - 1).clip(min=0).astype(int), np.ceil(reach[2:] + 1).astype(int)
    logits = prediction.logits[low[1] : high[1], low[0] : high[0]]
    # Logits are enlarged before they become probabilities, which keeps where the edge lies inside a cell.
    factor = int(np.clip(GRID_SIDE // max(logits.shape), 1, 2 * MASK_PIXELS))
    logits = cv2.resize(logits, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
    origin, step = corner + np.tile(low, 2) * MASK_PIXELS, MASK_PIXELS / factor
    count, parts, stats, _ = cv2.connectedComponentsWithStats((logits > 0).astype(np.uint8))
    x0, y0, x1, y1 = ((prompt - origin) / step).round().clip(min=0).astype(int)
    inside = np.bincount(parts[y0 : y1 + 1, x0 : x1 + 1].ravel(), minlength=count)[1:]
    if not inside.any():
        return None
    # Specks go, and so do neighbours, which lie mostly outside the prompt.
    kept = (inside >= config.min_part_share * inside.max()) & (2 * inside >= stats[1:, cv2.CC_STAT_AREA])
    kept[inside.argmax()] = True
    starts, extents = stats[1:][kept, :2], stats[1:][kept, 2:4]
    grid = 127.5 * (1 + np.tanh(logits / 2)) * np.r_[True, kept][parts]
    window = origin + step * np.array([0, 0, *grid.shape[::-1]])
    return grid.round().astype(np.uint8), window, origin + step * np.r_[starts.min(0), (starts + extents).max(0)]
