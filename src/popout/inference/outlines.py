"""Giving boxes their masks: by the mask head or, in a model that has the segmenter, by SAM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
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


@dataclass
class _SharpenedMap:
    """Draws a saliency map as a mixture of a `coarse` one and instance masks, which are made when first needed."""

    coarse: Callable[[int, int], np.ndarray]
    masks: Masks | Callable[[], Masks]
    weights: np.ndarray  # (N,), the value that each mask is painted with.
    share: float  # Of the masks in the mixture.

    def __call__(self, width: int, height: int) -> np.ndarray:
        saliency = self._made().paint(self.share * self.weights, width, height)
        if self.share < 1:
            saliency += (1 - self.share) * self.coarse(width, height)
        return saliency.clip(0, 1, out=saliency)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"masks": self._made()}  # What makes them holds the model, which can't be pickled.

    def _made(self) -> Masks:
        return self.masks() if callable(self.masks) else self.masks


def with_masks(found: Result, objects: Outlined, share: float, config: SearchConfig) -> Result:
    """Return the result with its saliency sharpened: the masks of `objects` get this `share` of the map."""
    scores = objects.boxes.scores[objects.boxes.scores >= config.min_painted_score]
    if not share or not len(scores):
        return found
    weights = found.score * np.sqrt(scores / scores.max())
    return replace(found, render=_SharpenedMap(found.render, partial(objects.masks, len(scores)), weights, share))
