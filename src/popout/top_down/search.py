"""The top-down half of a model: from scenes and concepts to answers."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from popout.boxes import Boxes, vote
from popout.concept import Concept
from popout.encoders.encoder import Encoder
from popout.images import Raster
from popout.result import Result, stretch
from popout.scene import Scene, View, encode_views
from popout.top_down.association import Association, Crops, Prompts
from popout.top_down.detector import Detector
from popout.top_down.tiles import cut_by_seam, plan_tiles

OVERLAP = 0.4  # IoU above which two boxes are one instance
TILE_BATCH = 8


@dataclass(frozen=True)
class _Sighting:
    """One view's answer, in pixels of the image."""

    view: View
    score: float
    cells: np.ndarray  # (rows, columns), the probability that each shows the concept
    point: tuple[float, float]
    boxes: Boxes


class TopDown(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.association, self.detector = Association(), Detector()
        self._prompts: WeakKeyDictionary[Concept, Prompts] = WeakKeyDictionary()
        self.eval()

    @torch.no_grad()
    def prompts(self, concept: Concept, encoder: Encoder) -> Prompts:
        """The concept's exemplars, encoded and described once."""
        if concept not in self._prompts:
            crops: list[Raster] = [exemplar.crop for exemplar in concept.like + concept.unlike]
            described = self._describe([Scene(crop, encoder) for crop in crops])[None]
            self._prompts[concept] = self.association.prompts(
                *described.split([len(concept.like), len(concept.unlike)], 1)
            )
        return self._prompts[concept]

    @torch.no_grad()
    def identify(self, scene: Scene, concept: Concept) -> float:
        if scene.is_blank(scene.as_crop):
            return 0.0
        described = scene.derived((self, "description"), lambda: self._describe([scene]))
        return self.association(described, self.prompts(concept, scene.encoder)).sigmoid().item()

    @torch.no_grad()
    def find(self, scene: Scene, concept: Concept, threshold: float) -> Result:
        prompts = self.prompts(concept, scene.encoder)
        sightings = [self._look(scene, scene.whole, prompts, threshold)]
        tiles = plan_tiles(scene.width, scene.height, [exemplar.scale for exemplar in concept.like if exemplar.scale])
        for start in range(0, len(tiles), TILE_BATCH):
            encode_views([(scene, tile) for tile in tiles[start : start + TILE_BATCH]])
            sightings += [self._look(scene, tile, prompts, threshold) for tile in tiles[start : start + TILE_BATCH]]
        best = max(sightings, key=lambda sighting: sighting.score)
        boxes = _merge(sightings) if tiles else best.boxes
        return Result(best.score, best.point, boxes, scene.raster.rgb, partial(_render, sightings))

    def _describe(self, scenes: list[Scene]) -> Tensor:
        encode_views([(scene, scene.as_crop) for scene in scenes])
        crops = Crops.of([s.features(s.as_crop) for s in scenes], [s.opacity(s.as_crop) for s in scenes])
        return self.association.describe(crops)

    def _look(self, scene: Scene, view: View, prompts: Prompts, threshold: float) -> _Sighting:
        features = scene.features(view)
        if view == scene.whole:
            survey = scene.derived((self, view), lambda: self.detector.survey(features, self.association))
        else:  # a survey takes ten times the memory of its features, and there may be hundreds of tiles
            boxes = scene.derived(
                (self, view), lambda: self.detector.box_head.predict(self.association.unit_patches(features.patches))
            )
            survey = self.detector.survey(features, self.association, boxes)
        evidence = self.detector(survey, prompts)
        score = 0.0 if scene.is_blank(view) else evidence.present.sigmoid().item()
        on_object = evidence.on_object.view(survey.shape)
        xyxy = view.to_pixels(survey.xyxy.cpu().numpy(), survey.shape)
        candidates = Boxes(xyxy, score * evidence.box_right[0].sigmoid().cpu().numpy())
        boxes = vote(candidates[~cut_by_seam(xyxy, view, scene.width, scene.height)], OVERLAP, threshold)
        return _Sighting(
            view, score, score * on_object.sigmoid().cpu().numpy(), view.peak(on_object.cpu().numpy()), boxes
        )


def _merge(sightings: list[_Sighting]) -> Boxes:
    """One box an instance, though it lie in several tiles and in the whole view."""
    coarse, fine = sightings[0].boxes, Boxes.join([sighting.boxes for sighting in sightings[1:]])
    return vote(Boxes.join([coarse, fine]), OVERLAP, 0)


def _render(sightings: list[_Sighting], width: int, height: int) -> np.ndarray:
    whole, *tiles = sightings
    full = stretch(whole.cells, width, height)
    zoom = np.array([width / whole.view.window[2], height / whole.view.window[3]] * 2)
    for tile in tiles:
        x0, y0, x1, y1 = (tile.view.window * zoom).round().astype(int).tolist()
        if x1 > x0 and y1 > y0:
            np.maximum(full[y0:y1, x0:x1], stretch(tile.cells, x1 - x0, y1 - y0), out=full[y0:y1, x0:x1])
    return full
