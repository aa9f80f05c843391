"""Running the top-down heads: from scenes and concepts to results."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch

from popout.backbones.encoder import Encoder
from popout.backbones.precision import mixed_precision
from popout.config import ModelConfig
from popout.inference.top_down.detections import ViewDetections, render
from popout.inference.top_down.support import SupportFeatures, as_crops
from popout.inference.top_down.tile_ranking import can_stop, rank_tiles
from popout.inference.views import PatchScene, View, encode_views
from popout.io.progress import track
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.prompts import ExemplarPriors, concatenate
from popout.modeling.top_down import TopDown
from popout.structures.boxes import Boxes, area, box_voting, penalise_nested, side
from popout.structures.concept import Concept
from popout.structures.grid_boxes import clip_to_grid
from popout.structures.result import Result
from popout.structures.tiles import owned_by_tile, plan_tiles

TILE_BATCH = {"cpu": 1, "cuda": 16}
CONCEPT_BATCH = 24


class Searcher:
    """The top-down half of the `fast` method."""

    def __init__(self, heads: TopDown, encoder: Encoder, config: ModelConfig) -> None:
        self.association, self.detector, self.refiner = heads.association, heads.detector, heads.refiner
        self._encoder, self.config = encoder, config
        self._supports: WeakKeyDictionary[Concept, SupportFeatures] = WeakKeyDictionary()

    @torch.inference_mode()
    def prepare(self, concept: Concept) -> SupportFeatures:
        """Return a concept's support features, which are kept for as long as the concept lives."""
        if concept not in self._supports:
            self._supports[concept] = SupportFeatures.of(concept, self.association, self._encoder)
        return self._supports[concept]

    @torch.inference_mode()
    def identify(self, scene: PatchScene, concept: Concept) -> float:
        """Return the probability that the object which fills the scene is of the concept's class."""
        if scene.is_blank(scene.as_crop):
            return 0.0
        described = scene.derived("description", lambda: self.association.describe(as_crops([scene])))
        return self.association(described, self.prepare(concept).prompts).sigmoid().item()

    @torch.inference_mode()
    def find_each(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> list[Result]:
        """Search the whole view for all the concepts at once, and then tiles for each one that needs zoom."""
        supports = [self.prepare(concept) for concept in concepts]
        wholes = self._search_view(scene, scene.whole, supports, threshold)
        return [self._result(scene, one, whole, threshold) for one, whole in zip(supports, wholes, strict=True)]

    def _result(self, scene: PatchScene, support: SupportFeatures, whole: ViewDetections, threshold: float) -> Result:
        search, tiling = self.config.search, self.config.tiling
        size = support.small_side(tiling.small_share) or self._tiny_side(whole)
        tiles = [View(window) for window in plan_tiles(scene.width, scene.height, size, tiling)] if size else []
        views = [whole]
        if size and tiles:
            large = whole.only(lambda xyxy: area(xyxy) > (tiling.large_factor * size) ** 2)
            tiles = rank_tiles(scene, tiles, size, support, self.association, tiling)
            views = [large, *self._search_tiles(scene, tiles, support, max(threshold, tiling.min_box_score))]
        boxes = Boxes.join([view.scored_boxes(search.best_box_exponent) for view in views])
        boxes = box_voting(boxes[boxes.scores >= tiling.min_box_score * bool(tiles)], search.nms_iou, threshold)
        boxes = penalise_nested(boxes, search.nested_penalty, search.nested_start, search.nested_span)
        best = max(views, key=lambda view: view.score)
        point = best.view.peak(best.cells * best.cosines)
        return Result(best.score, point, boxes[boxes.scores >= threshold], scene.raster, partial(render, views))

    def _tiny_side(self, whole: ViewDetections) -> float | None:
        """Return the instances' side in pixels, if the whole view sees the concept only very small or in a crowd."""
        if whole.score < (tiling := self.config.tiling).crowd_min_score:
            return None
        likely = whole.cells.ravel() >= 0.6 * whole.cells.max()
        size = float(np.sqrt(np.median(area(whole.boxes.xyxy[likely]))))
        share = size / side(whole.view.window)
        if likely.mean() / share**2 > tiling.crowd_instances:
            return tiling.crowd_size_factor * size
        return size if share < tiling.tiny_share and whole.score >= 0.5 else None

    def _search_tiles(
        self, scene: PatchScene, tiles: list[View], support: SupportFeatures, threshold: float
    ) -> list[ViewDetections]:
        views, step, tiling = list[ViewDetections](), TILE_BATCH[scene.encoder.device.type], self.config.tiling
        for i, tile in enumerate(track(tiles, "Tiles")):
            if can_stop([view.score for view in views], len(tiles), tiling):
                break
            if i % step == 0:
                encode_views([(scene, view) for view in tiles[i : i + step]])
            views += self._search_view(scene, tile, [support], threshold)
        # Each tile is one more chance of a false positive, so each must be surer, unless many of them see the concept.
        penalty = min(tiling.max_tile_penalty, math.sqrt(len(tiles) / max(1, sum(view.score for view in views))))
        return [
            replace(view, score=view.score / (view.score + penalty * (1 - view.score))).only(
                partial(owned_by_tile, tile=view.view.window, width=scene.width, height=scene.height, config=tiling)
            )
            for view in views
        ]

    def _search_view(
        self, scene: PatchScene, view: View, supports: list[SupportFeatures], threshold: float
    ) -> list[ViewDetections]:
        image, detections = self._image_features(scene, view), []
        sought = [*supports, *(support.negatives for support in supports if support.negatives)]
        all_priors = [support.priors_in(scene, view, self.config.search.same_scale_ratio) for support in sought]
        all_outputs = self._run_detector(image, sought, all_priors)
        negatives = iter(all_outputs[len(supports) :])
        for support, outputs, priors in zip(supports, all_outputs, all_priors, strict=False):
            outputs = outputs.against(next(negatives), self.config.detector) if support.negatives else outputs
            detections.append(self._detections(scene, view, image, outputs, priors, threshold))
        return detections

    def _run_detector(
        self, image: ImageFeatures, supports: list[SupportFeatures], priors: list[ExemplarPriors]
    ) -> list[HeadOutputs]:
        """Return each concept's outputs. Concepts with equal numbers of exemplars share a batch."""
        by_shape, outputs = defaultdict(list), dict[int, HeadOutputs]()
        for i, prior in enumerate(priors):
            by_shape[prior.means[0].shape, prior.means[1].shape, prior.log_sides.shape].append(i)
        for members in by_shape.values():
            for batch in (members[start : start + CONCEPT_BATCH] for start in range(0, len(members), CONCEPT_BATCH)):
                prompts = concatenate([supports[i].prompts for i in batch])
                together = self.detector(image, prompts, concatenate([priors[i] for i in batch]))
                outputs |= {i: together.of(place) for place, i in enumerate(batch)}
        return [outputs[i] for i in range(len(supports))]

    def _detections(
        self,
        scene: PatchScene,
        view: View,
        image: ImageFeatures,
        outputs: HeadOutputs,
        priors: ExemplarPriors,
        threshold: float,
    ) -> ViewDetections:
        score, search = 0.0 if scene.is_blank(view) else outputs.presence.sigmoid().item(), self.config.search
        # The head rates all the cells of an object alike. The plain cosine says which place and which box fit best.
        cosines = outputs.cosines[0]
        scores = (outputs.box_logits[0] + search.cosine_weight * (cosines - cosines.max())).sigmoid().cpu().numpy()
        grids = outputs.mask_logits.sigmoid(), cosines.clamp(min=0.01)
        cells, fit = (grid.view(image.shape).cpu().numpy() for grid in grids)
        boxes = Boxes(view.to_pixels(image.xyxy.cpu().numpy(), image.shape), scores)
        if score < threshold:
            instances = boxes[:0]
        elif outputs.base_class[0] > search.base_class_threshold:  # The box head knows these better than the refiner.
            instances = Boxes(boxes.xyxy, scores**search.base_class_exponent)
        else:
            xyxy, logits = self.refiner(image, outputs, priors, 0, self.refiner.propose(image, outputs, priors, 0))
            inside = clip_to_grid(xyxy[-1], *image.shape).cpu().numpy()
            instances = Boxes(view.to_pixels(inside, image.shape), logits[-1].sigmoid().cpu().numpy())
        return ViewDetections(view, scene.edges(view, self.config.edges), score, cells, fit, boxes, instances)

    def _image_features(self, scene: PatchScene, view: View) -> ImageFeatures:
        def compute() -> ImageFeatures:
            inputs = scene.features(view), self.association, scene.attention_affinity(view)
            boxes = scene.derived(("boxes", view), lambda: self.detector.predict_boxes(*inputs))
            with mixed_precision(scene.encoder.device):
                return self.detector.image_features(*inputs, boxes)

        # They take ten times the memory of the encoder's features, which is too much to keep for hundreds of tiles.
        return scene.derived("image_features", compute) if view == scene.whole else compute()
