"""What `find` and `discover` return."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from popout.structures.boxes import Boxes
from popout.structures.raster import Raster

PICTURE_SIDE = 2048  # Pixels along the longer side of a drawing, at most.


@dataclass(frozen=True, eq=False)
class Result:
    """One image's predictions. Coordinates are pixels of the upright image."""

    score: float  # The probability that the concept, or for `discover` any object, is in the image.
    point: tuple[float, float]  # The best location, as (x, y). It is set even when nothing is there.
    boxes: Boxes  # Sorted best first.
    raster: Raster = field(repr=False)
    render: Callable[[int, int], np.ndarray] = field(repr=False)  # Gives the map at any width and height.

    @cached_property
    def saliency(self) -> np.ndarray:
        """The saliency map, (H, W) float32 in [0, 1] and comparable between images. It is computed when first read."""
        return self.render(*self.raster.size)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, as `--json` and the server give them."""
        return {
            **scored(self.raster, self.score),
            "point": [round(value, 2) for value in self.point],
            "boxes": [{"xyxy": [round(v, 2) for v in xyxy.tolist()], "score": round(s, 4)} for xyxy, s in self.boxes],
        }

    def draw(self) -> Image.Image:
        """Draw the map, the scored boxes and, if something was found, the point on the image."""
        from popout.structures.drawing import draw_result, shrunk

        canvas = shrunk(self.raster.rgb, PICTURE_SIDE)
        zoom = canvas.width / self.raster.size[0]
        point = (self.point[0] * zoom, self.point[1] * zoom) if self.score >= 0.5 else None
        return draw_result(canvas, self.render(*canvas.size), Boxes(self.boxes.xyxy * zoom, self.boxes.scores), point)

    def _repr_png_(self) -> bytes:
        return png_bytes(self.draw())


def scored(image: Raster, score: float) -> dict[str, Any]:
    """Return the fields that every verb's JSON output has."""
    return {"width": image.size[0], "height": image.size[1], "score": round(score, 4)}


def png_bytes(image: Image.Image) -> bytes:
    """Encode an image as a PNG, favouring speed over size."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
