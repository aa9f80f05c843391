"""What one view of a scene shows of a concept."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from popout.inference.edges import Edges
from popout.inference.views import View
from popout.structures.boxes import Boxes


@dataclass(frozen=True)
class ViewDetections:
    """One concept's detections in one view. All but `score` assume that the concept is in the view."""

    view: View
    edges: Edges
    score: float  # The probability that it is.
    cells: np.ndarray  # (rows, columns), the probability that each cell shows the concept.
    cosines: np.ndarray  # (rows, columns), of each cell to the exemplars.
    boxes: Boxes  # The box that each cell predicts, in pixels of the image.
    instances: Boxes  # The candidates for the result. There are none if `score` is too low for them to count.

    def scored_boxes(self, best_box_exponent: float) -> Boxes:
        """Rescale the candidates' scores, so that the best scores about as the view does, and 0.5 whenever it does."""
        best = float(self.instances.scores.max(initial=1e-9))
        top = max(self.score * best**best_box_exponent, 0.5 * (self.score >= 0.5))
        return Boxes(self.instances.xyxy, top * self.instances.scores / best)

    def only(self, keep: Callable[[np.ndarray], np.ndarray]) -> "ViewDetections":
        """Drop the boxes for which `keep(xyxy)` is false, their cells, and the share of the score that they gave."""
        kept, instances = keep(self.boxes.xyxy), self.instances[keep(self.instances.xyxy)]
        share = float((self.boxes.scores * kept).max() / max(self.boxes.scores.max(), 1e-9))
        cells = self.cells * kept.reshape(self.cells.shape)
        boxes = Boxes(self.boxes.xyxy, self.boxes.scores * kept / max(share, 1e-9))
        return replace(self, score=self.score * share, cells=cells, boxes=boxes, instances=instances)


def render(views: list[ViewDetections], width: int, height: int) -> np.ndarray:
    """Draw one saliency map (height, width) from the whole view, which comes first, and its tiles."""
    whole, *tiles = views
    full = whole.edges.follow(whole.cells, whole.score, width, height)
    zoom = np.array([width / whole.view.window[2], height / whole.view.window[3]] * 2)
    for tile in tiles:
        x0, y0, x1, y1 = (zoom * tile.view.window).round().astype(int).tolist()
        if x1 > x0 and y1 > y0:
            part = full[y0:y1, x0:x1]
            edges = copy(tile.edges)  # What it caches is too large to keep for hundreds of tiles.
            np.maximum(part, edges.follow(tile.cells, tile.score, x1 - x0, y1 - y0), out=part)
    return full
