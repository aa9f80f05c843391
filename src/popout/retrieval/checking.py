"""Checking a candidate with the full model, and scoring it so that the very same object comes first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from popout.io.labels.entry import whole_pixels
from popout.retrieval.options import RankingConfig
from popout.retrieval.regions import RegionSpace, cut_out
from popout.structures.boxes import Boxes, area, intersection, nms_groups
from popout.structures.concept import Concept, Exemplar
from popout.structures.masks import Masks
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene
from popout.structures.tiles import Tile

PRESENT = 0.5  # The score from which `find` says that the concept is there.
MAP_SIDE = 256  # Pixels along each side of a view's saliency map, where a result keeps only that.


class Query:
    """A concept, prepared for the index and for the checks."""

    def __init__(self, space: RegionSpace, concept: Concept, config: RankingConfig) -> None:
        self.space, self._concept, self._config, count = space, concept, config, len(concept.like)
        means, tokens = space.crops(exemplar.crop for exemplar in concept.like + concept.unlike)
        self._means, self._tokens = means[:count], tokens[:count]
        vector = _unit(self._means.sum(0)) - config.negative_share * _unit(means[count:].sum(0))
        self.vector = _unit(vector)  # (C,), to look up in the index.

    @cached_property
    def _bare(self) -> Concept:
        """The concept without its exemplars' sizes, which would make `find` tile a whole large image again."""
        concept = self._concept
        like, unlike = (tuple(Exemplar(one.crop, None) for one in some) for some in (concept.like, concept.unlike))
        return Concept(like, unlike, concept.name) if any(one.context for one in concept.like) else concept

    def check(self, scene: Scene, tiles: Sequence[Tile], threshold: float, compact: bool = False) -> Result:
        """Search an image's whole view, and then its `tiles` in order until one lacks the concept.

        If nothing has been found yet, one more tile gets a chance. A `compact` result has its masks and map made at
        once, so that it doesn't keep the scene's features alive.
        """
        raster, concept = scene.raster, self._bare if tiles else self._concept
        whole = self._search(scene, concept, threshold)
        if not (tiles or compact):
            return whole
        parts = [_Part.of(whole, (0, 0, *raster.size))]
        for tile, pixels in zip(tiles, cut_out(raster, tiles), strict=True):
            parts.append(_Part.of(self._search(self.space.model.encode(pixels), concept, threshold), tile))
            if parts[-1].score < PRESENT and (len(parts) > 2 or whole.score >= PRESENT):
                break
        return self._joined(raster, parts)

    def _search(self, scene: Scene, concept: Concept, threshold: float) -> Result:
        """Return `find`'s result, with its score raised if it shows the very same object, whatever the threshold."""
        config = self._config
        found = self.space.model.find(scene, concept, min(threshold, config.compared_score))
        score, compared = found.score, found.boxes.xyxy[found.boxes.scores >= config.compared_score]
        if score >= PRESENT and len(compared):
            gain = config.same_weight * max(0, self._likeness(scene, compared) - config.same_cosine)
            score /= score + (1 - score) * math.exp(-gain)
        kept = found.boxes.scores >= threshold
        return replace(found, score=score, boxes=found.boxes[kept], segment=lambda _: found.instance_masks[kept])

    def _likeness(self, scene: Scene, xyxy: np.ndarray) -> float:
        """Encode as a crop the box that is most like an exemplar, and return its cosine to the nearest exemplar."""
        best = xyxy[(self.space.boxes(scene, xyxy) @ self._means.T).max(1).argmax()]
        preview = scene.raster.preview
        crop = preview.crop(whole_pixels(tuple(best * preview.width / scene.width)))
        return float((self._tokens @ self.space.crops([Raster(crop, None, scene.raster.name)])[1][0]).max())

    def _joined(self, raster: Raster, parts: list[_Part]) -> Result:
        """Make one result of several views', with one box for each object."""
        masks = Masks.join([part.masks for part in parts])
        boxes = Boxes.of(masks.xyxy, np.concatenate([part.scores for part in parts]))
        kept = np.arange(len(boxes))
        if len(parts) > 1:
            views, areas = np.repeat(range(len(parts)), [len(part.scores) for part in parts]), area(boxes.xyxy)
            share = self._config.part_share
            inside = intersection(boxes.xyxy, boxes.xyxy) > share * areas[:, None]
            around = inside & (share * areas > areas[:, None]) & (views != views[:, None]) & (boxes.scores >= PRESENT)
            kept = kept[~around.any(1)]
            kept = kept[[group[0] for group in nms_groups([boxes[kept]], self.space.model.config.search.nms_iou, 0)]]
        best, size = max(parts, key=lambda part: part.score), raster.size
        saliency = _Mosaic([(part.window, part.saliency) for part in parts], size)
        segment = replace(masks[kept], size=size).within
        return Result(best.score, best.point, boxes[kept], raster, saliency, segment=segment)


@dataclass(frozen=True)
class _Part:
    """What was found in one window of an image, in pixels of that image."""

    window: Tile
    score: float
    point: tuple[float, float]
    scores: np.ndarray  # (N,)
    masks: Masks  # With the N boxes.
    saliency: np.ndarray  # (MAP_SIDE, MAP_SIDE), over the window.

    @classmethod
    def of(cls, found: Result, window: Tile) -> _Part:
        (x, y, _, _), masks = window, found.instance_masks
        moved = replace(masks, windows=np.add(masks.windows, (x, y) * 2), xyxy=np.add(found.boxes.xyxy, (x, y) * 2))
        point = found.point[0] + x, found.point[1] + y
        return cls(window, found.score, point, found.boxes.scores, moved, found.render(MAP_SIDE, MAP_SIDE))


@dataclass(frozen=True)
class _Mosaic:
    """Draws the saliency map of an image of this `size` as the highest of its windows' maps."""

    maps: list[tuple[Tile, np.ndarray]]
    size: tuple[int, int]

    def __call__(self, width: int, height: int) -> np.ndarray:
        saliency, zoom = np.zeros((height, width), np.float32), np.tile(np.divide((width, height), self.size), 2)
        for window, grid in self.maps:
            x0, y0, x1, y1 = (window * zoom).round().astype(int)
            if (part := saliency[y0:y1, x0:x1]).size:
                resized = Image.fromarray(grid).resize(part.shape[::-1], Image.Resampling.BILINEAR)
                np.maximum(part, np.asarray(resized), out=part)
        return saliency


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-9)
