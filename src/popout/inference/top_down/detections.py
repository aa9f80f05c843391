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
    """One view's answer. All but `score` take it as given that the concept is in the view."""

    view: View
    edges: Edges
    score: float
    cells: np.ndarray  # (rows, columns), the probability that each shows the concept
    cosines: np.ndarray  # (rows, columns), to the exemplars
    boxes: Boxes  # each cell's, in pixels of the image
    instances: Boxes  # the candidates for the answer; none if `score` is too low for them to count

    def scored_boxes(self) -> Boxes:
        """The best box scores about as the view does, and reaches 0.5 whenever the view does; the rest follow it."""
        best = float(self.instances.scores.max(initial=1e-9))
        top = max(self.score * best**0.25, 0.5 * (self.score >= 0.5))
        return Boxes(self.instances.xyxy, top * self.instances.scores / best)

    def only(self, keep: Callable[[np.ndarray], np.ndarray]) -> "ViewDetections":
        """Without the boxes that `keep` refuses and their cells, and with as much score as the rest account for."""
        kept, instances = keep(self.boxes.xyxy), self.instances[keep(self.instances.xyxy)]
        share = float((self.boxes.scores * kept).max() / max(self.boxes.scores.max(), 1e-9))
        cells = self.cells * kept.reshape(self.cells.shape)
        boxes = Boxes(self.boxes.xyxy, self.boxes.scores * kept / max(share, 1e-9))
        return replace(self, score=self.score * share, cells=cells, boxes=boxes, instances=instances)


def render(sightings: list[ViewDetections], width: int, height: int) -> np.ndarray:
    """The map of the whole view, which comes first, and of its tiles."""
    whole, *tiles = sightings
    full = whole.edges.follow(whole.cells, whole.score, width, height)
    zoom = np.array([width / whole.view.window[2], height / whole.view.window[3]] * 2)
    for tile in tiles:
        x0, y0, x1, y1 = (zoom * tile.view.window).round().astype(int).tolist()
        if x1 > x0 and y1 > y0:
            part = full[y0:y1, x0:x1]
            edges = copy(tile.edges)  # what it works out is too large to keep for hundreds of tiles
            np.maximum(part, edges.follow(tile.cells, tile.score, x1 - x0, y1 - y0), out=part)
    return full
