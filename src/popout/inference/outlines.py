"""Giving boxes their masks: by the mask head or, in a model that has the segmenter, by SAM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np

from popout.config import SearchConfig
from popout.inference.masks import box_masks
from popout.inference.views import PatchScene
from popout.modeling.mask_head import MaskHead
from popout.structures.boxes import Boxes
from popout.structures.concept import Context
from popout.structures.masks import Masks
from popout.structures.result import Result


@dataclass(frozen=True)
class Outlined:
    """Final boxes, best first, whose masks are made only if something asks for them."""

    boxes: Boxes
    masks: Callable[[int], Masks]  # Gives the masks of that many of the first boxes.

    def paint(self, min_score: float, width: int, height: int) -> np.ndarray:
        """Draw the masks that score `min_score` or more as a map (height, width), in which the best one is 1."""
        scores = self.boxes.scores[self.boxes.scores >= min_score]
        return self.masks(len(scores)).paint(np.sqrt(scores / scores.max(initial=1e-9)), width, height)


class Outliner(Protocol):
    """What makes a model's masks."""

    def masks(self, scene: PatchScene, xyxy: np.ndarray) -> Masks:
        """Return the mask of the object in each of (N, 4) boxes."""

    def outline(self, scene: PatchScene, boxes: Boxes, contexts: Sequence[Sequence[Context]]) -> Outlined:
        """Finish a search's `boxes`, which are sorted best first. `contexts` has each concept's boxed exemplars."""


@dataclass(frozen=True)
class HeadOutliner:
    """Makes masks with the mask head, and leaves the boxes as they are."""

    head: MaskHead

    def masks(self, scene: PatchScene, xyxy: np.ndarray) -> Masks:
        """Return the mask of the object in each of (N, 4) boxes."""
        return box_masks(self.head, scene, xyxy)

    def outline(self, scene: PatchScene, boxes: Boxes, contexts: Sequence[Sequence[Context]]) -> Outlined:
        """Return the same boxes."""
        return Outlined(boxes, cache(lambda count: self.masks(scene, boxes.xyxy[:count])))


def with_masks(found: Result, objects: Outlined, share: float, config: SearchConfig) -> Result:
    """Return the result with its saliency sharpened: the masks of `objects` get this `share` of the map."""

    def render(width: int, height: int) -> np.ndarray:
        if not share or not (objects.boxes.scores >= config.min_painted_score).any():
            return found.render(width, height)
        saliency = objects.paint(config.min_painted_score, width, height)
        saliency *= share * found.score
        if share < 1:
            saliency += (1 - share) * found.render(width, height)
        return saliency.clip(0, 1, out=saliency)

    return replace(found, render=render)
