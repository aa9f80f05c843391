"""Running a trained head on scenes: planning their views, and merging the views' boxes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from popout.backbones.cuda_graphs import GraphReplay
from popout.backbones.precision import mixed_precision
from popout.config import ClosedSetConfig, ModelConfig, TilingConfig
from popout.inference.top_down.detections import ViewDetections, merge_views
from popout.inference.top_down.search import KEPT_TILES, TILE_BATCH, Searcher
from popout.inference.top_down.view_plan import plan_views
from popout.inference.top_down.view_search import Views, ViewSearch
from popout.inference.views import PatchScene, SceneView, View, prepare_views
from popout.io.progress import track, watched
from popout.modeling.closed_set import ClosedSetHead, Detections, cell_features
from popout.structures.boxes import Boxes, side
from popout.structures.tensors import Download


def head_tiling(config: ClosedSetConfig, model: ModelConfig) -> TilingConfig:
    """Return the tiling with which `plan_levels` gives the head's tiles, given the side of a cell in pixels."""
    return replace(
        model.tiling,
        object_cells=1,
        small_share=model.encoder.scene_patches**-0.5 / config.min_zoom,
        min_cell_pixels=config.min_cell_pixels,
        level_ratio=config.level_ratio,
        overlap_cells=config.overlap_cells,
    )


def head_inputs(views: Views, searcher: Searcher) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cells, the view maps and the pixels that `ClosedSetHead` reads of a batch of views."""
    return cell_features(views.features), ViewSearch(views, searcher.heads, searcher.config).maps, views.pixels


class HeadSearch:
    """Finds a model's own classes with its trained head."""

    def __init__(self, head: ClosedSetHead, config: ClosedSetConfig, searcher: Searcher) -> None:
        self._head, self._config, self._searcher, self._device = head, config, searcher, head.mean.device
        self._replay = GraphReplay(self._detect, self._device) if self._device.type == "cuda" else None

    def plan(self, scene: PatchScene) -> list[View]:
        """Return the views of a scene that the head reads. Raises `TooLargeError` if they are too many.

        Objects are taken to keep their share of the image. In an image that is larger than any in training, small ones
        may keep their size in pixels instead, as between a crop and its original, so the plan allows for both.
        """
        config, tiling = self._config, head_tiling(self._config, self._searcher.config)
        sides = [side(scene.whole.window)]
        if config.cell_share < tiling.small_share and sides[0] > config.min_zoom * config.max_image_side:
            sides.append(config.max_image_side)
        levels = (level for one in sides for level in plan_views(scene.raster, config.cell_share * one, tiling))
        return list(dict.fromkeys([scene.whole, *(tile for level in levels for tile in level)]))

    @torch.inference_mode()
    def __call__(self, plans: Sequence[tuple[PatchScene, list[View]]]) -> list[Boxes]:
        """Return the boxes of each scene, best first, given its views from `plan`."""
        found: dict[PatchScene, list[ViewDetections]] = {scene: [] for scene, _ in plans}
        large = {scene for scene, views in plans if len(views) > KEPT_TILES}
        for batch in self._batches(plans):
            outputs = Download((self._replay or self._detect)(Views.of(batch)), self._device).wait()
            for (scene, view), *row in zip(batch, *outputs, strict=True):
                found[scene].append(self._view_detections(scene, view, *row))
                if scene in large and view != scene.whole:
                    scene.forget(view)
        nothing, config = Boxes.of([], []), self._searcher.config.search
        return [merge_views(found[scene], config) if found[scene] else nothing for scene, _ in plans]

    def _batches(self, plans: Sequence[tuple[PatchScene, list[View]]]) -> Iterator[list[SceneView]]:
        """Yield the views that aren't blank, in batches of one shape."""
        views, waiting = [(scene, view) for scene, planned in plans for view in planned], defaultdict(list)
        for scene, view in track(views, "Tiles") if len(plans) == 1 else watched(views):
            waiting[shape := scene.shape(view)].append((scene, view))
            if len(waiting[shape]) == TILE_BATCH[self._device.type]:
                yield from _unless_blank(waiting.pop(shape))
        for batch in waiting.values():
            yield from _unless_blank(batch)

    def _detect(self, views: Views) -> Detections:
        inputs = head_inputs(views, self._searcher)
        with mixed_precision(self._device):
            return self._head.detect(*inputs, self._config.iou_share)

    def _view_detections(
        self, scene: PatchScene, view: View, valid: np.ndarray, xyxy: np.ndarray, scores: np.ndarray, labels: np.ndarray
    ) -> ViewDetections:
        shape, config = scene.shape(view), self._config
        gaps = np.c_[xyxy[:, :2], shape[::-1] - xyxy[:, 2:]]
        cut_edges = (gaps < config.seam_cells) & np.not_equal(view.window, scene.whole.window)
        # A sliver along a seam lies within the overlap, so the next tile shows all that this one does.
        narrow = xyxy[:, 2:] - xyxy[:, :2] < config.overlap_cells - 1
        sliver = (cut_edges & np.tile(narrow, 2)).any(1)
        cut, kept = cut_edges.any(1), valid & ~sliver
        boxes = Boxes(view.to_pixels(xyxy, shape), np.where(cut, config.cut_weight * scores, scores), labels)
        return ViewDetections(boxes[kept], cut[kept], 0, (0, 0))


def _unless_blank(batch: list[SceneView]) -> Iterator[list[SceneView]]:
    prepare_views(batch)
    for scene, view in batch:
        if scene.is_blank(view):
            scene.forget(view)
    if shown := [(scene, view) for scene, view in batch if not scene.is_blank(view)]:
        yield shown
