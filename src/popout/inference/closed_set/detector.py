"""Detecting a trained model's own classes: by its trained head, by their exemplars, or by both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from popout.errors import InputError
from popout.inference.batches import attempted
from popout.inference.closed_set.blending import blend
from popout.inference.closed_set.head_search import HeadSearch
from popout.inference.method import Finish
from popout.inference.outlines import Outlined, Outliner, with_masks
from popout.inference.top_down.search import Searcher
from popout.inference.views import PatchScene
from popout.io.classes import read_classes
from popout.io.manifest import CLOSED_SET_FILE
from popout.modeling.closed_set import ClosedSetHead
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.structures.result import Result

EXEMPLAR_THRESHOLD = 0.02  # The exemplars' boxes that score less have no say.


class ClosedSetDetector:
    """The part of a trained model that knows its classes."""

    def __init__(self, folder: Path, searcher: Searcher, outliner: Outliner) -> None:
        self._searcher, self._outliner, self._head = searcher, outliner, None
        self.concepts, self.config = read_classes(folder)
        if self.config.head_share:
            head = ClosedSetHead(searcher.config, len(self.concepts), searcher.region_heads)
            head.load_state_dict(load_file(folder / CLOSED_SET_FILE))
            self._head = HeadSearch(head, self.config, searcher)

    def start_detecting(self, scenes: Sequence[PatchScene], concepts: Sequence[Concept], threshold: float) -> Finish:
        """Start `detect` on each scene. Those of the `concepts` that are not the model's own have only exemplars."""
        own, searching = np.array([concept in self.concepts for concept in concepts]), None
        if self.config.head_share < 1 or not own.all():
            searching = self._searcher.start_detecting(scenes, concepts, EXEMPLAR_THRESHOLD)
        labels = np.array([concepts.index(concept) if concept in concepts else -1 for concept in self.concepts])

        def result(
            scene: PatchScene, trained: Boxes | InputError, searched: Result | InputError | None
        ) -> Result | InputError:
            if isinstance(trained, InputError):
                return trained
            if isinstance(searched, InputError):
                return searched
            trained = replace(trained, labels=labels[trained.labels])[labels[trained.labels] >= 0]
            others = searched.boxes if searched else Boxes.of([], [])
            boxes = blend(trained, others, own, self.config, self._searcher.config.search.nms_iou)
            return self._result(scene, boxes, threshold)

        def finish() -> list[Result | InputError]:
            searched = searching() if searching else [None] * len(scenes)
            return [result(*each) for each in zip(scenes, self._by_head(scenes), searched, strict=True)]

        return finish

    def _by_head(self, scenes: Sequence[PatchScene]) -> list[Boxes | InputError]:
        if not self._head:
            return [Boxes.of([], [])] * len(scenes)
        plans = [(scene, attempted(self._head.plan, scene)) for scene in scenes]
        found = iter(self._head([(scene, views) for scene, views in plans if isinstance(views, list)]))
        return [next(found) if isinstance(views, list) else views for _, views in plans]

    def _result(self, scene: PatchScene, boxes: Boxes, threshold: float) -> Result:
        outlined = Outlined(boxes, cache(lambda count: self._outliner.masks(scene, boxes.xyxy[:count])))
        x0, y0, x1, y1 = boxes.xyxy[0].tolist() if len(boxes) else scene.whole.window
        kept, score = boxes[boxes.scores >= threshold], float(boxes.scores.max(initial=0))
        point = (x0 + x1) / 2, (y0 + y1) / 2
        found = Result(score, point, kept, scene.raster, _empty_map, segment=lambda _: outlined.masks(len(kept)))
        return with_masks(found, outlined, 1, self._searcher.config.search)


def _empty_map(width: int, height: int) -> np.ndarray:
    return np.zeros((height, width), np.float32)
