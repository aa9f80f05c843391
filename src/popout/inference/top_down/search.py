"""Searching a scene from exemplars: planning its views, ranking their regions, and making one result of them."""

from collections.abc import Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch

from popout.backbones.encoder import Encoder
from popout.backbones.precision import mixed_precision
from popout.config import ModelConfig
from popout.inference.outlines import Outliner, with_masks
from popout.inference.top_down.detections import ViewDetections, merge_views
from popout.inference.top_down.support import SupportFeatures, as_crops, encode_exemplars
from popout.inference.top_down.tile_ranking import can_stop, rank_tiles
from popout.inference.top_down.view_plan import expected_side, observed_side, plan_views
from popout.inference.top_down.view_search import ViewSearch
from popout.inference.views import PatchScene, encode_views
from popout.io.progress import track
from popout.modeling.detector import HeadOutputs
from popout.modeling.region_heads import RegionHeads, seam_gaps
from popout.modeling.top_down import TopDown
from popout.structures.boxes import Boxes, side
from popout.structures.concept import Concept
from popout.structures.grid_boxes import cell_coverage, pairwise_iou
from popout.structures.result import Result

TILE_BATCH = {"cpu": 1, "cuda": 16}
KEPT_TILES = 64  # A scene keeps the features of a level of up to this many tiles, for the next search.


