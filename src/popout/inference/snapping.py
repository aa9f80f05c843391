"""Snapping detections to SAM's masks, as far as the exemplars show that those masks agree with the user's boxes."""

from collections.abc import Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from popout.backbones.segmenter import Segmenter
from popout.config import ModelConfig
from popout.inference.outlines import Outlined
from popout.inference.segmentation import Segmentation, segment
from popout.inference.views import PatchScene
from popout.modeling.ranker import Ranker
from popout.structures.boxes import Boxes, area, iou, nms, paired_iou
from popout.structures.concept import Context
from popout.structures.masks import Masks
from popout.structures.raster import Raster
from popout.structures.scene import Scene


class SnapInputs:
    """Works out what the snapping network reads. It segments each exemplar once."""

    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter = segmenter
        self._fits: WeakKeyDictionary[Raster, np.ndarray] = WeakKeyDictionary()

    def __call__(
        self, boxes: Boxes, found: Segmentation, contexts: Sequence[Sequence[Context]]
    ) -> tuple[Tensor, Tensor]:
        """Return three choices (N, 3, 4) for each of N `boxes`, and the features (N, SNAP_FEATURES) to choose by.

        The choices are the box itself, its mask's tight box, and that with the margin that the user leaves on the
        exemplars. `contexts` has those of each concept.
        """
        summaries = {label: self._summary(contexts[label]) for label in set(boxes.labels.tolist())}
        exemplars = np.array([summaries[label] for label in boxes.labels.tolist()])
        own, tight, known = _fit(boxes.xyxy, found), found.xyxy, exemplars[:, -1]
        margins = np.expm1(exemplars[:, :2]) / 2 * (tight[:, 2:] - tight[:, :2])
        loose = tight + np.c_[-margins, margins]
        scores, better = boxes.scores.clip(1e-4, 1 - 1e-4), np.tri(len(boxes), k=-1)
        features = [
            np.log(scores / (1 - scores)),
            np.log(area(boxes.xyxy)) / 2,
            own[:, :2].sum(1),
            abs(own[:, :2]).max(1),
            own[:, 2:],
            exemplars[:, :2].sum(1),
            exemplars[:, 2:],
            (own - exemplars[:, :5])[:, 3] * known,
            abs(own - exemplars[:, :5])[:, 4] * known,
            paired_iou(loose, boxes.xyxy),
            *((iou(xyxy, xyxy) * better).max(1) for xyxy in (tight, boxes.xyxy)),
            np.full(len(boxes), np.log1p(scores.sum())),
            paired_iou(tight, boxes.xyxy) * found.ious,
        ]
        arrays = np.stack([boxes.xyxy, tight, loose], 1), np.column_stack(features)
        return torch.from_numpy(arrays[0]).float(), torch.from_numpy(arrays[1]).float()

    def _summary(self, contexts: Sequence[Context]) -> np.ndarray:
        """Return the median `_fit` of a concept's exemplars, the spread of their margins, and how far that is known."""
        if not contexts:
            return np.zeros(7)
        fits = np.array([self._exemplar_fit(context) for context in contexts[: self.segmenter.config.max_exemplars]])
        return np.r_[np.median(fits, 0), fits[:, :2].std(0).mean(), 1 - 0.5 ** len(fits)]

    def _exemplar_fit(self, context: Context) -> np.ndarray:
        if context.view not in self._fits:
            drawn = np.multiply([context.shares], context.view.size * 2)
            self._fits[context.view] = _fit(drawn, segment(self.segmenter, Scene(context.view), drawn))[0]
        return self._fits[context.view]


def _fit(xyxy: np.ndarray, found: Segmentation) -> np.ndarray:
    """Describe how N prompts relate to their masks: (N, 5).

    The columns are the log ratios of the prompt's width and height to the mask's, the IoU of the two boxes, SAM's
    trust in the mask, and the share of its box that the mask fills.
    """
    ratios = (xyxy[:, 2:] - xyxy[:, :2]) / (found.xyxy[:, 2:] - found.xyxy[:, :2]).clip(min=1e-3)
    shares = np.array([grid.mean() / 255 for grid in found.masks.grids]) * area(found.masks.windows)
    fills = (shares / area(found.xyxy).clip(min=1e-3)).clip(max=1)
    return np.column_stack([np.log(ratios).clip(-1, 1), paired_iou(xyxy, found.xyxy), found.ious, fills])


def snapped(choices: Tensor, features: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the snapping network's `outputs` (N, SNAP_OUTPUTS), and return the boxes (N, 4) and their logits (N,)."""
    return (outputs[:, 1:, None].softmax(1) * choices).sum(1), features[:, 0] + outputs[:, 0]


class SegmenterOutliner:
    """Makes masks with SAM, and moves and rescores a search's likelier boxes by them."""

    def __init__(self, snapper: Ranker, config: ModelConfig, device: torch.device) -> None:
        self._snapper, self._config, self._segmenter = snapper, config, Segmenter(config.segmenter, device)
        self._inputs = SnapInputs(self._segmenter)

    def masks(self, scene: PatchScene, xyxy: np.ndarray) -> Masks:
        """Return the mask of the object in each of (N, 4) boxes."""
        return segment(self._segmenter, scene, xyxy).masks.within(xyxy)

    def outline(self, scene: PatchScene, boxes: Boxes, contexts: Sequence[Sequence[Context]]) -> Outlined:
        """Snap the likelier of the `boxes` to their masks, and drop those that then cover one object."""
        count = int((boxes.scores >= self._config.segmenter.min_snapped_score).sum())
        found, xyxy, scores = (
            segment(self._segmenter, scene, boxes.xyxy[:count]),
            boxes.xyxy.copy(),
            boxes.scores.copy(),
        )
        if count:
            choices, features = (
                part.to(self._snapper.mean.device) for part in self._inputs(boxes[:count], found, contexts)
            )
            moved, logits = snapped(choices, features, self._snapper(features))
            xyxy[:count] = moved.cpu().numpy().clip(0, scene.raster.size * 2)
            scores[:count] = logits.sigmoid().cpu().numpy()
        boxes = Boxes(xyxy, scores, boxes.labels)
        kept = nms(boxes, self._config.search.nms_iou, 0)

        @cache
        def masks(wanted: int) -> Masks:
            chosen = kept[:wanted]
            late = chosen >= count
            every = Masks.join([found.masks, self.masks(scene, xyxy[chosen[late]])])
            return every[np.where(late, count + late.cumsum() - 1, chosen)].within(xyxy[chosen])

        return Outlined(boxes[kept], masks)
