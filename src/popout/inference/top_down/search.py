"""The top-down half at work: from scenes and concepts to answers."""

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
from popout.inference.top_down.detections import ViewDetections, render
from popout.inference.top_down.support import SupportFeatures, as_crops
from popout.inference.top_down.tile_ranking import has_run_dry, ranked
from popout.inference.top_down.tiling import owned, plan_tiles
from popout.inference.views import PatchScene, View, encode_views
from popout.io.progress import track
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.prompts import ExemplarPriors, joined
from popout.modeling.refiner import propose
from popout.modeling.top_down import TopDown
from popout.structures.boxes import Boxes, area, fade_nested, side, vote
from popout.structures.concept import Concept
from popout.structures.grid_boxes import clipped
from popout.structures.result import Result

OVERLAP = 0.5  # IoU above which two boxes are one instance
COSINE_WEIGHT = 7  # in a box's logit
KNOWN = 0.7  # how surely a concept must be a known kind to take the box head's boxes as they are
TILE_BATCH = {"cpu": 1, "cuda": 16}
CONCEPT_BATCH = 24
TINY = 0.065  # of the image's side: instances found this small are looked at again with zoom
CROWD = 14  # and so are this many instances
HINT = 0.1  # the score from which a crowd is: from afar, it looks like a texture more than like its members
LARGE = 2.5  # times the expected side: instances this large are left to the whole view
MOST_DOUBT = 3  # of a tile's odds. More would lose a few plain objects in a large frame.
FAINT = 1e-3  # boxes below it take no part in a tiled search


