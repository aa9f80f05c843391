"""Searching a batch of views on the device: from their features, through the detector, to ranked regions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from popout.backbones.precision import mixed_precision
from popout.config import ModelConfig
from popout.inference.top_down.sought import Competition, Sought
from popout.inference.views import PatchScene, SceneView, View, encode_views
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.exemplars import unit_cells
from popout.modeling.matching import concept_maps, covariance_factors, view_maps
from popout.modeling.region_heads import RegionHeads, RegionInputs, seam_gaps
from popout.modeling.top_down import TopDown
from popout.structures.boxes import area, side
from popout.structures.features import Features
from popout.structures.grid_boxes import cell_coverage, pairwise_iou
from popout.structures.tensors import map_tensors, stacked, upload


@dataclass(frozen=True)
class Views:
    """V encoded views of one shape, from any images. A single view may also come without the first dimension."""

    features: Features
    pixels: Tensor  # (V, H, W, 3) uint8
    scales: Tensor  # (V, 2), the logarithms of the sides of each view's image and of its cells, in pixels.
    seams: Tensor  # (V, 4), whether the image goes on beyond the view's left, top, right and bottom edge.

    @classmethod
    def of(cls, views: list[SceneView]) -> Views:
        """Encode views of one shape if need be, and batch them."""
        encode_views(views)
        device = views[0][0].encoder.device
        scales = np.log([(side(scene.whole.window), scene.cell_side(view)) for scene, view in views], dtype=np.float32)
        return cls(
            stacked([scene.features(view) for scene, view in views]),
            upload([scene.pixels(view) for scene, view in views], device),
            upload(list(scales), device),
            upload([np.not_equal(view.window, scene.whole.window) for scene, view in views], device),
        )


class Ranked(NamedTuple):
    """What V views of N cells show of M concepts that compete. Each view has R regions, some of which are padding."""

    valid: Tensor  # (V, R), false for padding.
    xyxy: Tensor  # (V, R, 4), in cells.
    scores: Tensor  # (V, R), for each region's best concept.
    labels: Tensor  # (V, R), the index of that concept.
    cut: Tensor  # (V, R), whether the region touches a seam.
    score: Tensor  # (V,), the probability that any of the concepts is in the view.
    peak: Tensor  # (V,), the index of the best cell.
    presence: Tensor  # (V, M), the detector's probability that each concept is in the view,
    cells: Tensor  # (V, M, N), and given that, that each cell shows it.
    predicted: Tensor  # (V, N, 4), each cell's box from the box head.
    hints: Tensor  # (V, N), the score of each cell's best proposal that is small enough to need a closer look,
    proposed: Tensor  # (V, N, 4), and that proposal's box.


class ViewSearch:
    """A batch of views, with the work that all concepts share. Nothing here makes the host wait for a GPU."""

    def __init__(self, views: Views, heads: TopDown, config: ModelConfig) -> None:
        self._views, self._heads, self._config = views, heads, config

    @classmethod
    def single(cls, scene: PatchScene, view: View, heads: TopDown, config: ModelConfig) -> ViewSearch:
        """Return a search of one view, whose tensors have no batch dimension."""
        return cls(map_tensors(lambda batch: batch[0], Views.of([(scene, view)])), heads, config)

    @cached_property
    def image(self) -> ImageFeatures:
        """The views as the detector reads them."""
        features, detector, device = self._views.features, self._heads.detector, self._views.pixels.device
        with mixed_precision(device):
            inputs = features, self._heads.association, features.attention_affinity()
        boxes = detector.predict_boxes(*inputs)
        with mixed_precision(device):
            return detector.image_features(*inputs, boxes)

    @cached_property
    def pixels(self) -> Tensor:
        """The views' pixels (V, 3, H, W), from -0.5 to 0.5."""
        return self._views.pixels.movedim(-1, -3).contiguous() / 255 - 0.5

    @cached_property
    def maps(self) -> Tensor:
        """Their `view_maps`."""
        return view_maps(self.image)

    @cached_property
    def _cells_and_factors(self) -> tuple[Tensor, Tensor]:
        cells = unit_cells(self._views.features)
        with mixed_precision(cells.device):
            factors = covariance_factors(cells, self._config.ranker.shrinkage)
        return torch.cat([cells, self.image.vectors[..., :1, :, :]], -3), factors

    def detect(self, sought: Sought) -> list[HeadOutputs]:
        """Return the detector's outputs for the concepts of each competition."""
        detector, scales, ratio = self._heads.detector, self._views.scales, self._config.search.same_scale_ratio
        every = HeadOutputs.join([detector(self.image, b.prompts, b.priors_in(scales, ratio)) for b in sought.batches])
        pairs = (competition.places for competition in sought.competitions)
        return [every.of(own).against(every.of(negatives), self._config.detector) for own, negatives in pairs]

    def region_inputs(self, competition: Competition, outputs: HeadOutputs) -> RegionInputs:
        """Compare the views with concepts that compete, given what `detect` returned for them."""
        (cells, factors), views, config = self._cells_and_factors, self._views, self._config
        with mixed_precision(cells.device):
            compared = cells[..., :2, :, :], factors, views.features.colours
            concepts = concept_maps(*compared, competition.liked_exemplars, outputs, config.ranker)
        priors = competition.size_priors(views.scales, config.search.similar_scale_ratio)
        known = competition.exemplars, competition.competitors
        return RegionInputs(self.pixels, self.maps, concepts, priors, cells, self.image.xyxy, views.seams, *known)

    def rank(self, sought: Sought, region_heads: RegionHeads) -> list[Ranked]:
        """Propose, refine and rank the regions of a batch of views, for each competition."""
        pairs = zip(sought.competitions, self.detect(sought), strict=True)
        return [self._rank(competition, outputs, region_heads) for competition, outputs in pairs]

    def _rank(self, competition: Competition, outputs: HeadOutputs, region_heads: RegionHeads) -> Ranked:
        config, presence, cells = self._config, outputs.presence.sigmoid(), outputs.mask_logits.sigmoid()
        heat, (best, likeliest) = cells * outputs.cosines.clamp(min=0.01), presence.max(1)
        views, present = torch.arange(len(cells), device=cells.device), best >= config.ranker.min_presence
        peak, dense, none = heat[views, likeliest].argmax(1), (presence, cells, self.image.xyxy), presence[:, :0]
        if present.is_cpu and not competition.small and not present.any():  # On a GPU, asking costs more than it saves.
            regions = none.bool(), self.image.xyxy[:, :0], none, none.long(), none.bool()
            return Ranked._make([*regions, best, peak, *dense, 0 * cells[:, 0], self.image.xyxy])
        inputs, precision = self.region_inputs(competition, outputs), mixed_precision(cells.device)
        proposals = region_heads.propose(inputs, precision)
        xyxy, features, valid = region_heads.padded_regions(inputs, proposals, precision)
        hints, hinted = (proposals.logits.sigmoid() * (area(proposals.xyxy) < config.tiling.max_hint_cells**2)).max(1)
        proposed = proposals.xyxy.take_along_dim(hinted[:, None, :, None], 1)[:, 0]
        box_logits, object_logits = region_heads.ranker(features).unbind(-1)
        # The detector has trained classifiers for its base classes, which the ranker lacks. So it decides whether one
        # of them is present and where the point lies, and has a share in the scores of the boxes.
        object_logits, surest = object_logits.where(valid[..., None], -torch.inf).max(1)
        logit, concept = object_logits.lerp(outputs.presence, outputs.base_class).max(1)
        trust, presence = (2 * outputs.base_class - 1).clamp(min=0), presence[:, None]
        overlaps = pairwise_iou(xyxy, inputs.predicted)[:, :, None]
        agreed = (overlaps * outputs.box_logits.sigmoid()[:, None]).amax(3)
        scores = box_logits.sigmoid().lerp(presence * agreed, config.search.detector_share * trust)
        scores, labels = scores.minimum(1 - trust * (1 - presence)).max(2)
        inside = cell_coverage(xyxy[views, surest[views, concept]], *self.image.shape)
        peak = (
            ((heat[views, concept] + 1e-6) * (inside**2).maximum(trust[concept, None])).argmax(1).where(present, peak)
        )
        cut, score = seam_gaps(xyxy, inputs) < config.search.seam_cells, logit.sigmoid().where(present, best)
        return Ranked(valid & present[:, None], xyxy, scores, labels, cut, score, peak, *dense, hints, proposed)
