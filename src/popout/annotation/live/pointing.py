"""Outlining the object under a click. It has a segmenter of its own, so a click never waits for a search."""

import math
import threading
from functools import lru_cache
from typing import Any

import numpy as np

from popout.annotation.image_files import ImageFile
from popout.annotation.live.library import Library
from popout.backbones.precision import choose_device
from popout.backbones.segmenter import Segmenter
from popout.config import SegmenterConfig
from popout.inference.segmentation import Segmentation, embed, segment_point
from popout.structures.boxes import Boxes, area, nms
from popout.structures.covering import PixelWindow
from popout.structures.scene import Scene

MIN_OBJECT_PIXELS = 14  # An object that is smaller than this in the segmenter's view is outlined in a closer one.
MIN_WINDOW = 128  # Pixels of the image across the closest view.
MAX_SHARE = 0.6  # A mask whose box fills more of the view than this is probably the background.
SIZE_WEIGHT = 0.5  # What a mask loses, beside SAM's own score, for each factor of e from the class's usual size.
SAME_OUTLINE = 0.85  # The IoU above which two of the choices are one.


class Pointer:
    """Turns clicks into boxes."""

    def __init__(self, library: Library, device: str) -> None:
        self.lock = threading.Lock()
        self._segmenter = Segmenter(SegmenterConfig(enabled=True), choose_device(device))
        self._scene = lru_cache(2)(lambda image: Scene(library.read(image)))

    def prepare(self, image: ImageFile) -> None:
        """Encode an image ahead of the first click on it."""
        with self.lock:
            scene = self._scene(image)
            embed(self._segmenter, scene, (0, 0, *scene.raster.size))

    def outline(self, image: ImageFile, x: float, y: float, shown: float, usual: float | None) -> list[dict[str, Any]]:
        """Return the box and the polygon of each object that a click may mean, the likeliest first.

        `shown` is the longer side of the part of the image that the user sees, and `usual` the side of the objects
        that they have been labelling, if any. Both are in pixels.
        """
        with self.lock:
            scene, view = self._scene(image), self._segmenter.config.view_pixels
            size, closest = scene.raster.size, view / MIN_OBJECT_PIXELS
            xy = np.clip((x, y), 0, size)
            window = _window(xy, size, min(2 * shown, (usual or math.inf) * closest))
            found = self._ranked(scene, xy, window, usual)
            side = math.sqrt(area(found.xyxy[0])) if len(found.xyxy) else 0
            if side and _is_cut(found.xyxy[0], window, size):
                found = self._ranked(scene, xy, _window(xy, size, 4 * (window[2] - window[0])), usual)
            elif side and (closer := _window(xy, size, side * closest))[2] - closer[0] < window[2] - window[0]:
                found = again if len((again := self._ranked(scene, xy, closer, usual)).xyxy) else found
        return [
            {"xyxy": xyxy.astype(float).round(2).tolist(), "polygon": found.masks.polygon(i).round(1).tolist()}
            for i, xyxy in enumerate(found.xyxy)
        ]

    def _ranked(self, scene: Scene, xy: np.ndarray, window: PixelWindow, usual: float | None) -> Segmentation:
        found = segment_point(self._segmenter, scene, xy, window)
        areas = area(found.xyxy).clip(1e-6)
        scores = found.ious - (areas > MAX_SHARE * area(np.array(window)))
        if usual:
            scores = scores - SIZE_WEIGHT * abs(np.log(np.sqrt(areas) / usual)).clip(max=1)
        order = nms(Boxes.of(found.xyxy, scores), SAME_OUTLINE, -10)
        order = order[areas[order] >= 1]
        return Segmentation(found.masks[order], found.xyxy[order], found.ious[order])


def _window(xy: np.ndarray, size: tuple[int, int], largest: float) -> PixelWindow:
    """Return a window around a point whose side is at most `largest`. Nearby clicks get the same one."""
    side = max(size)
    while side > largest and side >= 2 * MIN_WINDOW:
        side //= 2
    extent = np.minimum(side, size)
    start = ((xy / (side / 2)).round() * (side / 2) - side / 2).clip(0, size - extent)
    x0, y0, x1, y1 = map(int, (*start, *(start + extent)))
    return x0, y0, x1, y1


def _is_cut(xyxy: np.ndarray, window: PixelWindow, size: tuple[int, int]) -> bool:
    """Return whether a box touches an edge of its window that is not an edge of the image."""
    inner = np.not_equal(window, (0, 0, *size))
    return bool((inner & (abs(xyxy - window) < 0.01 * (window[2] - window[0]))).any())