class Searcher:
    """The top-down half of the `fast` method."""

    def __init__(
        self, heads: TopDown, region_heads: RegionHeads, outliner: Outliner, encoder: Encoder, config: ModelConfig
    ) -> None:
        self.heads, self.region_heads, self._outliner = heads, region_heads, outliner
        self._encoder, self.config = encoder, config
        self._supports: WeakKeyDictionary[Concept, SupportFeatures] = WeakKeyDictionary()

    @torch.inference_mode()
    def prepare(self, concept: Concept) -> SupportFeatures:
        """Return a concept's support features, which are kept for as long as the concept lives."""
        if concept not in self._supports:
            association, count = self.heads.association, len(concept.like)
            encoded = encode_exemplars(concept.like + concept.unlike, association, self._encoder)
            self._supports[concept] = SupportFeatures.of(encoded[:count], encoded[count:], association)
        return self._supports[concept]

    @torch.inference_mode()
    def identify(self, scene: PatchScene, concept: Concept) -> float:
        """Return the probability that the object which fills the scene is of the concept's class."""
        if scene.is_blank(scene.as_crop):
            return 0.0
        described = scene.derived("description", lambda: self.heads.association.describe(as_crops([scene])))
        return self.heads.association(described, self.prepare(concept).prompts).sigmoid().item()

    @torch.inference_mode()
    def find_each(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> list[Result]:
        """Search for each concept alone. They share the encoder's and the detector's work on the whole view."""
        supports = [self.prepare(concept) for concept in concepts]
        whole = ViewSearch(scene, scene.whole, self.heads, self.config)
        outputs = whole.detect(supports)
        return [self._search(whole, [one], [seen], threshold) for one, seen in zip(supports, outputs, strict=True)]

    @torch.inference_mode()
    def detect(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> Result:
        """Search for concepts that compete, so that each object gets one class."""
        supports = [self.prepare(concept) for concept in concepts]
        whole = ViewSearch(scene, scene.whole, self.heads, self.config)
        return self._search(whole, supports, whole.detect(supports), threshold)

    def _search(
        self, whole: ViewSearch, supports: list[SupportFeatures], outputs: list[HeadOutputs], threshold: float
    ) -> Result:
        scene, config = whole.scene, self.config.search
        views = [self.search_view(whole, supports, outputs), *self._search_tiles(whole, supports, outputs)]
        best, contexts = max(views, key=lambda view: view.score), [support.contexts for support in supports]
        outlined = self._outliner.outline(scene, merge_views(views, config), contexts)
        joined, kept = HeadOutputs.join(outputs), outlined.boxes[outlined.boxes.scores >= threshold]
        presence, cells = joined.presence.sigmoid()[:, None], joined.mask_logits.sigmoid()
        grid = (cells * presence / presence.max().clamp(min=1e-9)).amax(0).view(whole.image.shape).cpu().numpy()
        score = max(best.score, float(outlined.boxes.scores.max(initial=0)))
        render = partial(scene.edges(scene.whole, self.config.edges).follow, grid, score)
        found = Result(score, best.point, kept, scene.raster, render, segment=lambda _: outlined.masks(len(kept)))
        # The detector's map of the whole view shows nothing of objects that are small enough to need tiles.
        return with_masks(found, outlined, config.mask_share if len(views) == 1 else 1, config)

    def _search_tiles(
        self, whole: ViewSearch, supports: list[SupportFeatures], outputs: list[HeadOutputs]
    ) -> Iterator[ViewDetections]:
        """Plan one pyramid of tiles for all the concepts, from the smallest of their objects, and search it."""
        scene, tiling, step = whole.scene, self.config.tiling, TILE_BATCH[self._encoder.device.type]
        image_side = side(scene.whole.window)
        xyxy = scene.whole.to_pixels(whole.image.xyxy.cpu().numpy(), whole.image.shape)
        sides = (expected_side(support.contexts, image_side, tiling) for support in supports)
        smallest = min(
            known if np.isfinite(known) else observed_side(seen, xyxy, image_side, tiling)
            for known, seen in zip(sides, outputs, strict=True)
        )
        for level in plan_views(scene.raster, smallest, tiling):
            tiles, scores = rank_tiles(scene, level, supports, self.heads.association, self.config), list[float]()
            for i, tile in enumerate(track(tiles, "Tiles")):
                if can_stop(scores, len(tiles), tiling):
                    break
                if i % step == 0:
                    encode_views([(scene, view) for view in tiles[i : i + step] if not scene.is_blank(view)])
                if scene.is_blank(tile):
                    scores.append(0)
                    continue
                search = ViewSearch(scene, tile, self.heads, self.config)
                yield (found := self.search_view(search, supports, search.detect(supports)))
                scores.append(found.score)
                if len(tiles) > KEPT_TILES:
                    scene.forget(tile)

    def search_view(
        self, search: ViewSearch, supports: list[SupportFeatures], outputs: list[HeadOutputs]
    ) -> ViewDetections:
        """Propose, refine and rank one view's regions, given the detector's `outputs` for each concept."""
        scene, view, shape, joined = search.scene, search.view, search.image.shape, HeadOutputs.join(outputs)
        heat, presence = joined.mask_logits.sigmoid() * joined.cosines.clamp(min=0.01), joined.presence.sigmoid()
        if scene.is_blank(view) or presence.max() < self.config.ranker.min_presence:
            point = view.peak(heat[presence.argmax()].view(shape).cpu().numpy())
            score = 0.0 if scene.is_blank(view) else presence.max().item()
            return ViewDetections(Boxes.of([], []), np.zeros(0, bool), score, point)
        inputs = search.region_inputs(supports, outputs)
        xyxy, features = self.region_heads.regions(inputs, mixed_precision(self._encoder.device))
        box_logits, object_logits = self.region_heads.ranker(features).unbind(-1)
        # The detector has trained classifiers for its base classes, which the ranker lacks. So it decides whether one
        # of them is present and where the point lies, and has a share in the scores of the boxes.
        logit, concept = object_logits.amax(0).lerp(joined.presence, joined.base_class).max(0)
        trust = (2 * joined.base_class - 1).clamp(min=0)
        inside = cell_coverage(xyxy[object_logits[:, concept].argmax(), None], *shape)[0]
        agreed = (pairwise_iou(xyxy, inputs.predicted)[:, None] * joined.box_logits.sigmoid()).amax(2)
        scores = box_logits.sigmoid().lerp(presence * agreed, self.config.search.detector_share * trust)
        scores, labels = scores.minimum(1 - trust * (1 - presence)).max(1)
        boxes = Boxes(view.to_pixels(xyxy.cpu().numpy(), shape), scores.cpu().numpy(), labels.cpu().numpy())
        point = view.peak(((heat[concept] + 1e-6) * (inside**2).clamp(min=trust[concept])).view(shape).cpu().numpy())
        cut = seam_gaps(xyxy, inputs) < self.config.search.seam_cells
        return ViewDetections(boxes, cut.cpu().numpy(), logit.sigmoid().item(), point)
