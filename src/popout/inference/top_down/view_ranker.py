"""Sending views through the encoder and the heads in batches, and bringing their detections to the host at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from popout.backbones.cuda_graphs import GraphReplay, full_batch
from popout.config import ModelConfig
from popout.inference.top_down.detections import DetectorMaps, ViewDetections
from popout.inference.top_down.sought import Sought
from popout.inference.top_down.view_search import Ranked, Views, ViewSearch
from popout.inference.views import SceneView, View, prepare_views
from popout.modeling.region_heads import RegionHeads
from popout.modeling.top_down import TopDown
from popout.structures.boxes import Boxes
from popout.structures.tensors import Download

GPU_VIEWS = 32  # Views in one batch on a GPU. A CPU is fastest with one,
GPU_COMPARISONS = 1024  # and a GPU's memory grows with this product of views and exemplars.


class ViewRanker:
    """Runs the heads of a search."""

    def __init__(self, heads: TopDown, region_heads: RegionHeads, config: ModelConfig, device: torch.device) -> None:
        self._search, self._region_heads = partial(ViewSearch, heads=heads, config=config), region_heads
        self._device = device
        if device.type == "cuda":
            self._replay = GraphReplay(partial(_rank, self._search, region_heads), device)

    def start(self, views: Sequence[SceneView], sought: Sought) -> Callable[[], list[list[ViewDetections]]]:
        """Start searching views of any images. The function that this returns waits for the device, once.

        It gives each view's detections for each competition.
        """
        prepare_views(views)
        by_shape, step = defaultdict(list), self._step(sought)
        for number, (scene, view) in enumerate(views):
            if not scene.is_blank(view):
                by_shape[scene.shape(view)].append(number)
        batches = [same[start : start + step] for same in by_shape.values() for start in range(0, len(same), step)]
        download = Download([self._rank([views[i] for i in batch], sought) for batch in batches], self._device)

        def finish() -> list[list[ViewDetections]]:
            found = {}
            for batch, ranked in zip(batches, download.wait(), strict=True):
                for row, number in enumerate(batch):
                    scene, view = views[number]
                    found[number] = [_detections(view, scene.shape(view), each, row) for each in ranked]
            return [
                found.get(number)
                or [ViewDetections.blank(view, scene.shape(view), each.places.shape[1]) for each in sought.competitions]
                for number, (scene, view) in enumerate(views)
            ]

        return finish

    def _step(self, sought: Sought) -> int:
        exemplars = max(len(competition.exemplars.concepts) for competition in sought.competitions)
        return full_batch(min(GPU_VIEWS, GPU_COMPARISONS // exemplars)) if self._device.type == "cuda" else 1

    def _rank(self, views: list[SceneView], sought: Sought) -> list[Ranked]:
        if self._device.type == "cuda":
            return self._replay(Views.of(views), sought)
        ((scene, view),) = views

        def prepare() -> ViewSearch:
            return self._search(Views.of(views))

        # What all concepts share takes ten times the memory of the features, which is too much to keep for every tile.
        return (scene.derived(self, prepare) if view == scene.whole else prepare()).rank(sought, self._region_heads)


def _rank(search: Callable[[Views], ViewSearch], heads: RegionHeads, views: Views, sought: Sought) -> list[Ranked]:
    return search(views).rank(sought, heads)


def _detections(view: View, shape: tuple[int, int], ranked: Ranked, row: int) -> ViewDetections:
    """Return one `row` of a batch that has come to the host."""
    valid, xyxy, scores, labels, cut, score, peak, presence, cells, *dense = (np.asarray(a[row]) for a in ranked)
    boxes = Boxes(view.to_pixels(xyxy[valid], shape), scores[valid], labels[valid])
    maps = DetectorMaps(view, presence, cells.reshape(-1, *shape), *dense)
    return ViewDetections(boxes, cut[valid], float(score), view.centre_of(int(peak), shape), maps)
