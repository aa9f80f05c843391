"""What `find`, `detect` and `discover` return."""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from popout.errors import ModelError, PopoutError
from popout.structures.boxes import Boxes
from popout.structures.frame import Frame
from popout.structures.masks import Masks
from popout.structures.raster import Raster

if TYPE_CHECKING:
    import supervision

PICTURE_SIDE = 2048  # Pixels along the longer side of a drawing, at most.


@dataclass(frozen=True, eq=False)
class Result:
    """One image's predictions. Coordinates are pixels of the upright image."""

    score: float  # The probability that the concept, or for `discover` any object, is in the image.
    point: tuple[float, float]  # The best location, as (x, y). It is set even when nothing is there.
    boxes: Boxes  # Sorted best first.
    raster: Raster = field(repr=False)
    render: Callable[[int, int], np.ndarray] = field(repr=False)  # Gives the map at any width and height.
    names: list[str] = field(default_factory=list)  # The classes that `boxes.labels` index. Only `detect` has any.
    # Gives the masks of (N, 4) boxes. It is None for a model that makes no masks.
    segment: Callable[[np.ndarray], Masks] | None = field(default=None, repr=False)
    tracks: np.ndarray | None = None  # (N,), the id of each box's object in its video. Only `track_objects` sets it.

    @property
    def frame(self) -> int | None:
        """The number of the video's frame, from 0. It is None for an image."""
        return self.raster.number if isinstance(self.raster, Frame) else None

    @property
    def time(self) -> float | None:
        """The time of the video's frame, in seconds since its first. It is None for an image."""
        return self.raster.time if isinstance(self.raster, Frame) else None

    @property
    def counts(self) -> dict[str, int]:
        """The number of boxes of each class in `names`, including the classes that have none."""
        return dict.fromkeys(self.names, 0) | Counter(self._box_names())

    @cached_property
    def instance_masks(self) -> Masks:
        """One mask for each box, in a form that stays small on any image. They are computed when first read."""
        if self.segment is None:
            raise ModelError("this model makes no instance masks; use the bundled model fast or accurate")
        return self.segment(self.boxes.xyxy)

    @cached_property
    def masks(self) -> np.ndarray:
        """One mask for each box, as (N, H, W) bool. That takes N x H x W bytes, which `instance_masks` avoids."""
        return self.instance_masks.full()

    @cached_property
    def saliency(self) -> np.ndarray:
        """The saliency map, (H, W) float32 in [0, 1] and comparable between images. It is computed when first read."""
        return self.render(*self.raster.size)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, as `--json` and the server give them."""
        boxes = [{"xyxy": [round(v, 2) for v in xyxy.tolist()], "score": round(s, 4)} for xyxy, s in self.boxes]
        if self.names:
            boxes = [box | {"label": name} for box, name in zip(boxes, self._box_names(), strict=True)]
        if self.tracks is not None:
            boxes = [box | {"track": track} for box, track in zip(boxes, self.tracks.tolist(), strict=True)]
        return {**scored(self.raster, self.score), "point": [round(value, 2) for value in self.point], "boxes": boxes}

    def to_supervision(self, masks: bool = True) -> supervision.Detections:
        """Return the boxes as a `supervision.Detections`, with the (N, H, W) masks unless `masks` is false."""
        try:
            import supervision
        except ImportError as error:
            raise PopoutError("to_supervision needs the supervision package: pip install supervision") from error
        return supervision.Detections(
            xyxy=self.boxes.xyxy.copy(),
            mask=self.instance_masks.full() if masks and self.segment else None,
            confidence=self.boxes.scores.copy(),
            class_id=self.boxes.labels.copy(),
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data={"class_name": np.array(self._box_names(), str)} if self.names else {},
        )

    def crop(self, index: int) -> Image.Image:
        """Return one box's object at full resolution, as RGBA that is transparent outside its mask.

        A model that makes no masks gives the whole box.
        """
        xyxy = self.boxes.xyxy[index, None]
        masks = (
            self.instance_masks[index] if self.segment else Masks.of([np.ones((1, 1))], xyxy, xyxy, self.raster.size)
        )
        mask, window = masks.crop(0)
        rgba = np.array(self.raster.rgb.crop(window).convert("RGBA"))
        if self.raster.alpha:
            rgba[..., 3] = self.raster.alpha.crop(window)
        return Image.fromarray(rgba * mask[..., None])  # Hidden pixels are cleared, so that sharing a crop leaks none.

    def draw(self) -> Image.Image:
        """Draw the map, the boxes with their classes and scores, and the masks' outlines on the image.

        `find` and `discover` also mark the point, if something was found.
        """
        from popout.structures.drawing import draw_result, shrunk

        canvas = shrunk(self.raster.rgb, PICTURE_SIDE)
        zoom = canvas.width / self.raster.size[0]
        point = (self.point[0] * zoom, self.point[1] * zoom) if self.score >= 0.5 and not self.names else None
        boxes, masks = replace(self.boxes, xyxy=self.boxes.xyxy * zoom), self.instance_masks if self.segment else None
        return draw_result(canvas, self.render(*canvas.size), boxes, point, self.names, masks, self.tracks)

    def draw_boxes(self) -> Image.Image:
        """Draw only the boxes and their tags on the image. That is quicker than `draw`, and steadier in a video."""
        from popout.structures.drawing import draw_boxes, shrunk

        canvas = shrunk(self.raster.rgb, PICTURE_SIDE)
        boxes = replace(self.boxes, xyxy=self.boxes.xyxy * canvas.width / self.raster.size[0])
        draw_boxes(canvas, boxes, self.names, None, self.tracks)
        return canvas

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the masks themselves, since what makes them holds the model."""
        return vars(self) | {"segment": self.segment and self.instance_masks.within}

    def _box_names(self) -> list[str]:
        return [self.names[label] for label in self.boxes.labels] if self.names else []

    def _repr_png_(self) -> bytes:
        return png_bytes(self.draw())


def scored(image: Raster, score: float) -> dict[str, Any]:
    """Return the fields that every verb's JSON output has."""
    moment = {"frame": image.number, "time": round(image.time, 3)} if isinstance(image, Frame) else {}
    return {**moment, "width": image.size[0], "height": image.size[1], "score": round(score, 4)}


def png_bytes(image: Image.Image) -> bytes:
    """Encode an image as a PNG, favouring speed over size."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
