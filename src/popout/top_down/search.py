"""The top-down half at work: from scenes and concepts to answers."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch

from popout.box_head import clipped
from popout.boxes import Boxes, area, fade_nested, vote
from popout.concept import Concept
from popout.edges import Edges
from popout.encoders.encoder import Encoder, mixed_precision
from popout.progress import track
from popout.result import Result
from popout.top_down.detector import Evidence, Survey
from popout.top_down.heads import TopDown
from popout.top_down.prompts import Setting
from popout.top_down.query import Query, as_crops
from popout.top_down.refiner import propose
from popout.top_down.zoom import owned, plan_tiles, side
from popout.views import PatchScene, View, encode_views

OVERLAP = 0.5  # IoU above which two boxes are one instance
COSINE_WEIGHT = 7  # in a box's logit
KNOWN = 0.7  # how surely a concept must be a known kind to take the box head's boxes as they are
TILE_BATCH = 8
TINY = 0.065  # of the image's side: instances found this small are looked at again with zoom
CROWD = 14  # and so are this many instances
HINT = 0.1  # the score from which a crowd is: from afar, it looks like a texture more than like its members
LARGE = 2.5  # times the expected side: instances this large are left to the whole view
FAINT = 1e-3  # boxes below it take no part in a tiled search


@dataclass(frozen=True)
class _Sighting:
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

    def only(self, keep: Callable[[np.ndarray], np.ndarray]) -> "_Sighting":
        """Without the boxes that `keep` refuses and their cells, and with as much score as the rest account for."""
        kept, instances = keep(self.boxes.xyxy), self.instances[keep(self.instances.xyxy)]
        share = float((self.boxes.scores * kept).max() / max(self.boxes.scores.max(), 1e-9))
        cells = self.cells * kept.reshape(self.cells.shape)
        boxes = Boxes(self.boxes.xyxy, self.boxes.scores * kept / max(share, 1e-9))
        return replace(self, score=self.score * share, cells=cells, boxes=boxes, instances=instances)


class Searcher:
    def __init__(self, heads: TopDown) -> None:
        self.association, self.detector, self.refiner = heads.association, heads.detector, heads.refiner
        self._queries: WeakKeyDictionary[Concept, Query] = WeakKeyDictionary()

    @torch.no_grad()
    def query(self, concept: Concept, encoder: Encoder) -> Query:
        if concept not in self._queries:
            self._queries[concept] = Query.of(concept, self.association, encoder)
        return self._queries[concept]

    @torch.no_grad()
    def identify(self, scene: PatchScene, concept: Concept) -> float:
        if scene.is_blank(scene.as_crop):
            return 0.0
        described = scene.derived("description", lambda: self.association.describe(as_crops([scene])))
        return self.association(described, self.query(concept, scene.encoder).prompts).sigmoid().item()

    @torch.no_grad()
    def find(self, scene: PatchScene, concept: Concept, threshold: float) -> Result:
        query = self.query(concept, scene.encoder)
        whole = self._look(scene, scene.whole, query, threshold)
        size = query.small_size() or _tiny_size(whole)
        tiles = [View(window) for window in plan_tiles(scene.width, scene.height, size)] if size else []
        sightings, candidates = [whole], whole.scored_boxes()
        if size and tiles:
            large = whole.only(lambda xyxy: area(xyxy) > (LARGE * size) ** 2)
            sightings = [large, *self._scan(scene, tiles, query, max(threshold, FAINT))]
            candidates = Boxes.join([sighting.scored_boxes() for sighting in sightings])
            candidates = candidates[candidates.scores >= FAINT]
        best = max(sightings, key=lambda sighting: sighting.score)
        boxes = fade_nested(vote(candidates, OVERLAP, threshold))
        boxes = boxes[boxes.scores >= threshold]
        return Result(
            best.score, best.view.peak(best.cells * best.cosines), boxes, scene.raster.rgb, partial(_render, sightings)
        )

    def _scan(self, scene: PatchScene, tiles: list[View], query: Query, threshold: float) -> list[_Sighting]:
        sightings = []
        for start in track(range(0, len(tiles), TILE_BATCH), "Tiles"):
            encode_views([(scene, tile) for tile in tiles[start : start + TILE_BATCH]])
            for tile in tiles[start : start + TILE_BATCH]:
                sightings.append(self._look(scene, tile, query, threshold))
        # Each tile is one more chance to be wrong, so each must be the surer, unless many of them see the concept.
        doubt = math.sqrt(len(tiles) / max(1, sum(seen.score for seen in sightings)))
        return [
            replace(seen, score=seen.score / (seen.score + doubt * (1 - seen.score))).only(
                partial(owned, tile=seen.view.window, width=scene.width, height=scene.height)
            )
            for seen in sightings
        ]

    def _look(self, scene: PatchScene, view: View, query: Query, threshold: float) -> _Sighting:
        survey, setting = self._survey(scene, view), query.setting(scene, view)
        evidence = self.detector(survey, query.prompts, setting)
        if rival := query.rival:
            evidence = evidence.against(self.detector(survey, rival.prompts, rival.setting(scene, view)))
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
        return _Sighting(view, scene.edges(view), score, cells, fit, boxes, instances)

    def _refined(self, view: View, survey: Survey, evidence: Evidence, setting: Setting) -> Boxes:
        proposals = propose(survey, evidence, setting, 0)
        xyxy, logits = (rounds[-1] for rounds in self.refiner(survey, evidence, setting, 0, proposals))
        inside = clipped(xyxy, *survey.shape).cpu().numpy()
        return Boxes(view.to_pixels(inside, survey.shape), logits.sigmoid().cpu().numpy())

    def _survey(self, scene: PatchScene, view: View) -> Survey:
        features = scene.features(view)

        def survey() -> Survey:
            binding = scene.binding(view)
            boxes = scene.derived(
                ("boxes", view), lambda: self.detector.predict_boxes(features, self.association, binding)
            )
            with mixed_precision(scene.encoder.device):
                return self.detector.survey(features, self.association, binding, boxes)

        # A survey takes ten times the memory of its features: too much to keep for hundreds of tiles.
        return scene.derived("survey", survey) if view == scene.whole else survey()


def _tiny_size(whole: _Sighting) -> float | None:
    """The instances' side in pixels, if the whole view sees the concept, but only very small or in a crowd."""
    if whole.score < HINT:
        return None
    likely = whole.cells.ravel() >= 0.6 * whole.cells.max()
    size = float(np.sqrt(np.median(area(whole.boxes.xyxy[likely]))))
    share = size / side(whole.view.window)
    if likely.mean() / share**2 > CROWD:
        return 0.8 * size  # boxes in a crowd come out too large
    return size if share < TINY and whole.score >= 0.5 else None


def _render(sightings: list[_Sighting], width: int, height: int) -> np.ndarray:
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
