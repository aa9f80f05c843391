"""Searching one view: from its features, through the detector's outputs, to the inputs of the region heads."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from popout.backbones.precision import mixed_precision
from popout.config import ModelConfig
from popout.inference.top_down.support import SupportFeatures
from popout.inference.views import PatchScene, View
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.exemplars import Exemplars, unit_cells
from popout.modeling.matching import concept_maps, view_maps
from popout.modeling.prompts import concatenate
from popout.modeling.region_heads import RegionInputs
from popout.modeling.top_down import TopDown

CONCEPT_BATCH = 24


class ViewSearch:
    """One view of a scene, with the work that all concepts share."""

    def __init__(self, scene: PatchScene, view: View, heads: TopDown, config: ModelConfig) -> None:
        self.scene, self.view, self._heads, self._config = scene, view, heads, config

    @cached_property
    def image(self) -> ImageFeatures:
        """The view as the detector reads it."""
        scene, view, detector = self.scene, self.view, self._heads.detector

        def compute() -> ImageFeatures:
            inputs = scene.features(view), self._heads.association, scene.attention_affinity(view)
            boxes = scene.derived(("boxes", view), lambda: detector.predict_boxes(*inputs))
            with mixed_precision(scene.encoder.device):
                return detector.image_features(*inputs, boxes)

        # They take ten times the memory of the encoder's features, which is too much to keep for every tile.
        return scene.derived("image_features", compute) if view == scene.whole else compute()

    @cached_property
    def _cells(self) -> Tensor:
        return torch.cat([unit_cells(self.scene.features(self.view)), self.image.vectors[:1]])

    @cached_property
    def _pixels_and_maps(self) -> tuple[Tensor, Tensor]:
        return self.scene.pixel_tensor(self.view), view_maps(self.image)

    def detect(self, supports: Sequence[SupportFeatures]) -> list[HeadOutputs]:
        """Return the detector's outputs for each concept. Concepts with equal numbers of exemplars share a batch."""
        sought, by_shape, outputs = _with_negatives(supports), defaultdict(list), dict[int, HeadOutputs]()
        priors = [one.priors_in(self.scene, self.view, self._config.search.same_scale_ratio) for one in sought]
        for i, prior in enumerate(priors):
            by_shape[prior.means[0].shape, prior.means[1].shape, prior.log_sides.shape].append(i)
        for members in by_shape.values():
            for batch in (members[start : start + CONCEPT_BATCH] for start in range(0, len(members), CONCEPT_BATCH)):
                prompts = concatenate([sought[i].prompts for i in batch])
                together = self._heads.detector(self.image, prompts, concatenate([priors[i] for i in batch]))
                outputs |= {i: together.of(place) for place, i in enumerate(batch)}
        negatives = (outputs[i] for i in range(len(supports), len(sought)))
        return [
            outputs[i].against(next(negatives), self._config.detector) if support.negatives else outputs[i]
            for i, support in enumerate(supports)
        ]

    def region_inputs(self, supports: Sequence[SupportFeatures], outputs: Sequence[HeadOutputs]) -> RegionInputs:
        """Compare the view with concepts that compete, given what `detect` returned for them."""
        scene, view, cells, config = self.scene, self.view, self._cells, self._config
        with mixed_precision(cells.device):
            maps = concept_maps(
                cells[:2], scene.features(view).colours, _exemplars(supports), HeadOutputs.join(outputs), config.ranker
            )
        return RegionInputs(
            *self._pixels_and_maps,
            maps,
            torch.stack([support.size_prior(scene, view, config.search.similar_scale_ratio) for support in supports]),
            cells,
            self.image.xyxy,
            torch.from_numpy(np.not_equal(view.window, scene.whole.window)).to(cells.device),
            _exemplars(_with_negatives(supports)),
            torch.from_numpy(_competitors(supports)).to(cells.device),
        )


def _with_negatives(supports: Sequence[SupportFeatures]) -> list[SupportFeatures]:
    return [*supports, *(support.negatives for support in supports if support.negatives)]


def _exemplars(supports: Sequence[SupportFeatures]) -> Exemplars:
    return Exemplars.join([support.regions for support in supports], range(len(supports)))


def _competitors(supports: Sequence[SupportFeatures]) -> np.ndarray:
    """Return which of `_with_negatives(supports)` each one competes with: the other concepts, and its own negatives."""
    count, total = len(supports), len(_with_negatives(supports))
    competitors = np.zeros((total, total), bool)
    competitors[:count, :count] = ~np.eye(count, dtype=bool)
    competitors[[i for i, support in enumerate(supports) if support.negatives], list(range(count, total))] = True
    return competitors
