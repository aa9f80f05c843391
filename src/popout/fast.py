"""The `fast` method: both halves read one pass of a frozen encoder."""

import math
from pathlib import Path

import torch
from safetensors.torch import load_file

from popout.bottom_up.discovery import BottomUp
from popout.concept import Concept
from popout.encoders.encoder import BATCH_PATCHES, Encoder
from popout.encoders.grid import CROP_PATCHES, SCENE_PATCHES
from popout.images import Raster
from popout.manifest import TOP_DOWN_FILE, Manifest
from popout.scene import Scene
from popout.top_down.heads import TopDown
from popout.top_down.search import Searcher
from popout.views import PatchScene, encode_views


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
