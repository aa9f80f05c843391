"""The `fast` method: both halves read one pass of a frozen encoder."""

import math
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from popout.backbones.encoder import BATCH_PATCHES, Encoder
from popout.backbones.preprocessing import CROP_PATCHES, SCENE_PATCHES
from popout.inference.bottom_up.discovery import BottomUp
from popout.inference.top_down.search import Searcher
from popout.inference.views import PatchScene, encode_views
from popout.io.manifest import TOP_DOWN_FILE, Manifest
from popout.modeling.top_down import TopDown
from popout.structures.boxes import area, intersection
from popout.structures.concept import Concept
from popout.structures.grid_boxes import cover
from popout.structures.raster import Raster
from popout.structures.scene import Scene

LEAST_CELLS = 2  # in a box that a view shows well


class Fast:
    sampling = "nms"

    def __init__(self, folder: Path, manifest: Manifest, device: torch.device) -> None:
        assert manifest.encoder
        self._encoder = Encoder(manifest.encoder, device)
        if manifest.top_down:
            heads = TopDown()
            heads.load_state_dict(load_file(folder / TOP_DOWN_FILE))
            self.top_down = Searcher(heads.to(device))
        if manifest.bottom_up:
            self.bottom_up = BottomUp.load(folder, device)

    def scene(self, image: Raster | Scene) -> PatchScene:
        """Another model's scene is encoded again rather than misread."""
        if isinstance(image, PatchScene) and image.encoder is self._encoder:
            return image
        return PatchScene(image.raster if isinstance(image, Scene) else image, self._encoder)

    def batch(self, crops: bool) -> int:
        return math.ceil(BATCH_PATCHES[self._encoder.device.type] / (CROP_PATCHES if crops else SCENE_PATCHES))

    def encode(self, scenes: list[PatchScene], crops: bool) -> None:
        encode_views([(scene, scene.as_crop if crops else scene.whole) for scene in scenes])

    def prepare(self, concept: Concept) -> None:
        self.top_down.query(concept, self._encoder)

    def describe(self, scene: PatchScene, xyxy: np.ndarray) -> np.ndarray:
        """The mean patch of each box, in the coarsest view so far encoded that shows it well."""
        described = np.zeros((len(xyxy), scene.features(scene.whole).patches.shape[2]), np.float32)
        waiting = np.arange(len(xyxy))
        for view in scene.views():
            features, (x0, y0, x1, y1) = scene.features(view), view.window
            (rows, columns), boxes = features.shape, xyxy[waiting]
            cells = (boxes - (x0, y0, x0, y0)) * ([columns / (x1 - x0), rows / (y1 - y0)] * 2)
            held = intersection(boxes, np.array([view.window]))[:, 0] >= 0.9 * area(boxes)
            weights = cover(features.patches.new_tensor(cells[held], dtype=torch.float32), rows, columns)
            means = weights @ features.patches.flatten(0, 1).float()
            described[waiting[held]] = (means / weights.sum(1, keepdim=True).clamp(min=1e-9)).cpu().numpy()
            if not len(waiting := waiting[~held | (area(cells) < LEAST_CELLS)]):
                break
        return described
