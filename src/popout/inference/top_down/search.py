"""Searching a scene from exemplars: planning its views, ranking their regions, and making one result of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
import torch

from popout.backbones.encoder import Encoder
from popout.config import ModelConfig
from popout.errors import InputError
from popout.inference.batches import or_raise
from popout.inference.outlines import Outliner, with_masks
from popout.inference.top_down.detections import ViewDetections, merge_views
from popout.inference.top_down.margins import agreed_margins, measure_margin, with_margins
from popout.inference.top_down.sought import CONCEPT_BATCH, Sought
from popout.inference.top_down.support import EncodedExemplar, SupportFeatures, as_crops, encode_exemplars
from popout.inference.top_down.tile_choice import can_stop, hinted_tiles
from popout.inference.top_down.view_plan import expected_side, observed_side, plan_views
from popout.inference.top_down.view_ranker import ViewRanker
from popout.inference.views import PatchScene, View
from popout.io.progress import track, watched
from popout.modeling.region_heads import RegionHeads
from popout.modeling.top_down import TopDown
from popout.structures.boxes import side
from popout.structures.concept import Concept, Exemplar
from popout.structures.raster import Raster
from popout.structures.result import Result

TILE_BATCH = {"cpu": 1, "cuda": 64}  # Tiles that one scene sends to the device at a time.
KEPT_TILES = 64  # A scene keeps the features of a level of up to this many tiles, for the next search.


class Searcher:
    """The top-down half of the `fast` method."""

    def __init__(
        self, heads: TopDown, region_heads: RegionHeads, outliner: Outliner, encoder: Encoder, config: ModelConfig
    ) -> None:
        self.heads, self.region_heads, self._outliner = heads, region_heads, outliner
        self.encoder, self.config = encoder, config
        self._supports: WeakKeyDictionary[Concept, SupportFeatures] = WeakKeyDictionary()
        # By each exemplar's crop, and then by the identity of its context, since a crop may also come without one.
        self._encoded: WeakKeyDictionary[Raster, dict[int, EncodedExemplar]] = WeakKeyDictionary()
        self._ranker = ViewRanker(heads, region_heads, config, encoder.device)

    @torch.inference_mode()
    def prepare(self, concept: Concept) -> SupportFeatures:
        """Return a concept's support features, which are kept for as long as the concept lives."""
        if concept not in self._supports:
            association, count = self.heads.association, len(concept.like)
            every = concept.like + concept.unlike  # A concept that has grown shares exemplars with its former self.
            if new := [one for one in every if id(one.context) not in self._encoded.setdefault(one.crop, {})]:
                self._encode(new, concept)
            encoded = [self._encoded[one.crop][id(one.context)] for one in every]
            self._supports[concept] = SupportFeatures.of(encoded[:count], encoded[count:], association)
        return self._supports[concept]

    def _encode(self, new: list[Exemplar], concept: Concept) -> None:
        """Encode the `new` exemplars of a concept, and measure the margins of the first that were given as boxes."""
        scenes: dict[bytes, PatchScene] = {}
        for one, encoded in zip(new, encode_exemplars(new, self.heads.association, self.encoder, scenes), strict=True):
            self._encoded[one.crop][id(one.context)] = encoded
        liked = [self._encoded[one.crop][id(one.context)] for one in concept.like]
        for one, encoded in list(zip(concept.like, liked, strict=True))[: self.config.search.margin_exemplars]:
            if one.context and (scene := scenes.get(one.context.view.rgb.tobytes())):
                margin = measure_margin(encoded, scene, liked, self.heads, self.region_heads, self.config)
                self._encoded[one.crop][id(one.context)] = replace(encoded, margin=margin)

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
        results = []
        for start in range(0, len(concepts), CONCEPT_BATCH):
            alone = [[self.prepare(concept)] for concept in concepts[start : start + CONCEPT_BATCH]]
            (wholes,) = self._ranker.start([(scene, scene.whole)], Sought.of(alone, self.config.tiling))()
            for supports, whole in zip(alone, wholes, strict=True):
                results.append(or_raise(*self._finish([scene], supports, [whole], threshold)))
        return results

    def detect(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> Result:
        """Search for concepts that compete, so that each object gets one class."""
        return or_raise(*self.start_detecting([scene], concepts, threshold)())

    @torch.inference_mode()
    def start_detecting(
        self, scenes: Sequence[PatchScene], concepts: Sequence[Concept], threshold: float
    ) -> Callable[[], list[Result | InputError]]:
        """Start `detect` on a batch of scenes, and return a function that finishes it. A GPU works in between."""
        supports = [self.prepare(concept) for concept in concepts]
        wholes = self._ranker.start(
            [(scene, scene.whole) for scene in scenes], Sought.of([supports], self.config.tiling)
        )
        return lambda: self._finish(scenes, supports, [whole for (whole,) in wholes()], threshold)

    @torch.inference_mode()
    def _finish(
        self,
        scenes: Sequence[PatchScene],
        supports: list[SupportFeatures],
        wholes: list[ViewDetections],
        threshold: float,
    ) -> list[Result | InputError]:
        """Search the tiles that each scene needs after its whole view, in rounds that batch those of all the scenes."""
        found, errors, sought = [[whole] for whole in wholes], dict[int, InputError](), None
        follow = partial(track, description="Tiles") if len(scenes) == 1 else watched
        plans = {i: self._tiles(scene, supports, found[i], follow) for i, scene in enumerate(scenes)}
        while plans:
            wanted: list[tuple[int, View]] = []
            for i in list(plans):
                try:
                    wanted += [(i, tile) for tile in next(plans[i])]
                except StopIteration:
                    del plans[i]
                except InputError as error:
                    errors[i], _ = error, plans.pop(i)
            if wanted:
                sought = sought or Sought.of([supports], self.config.tiling)
                searched = self._ranker.start([(scenes[i], tile) for i, tile in wanted], sought)()
                for (i, _), detections in zip(wanted, searched, strict=True):
                    found[i] += detections
        return [errors.get(i) or self._result(scene, supports, found[i], threshold) for i, scene in enumerate(scenes)]

    def _tiles(
        self,
        scene: PatchScene,
        supports: list[SupportFeatures],
        found: list[ViewDetections],
        follow: Callable[[list[View]], Iterable[View]],
    ) -> Iterator[list[View]]:
        """Plan one pyramid for the smallest of the concepts' objects, and yield its tiles in batches, coarsest first.

        `found` starts with the whole view's detections. The caller adds each batch's before it asks for the next.
        """
        tiling, image_side, step = self.config.tiling, side(scene.whole.window), TILE_BATCH[self.encoder.device.type]
        coarser = [view.maps for view in found if view.maps]
        known = [expected_side(support.contexts, image_side, tiling) for support in supports]
        seen = [observed_side(coarser[0], i, image_side, tiling) for i, one in enumerate(known) if math.isinf(one)]
        levels = plan_views(scene.raster, smallest := min(known + seen), tiling)
        # A panorama's frames are all searched, and so is a crowd, which looks like a texture from afar.
        hinted = smallest in known and len(levels) > len(plan_views(scene.raster, math.inf, tiling))
        for level in reversed(levels):
            ranked = hinted_tiles(scene, level, coarser, smallest, tiling) if hinted and level is levels[0] else None
            tiles, first = iter(follow(level if ranked is None else ranked)), len(found)
            while batch := list(islice(tiles, step)):
                yield batch
                for tile in batch if len(level) > KEPT_TILES else ():
                    scene.forget(tile)
                if ranked and can_stop([view.score for view in found[first:]], len(level), tiling):
                    break
            coarser = [view.maps for view in found[first:] if view.maps]

    def _result(
        self, scene: PatchScene, supports: list[SupportFeatures], views: list[ViewDetections], threshold: float
    ) -> Result:
        config, best, maps = self.config.search, max(views, key=lambda view: view.score), views[0].maps
        assert maps
        boxes = merge_views(views, config, min(threshold, config.min_painted_score))
        margins = np.array([agreed_margins(support.margins, config) for support in supports])
        boxes = with_margins(boxes, margins, scene.raster.size)
        outlined = self._outliner.outline(scene, boxes, [support.contexts for support in supports])
        kept = outlined.boxes[outlined.boxes.scores >= threshold]
        score = max(best.score, float(outlined.boxes.scores.max(initial=0)))
        render = partial(scene.edges(scene.whole, self.config.edges).follow, maps.saliency(), score)
        found = Result(score, best.point, kept, scene.raster, render, segment=lambda _: outlined.masks(len(kept)))
        # The detector's map of the whole view shows nothing of objects that are small enough to need tiles.
        return with_masks(found, outlined, config.mask_share if len(views) == 1 else 1, config)
