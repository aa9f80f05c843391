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

PICTURE_SIDE = 2048  # the longest side of a drawing


@dataclass(frozen=True, eq=False)
class Result:
    """Coordinates are pixels of the upright image."""

    score: float  # the probability that the concept, or for `discover` any object, is in the image
    point: tuple[float, float]  # the best location, (x, y); set even when nothing is there
    boxes: Boxes  # best first
    raster: Raster = field(repr=False)
    render: Callable[[int, int], np.ndarray] = field(repr=False)  # the map at any width and height

    @cached_property
    def saliency(self) -> np.ndarray:
        """(H, W) float32 in [0, 1], comparable between images. Computed when first asked for."""
        return self.render(*self.raster.size)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` and the server give them."""
        return {
            **scored(self.raster, self.score),
            "point": [round(value, 2) for value in self.point],
            "boxes": [{"xyxy": [round(v, 2) for v in xyxy.tolist()], "score": round(s, 4)} for xyxy, s in self.boxes],
        }

    def draw(self) -> Image.Image:
        """The map over the image, the boxes with their scores and, if something is there, the point."""
        from popout.structures.drawing import draw_answer, shrunk

        canvas = shrunk(self.raster.rgb, PICTURE_SIDE)
        zoom = canvas.width / self.raster.size[0]
        point = (self.point[0] * zoom, self.point[1] * zoom) if self.score >= 0.5 else None
        return draw_answer(canvas, self.render(*canvas.size), Boxes(self.boxes.xyxy * zoom, self.boxes.scores), point)

    def _repr_png_(self) -> bytes:
        return png_bytes(self.draw())


def scored(image: Raster, score: float) -> dict[str, Any]:
    """The fields that every verb's JSON answer has."""
    return {"width": image.size[0], "height": image.size[1], "score": round(score, 4)}


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