class Searcher:
    def __init__(self, heads: TopDown) -> None:
        self.association, self.detector, self.refiner = heads.association, heads.detector, heads.refiner
        self._queries: WeakKeyDictionary[Concept, SupportFeatures] = WeakKeyDictionary()

    @torch.inference_mode()
    def query(self, concept: Concept, encoder: Encoder) -> SupportFeatures:
        if concept not in self._queries:
            self._queries[concept] = SupportFeatures.of(concept, self.association, encoder)
        return self._queries[concept]

    @torch.inference_mode()
    def identify(self, scene: PatchScene, concept: Concept) -> float:
        if scene.is_blank(scene.as_crop):
            return 0.0
        described = scene.derived("description", lambda: self.association.describe(as_crops([scene])))
        return self.association(described, self.query(concept, scene.encoder).prompts).sigmoid().item()

    @torch.inference_mode()
    def find_each(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> list[Result]:
        queries = [self.query(concept, scene.encoder) for concept in concepts]
        wholes = self._look(scene, scene.whole, queries, threshold)
        return [self._answer(scene, query, whole, threshold) for query, whole in zip(queries, wholes, strict=True)]

    def _answer(self, scene: PatchScene, query: SupportFeatures, whole: ViewDetections, threshold: float) -> Result:
        size = query.small_size() or _tiny_size(whole)
        tiles = [View(window) for window in plan_tiles(scene.width, scene.height, size)] if size else []
        sightings, candidates = [whole], whole.scored_boxes()
        if size and tiles:
            large = whole.only(lambda xyxy: area(xyxy) > (LARGE * size) ** 2)
            tiles = ranked(scene, tiles, size, query, self.association)
            sightings = [large, *self._scan(scene, tiles, query, max(threshold, FAINT))]
            candidates = Boxes.join([sighting.scored_boxes() for sighting in sightings])
            candidates = candidates[candidates.scores >= FAINT]
        best = max(sightings, key=lambda sighting: sighting.score)
        boxes = fade_nested(vote(candidates, OVERLAP, threshold))
        boxes = boxes[boxes.scores >= threshold]
        return Result(
            best.score, best.view.peak(best.cells * best.cosines), boxes, scene.raster, partial(render, sightings)
        )

    def _scan(
        self, scene: PatchScene, tiles: list[View], query: SupportFeatures, threshold: float
    ) -> list[ViewDetections]:
        sightings, step = list[ViewDetections](), TILE_BATCH[scene.encoder.device.type]
        for i, tile in enumerate(track(tiles, "Tiles")):
            if has_run_dry([seen.score for seen in sightings], len(tiles)):
                break
            if i % step == 0:
                encode_views([(scene, view) for view in tiles[i : i + step]])
            sightings += self._look(scene, tile, [query], threshold)
        # Each tile is one more chance to be wrong, so each must be the surer, unless many of them see the concept.
        doubt = min(MOST_DOUBT, math.sqrt(len(tiles) / max(1, sum(seen.score for seen in sightings))))
        return [
            replace(seen, score=seen.score / (seen.score + doubt * (1 - seen.score))).only(
                partial(owned, tile=seen.view.window, width=scene.width, height=scene.height)
            )
            for seen in sightings
        ]

    def _look(
        self, scene: PatchScene, view: View, queries: list[SupportFeatures], threshold: float
    ) -> list[ViewDetections]:
        survey, sightings = self._survey(scene, view), []
        asked = [*queries, *(query.rival for query in queries if query.rival)]
        settings = [query.setting(scene, view) for query in asked]
        weighed = self._weigh(survey, asked, settings)
        rivals = iter(weighed[len(queries) :])
        for query, evidence, setting in zip(queries, weighed, settings, strict=False):
            evidence = evidence.against(next(rivals)) if query.rival else evidence
            sightings.append(self._sight(scene, view, survey, evidence, setting, threshold))
        return sightings

    def _weigh(
        self, survey: ImageFeatures, queries: list[SupportFeatures], settings: list[ExemplarPriors]
    ) -> list[HeadOutputs]:
        """Those with equal numbers of exemplars in one batch."""
        by_shape, weighed = defaultdict(list), dict[int, HeadOutputs]()
        for i, setting in enumerate(settings):
            by_shape[setting.means[0].shape, setting.means[1].shape, setting.log_sides.shape].append(i)
        for members in by_shape.values():
            for batch in (members[start : start + CONCEPT_BATCH] for start in range(0, len(members), CONCEPT_BATCH)):
                prompts, setting = joined([queries[i].prompts for i in batch]), joined([settings[i] for i in batch])
                evidence = self.detector(survey, prompts, setting)
                weighed |= {i: evidence.of(place) for place, i in enumerate(batch)}
        return [weighed[i] for i in range(len(queries))]

    def _sight(
        self,
        scene: PatchScene,
        view: View,
        survey: ImageFeatures,
        evidence: HeadOutputs,
        setting: ExemplarPriors,
        threshold: float,
    ) -> ViewDetections:
        score = 0.0 if scene.is_blank(view) else evidence.present.sigmoid().item()
        # The head rates all of an object alike. The plain cosine says which place and which box fit best.
        cosines = evidence.cosines[0]
        right = (evidence.box_right[0] + COSINE_WEIGHT * (cosines - cosines.max())).sigmoid().cpu().numpy()
        cells, fit = (
            grid.view(survey.shape).cpu().numpy() for grid in (evidence.on_object.sigmoid(), cosines.clamp(min=0.01))
        )
        boxes = Boxes(view.to_pixels(survey.xyxy.cpu().numpy(), survey.shape), right)
        if score < threshold:
            instances = boxes[:0]
        elif evidence.known[0] > KNOWN:  # the box head has learnt this kind's boxes, and does better than the refiner
            instances = Boxes(boxes.xyxy, right**1.5)
        else:
            instances = self._refined(view, survey, evidence, setting)
        return ViewDetections(view, scene.edges(view), score, cells, fit, boxes, instances)

    def _refined(self, view: View, survey: ImageFeatures, evidence: HeadOutputs, setting: ExemplarPriors) -> Boxes:
        proposals = propose(survey, evidence, setting, 0)
        xyxy, logits = (rounds[-1] for rounds in self.refiner(survey, evidence, setting, 0, proposals))
        inside = clipped(xyxy, *survey.shape).cpu().numpy()
        return Boxes(view.to_pixels(inside, survey.shape), logits.sigmoid().cpu().numpy())

    def _survey(self, scene: PatchScene, view: View) -> ImageFeatures:
        features = scene.features(view)

        def survey() -> ImageFeatures:
            binding = scene.binding(view)
            boxes = scene.derived(
                ("boxes", view), lambda: self.detector.predict_boxes(features, self.association, binding)
            )
            with mixed_precision(scene.encoder.device):
                return self.detector.survey(features, self.association, binding, boxes)

        # A survey takes ten times the memory of its features: too much to keep for hundreds of tiles.
        return scene.derived("survey", survey) if view == scene.whole else survey()


def _tiny_size(whole: ViewDetections) -> float | None:
    """The instances' side in pixels, if the whole view sees the concept, but only very small or in a crowd."""
    if whole.score < HINT:
        return None
    likely = whole.cells.ravel() >= 0.6 * whole.cells.max()
    size = float(np.sqrt(np.median(area(whole.boxes.xyxy[likely]))))
    share = size / side(whole.view.window)
    if likely.mean() / share**2 > CROWD:
        return 0.8 * size  # boxes in a crowd come out too large
    return size if share < TINY and whole.score >= 0.5 else None
