"""The detections of each view of a scene, and how they become one list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popout.config import SearchConfig
from popout.inference.views import View
from popout.io.progress import watched
from popout.structures.boxes import Boxes, area, intersection, nms


@dataclass(frozen=True)
class DetectorMaps:
    """What the detector and the proposer make of one view's N cells, for M concepts."""

    view: View
    presence: np.ndarray  # (M,), the probability that each concept is in the view,
    cells: np.ndarray  # (M, rows, columns), and given that, that each cell shows it.
    predicted: np.ndarray  # (N, 4), each cell's box from the box head, in cells.
    hints: np.ndarray  # (N,), the score of each cell's best proposal that is small enough to need a closer look,
    proposed: np.ndarray  # (N, 4), and that proposal's box.

    def saliency(self) -> np.ndarray:
        """Return a grid (rows, columns) of how far each cell shows any concept, given that the likeliest is there."""
        return (self.cells * (self.presence / max(self.presence.max(), 1e-9))[:, None, None]).max(0)


@dataclass(frozen=True)
class ViewDetections:
    """What one view shows of some concepts that compete."""

    boxes: Boxes  # In pixels of the image, each with its best concept. They may overlap.
    cut: np.ndarray  # (N,), whether each box touches an edge of the view beyond which the image goes on.
    score: float  # The probability that any of the concepts is in the view.
    point: tuple[float, float]
    maps: DetectorMaps | None = None

    @classmethod
    def blank(cls, view: View, shape: tuple[int, int], concepts: int) -> ViewDetections:
        """Return the detections of a view of one flat colour."""
        cells = np.zeros((concepts, *shape), np.float32)
        xyxy = np.zeros((cells[0].size, 4), np.float32)
        maps = DetectorMaps(view, cells[:, 0, 0], cells, xyxy, xyxy[:, 0], xyxy)
        return cls(Boxes.of([], []), np.zeros(0, bool), 0.0, view.centre_of(0, shape), maps)


def merge_views(views: Sequence[ViewDetections], config: SearchConfig, wanted: float = 0) -> Boxes:
    """Return one box for each object, best first. Of those that score less than is `wanted`, only the best is given.

    A tile's edge can cut a fragment off an object. It is too small to be suppressed by the IoU with the object's whole
    box from another view, so it is dropped for lying in that box.
    """
    every = Boxes.join([view.boxes[view.boxes.scores >= config.min_score] for view in views])
    parts = []
    for view in watched(views, 0):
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
    return boxes[nms(boxes, config.nms_iou, max(config.min_score, min(wanted, boxes.scores.max(initial=0))))]
