"""The detections of each view of a scene, and how they become one list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popout.config import SearchConfig
from popout.structures.boxes import Boxes, area, intersection, nms


@dataclass(frozen=True)
class ViewDetections:
    """What one view shows of some concepts that compete."""

    boxes: Boxes  # In pixels of the image, each with its best concept. They may overlap.
    cut: np.ndarray  # (N,), whether each box touches an edge of the view beyond which the image goes on.
    score: float  # The probability that any of the concepts is in the view.
    point: tuple[float, float]


def merge_views(views: Sequence[ViewDetections], config: SearchConfig) -> Boxes:
    """Return one box for each object, best first.

    A tile's edge can cut a fragment off an object. It is too small to be suppressed by the IoU with the object's whole
    box from another view, so it is dropped for lying in that box.
    """
    every = Boxes.join([view.boxes[view.boxes.scores >= config.min_score] for view in views])
    parts = []
    for view in views:
        boxes = view.boxes[view.cut]
        if len(boxes):
            extent = np.r_[boxes.xyxy[:, :2].min(0), boxes.xyxy[:, 2:].max(0)]
            near = every[intersection(extent[None], every.xyxy)[0] > 0]
            areas = area(boxes.xyxy)[:, None]
            inside = intersection(boxes.xyxy, near.xyxy) > config.fragment_share * areas
            whole = (config.fragment_share * area(near.xyxy) > areas) & (2 * near.scores > boxes.scores[:, None])
            boxes = boxes[~(inside & whole).any(1)]
        parts += [view.boxes[~view.cut], boxes]
    boxes = Boxes.join(parts)
    return boxes[nms(boxes, config.nms_iou, config.min_score)]
