"""The `fast` method, whose two halves share one pass of a frozen encoder. `Method` describes its interface."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from popout.backbones.cuda_graphs import full_batch
from popout.backbones.encoder import BATCH_PATCHES, Encoder
from popout.config import ModelConfig
from popout.inference.bottom_up.discovery import Discoverer
from popout.inference.closed_set.detector import ClosedSetDetector
from popout.inference.outlines import HeadOutliner, Outliner
from popout.inference.snapping import SegmenterOutliner
from popout.inference.top_down.search import Searcher
from popout.inference.views import PatchScene, View, encode_views
from popout.io.manifest import BUNDLED, CLASSES_FILE, REGIONS_FILE, TOP_DOWN_FILE, Manifest
from popout.modeling.region_heads import RegionHeads
from popout.modeling.top_down import TopDown
from popout.structures.boxes import area
from popout.structures.grid_boxes import cell_coverage
from popout.structures.masks import Masks
from popout.structures.raster import Raster
from popout.structures.scene import Scene

GPU_PASSES = 4  # Passes of the encoder in one batch. Images come in several shapes, and each pass takes one.


class Fast:
    """A loaded model of the `fast` method."""

    how_to_get_top_down = "it was built without labels; use the bundled model"

    def __init__(self, folder: Path, manifest: Manifest, config: ModelConfig, device: torch.device) -> None:
        assert manifest.encoder
        self._config, self._encoder = config, Encoder(manifest.encoder, config.encoder, device)
        regions = RegionHeads(config).to(device)
        regions.load_state_dict(load_file((folder if REGIONS_FILE in manifest.files else BUNDLED) / REGIONS_FILE))
        outliner: Outliner = HeadOutliner(regions.mask_head)
        if config.segmenter.enabled:
            outliner = SegmenterOutliner(regions.snapper, config, device)
        self._outliner, self.bottom_up, self.top_down, self.closed_set = outliner, None, None, None
        if manifest.bottom_up:
            self.bottom_up = Discoverer.load(folder, config, device, outliner)
        if manifest.top_down:
            heads = TopDown(config).load_weights(load_file(folder / TOP_DOWN_FILE))
            self.top_down = Searcher(heads.to(device), regions, outliner, self._encoder, config)
            if CLASSES_FILE in manifest.files:
                self.closed_set = ClosedSetDetector(folder, self.top_down, outliner)

    def scene(self, image: Raster | Scene) -> PatchScene:
        """Return a scene for the image. Another model's scene is encoded again rather than misread."""
        if isinstance(image, PatchScene) and image.encoder is self._encoder:
            return image
        return PatchScene(image.raster if isinstance(image, Scene) else image, self._encoder)

    def batch_size(self, crops: bool) -> int:
        """Return how many scenes, or crops, are best worked on together."""
        patches = self._config.encoder.crop_patches if crops else self._config.encoder.scene_patches
        device = self._encoder.device.type
        return full_batch(BATCH_PATCHES[device] // patches) * (GPU_PASSES if device == "cuda" else 1)

    def encode(self, scenes: list[PatchScene], crops: bool) -> None:
        """Encode each scene's whole view or, with `crops`, its view as a crop."""
        encode_views([(scene, scene.as_crop if crops else scene.whole) for scene in scenes])

    def describe(self, scene: PatchScene, xyxy: np.ndarray) -> np.ndarray:
        """Return each box's mean patch (N, C), in a view that depends on that box alone."""
        described, by_view = np.zeros((len(xyxy), self._config.encoder.width), np.float32), defaultdict(list)
        for number, box in enumerate(xyxy):
            by_view[self._view_showing(scene, box)].append(number)
        for view, numbers in by_view.items():
            patches = scene.features(view).patches.float()
            weights = cell_coverage(patches.new_tensor(view.to_cells(xyxy[numbers], patches.shape)), *patches.shape[:2])
            means = weights @ patches.flatten(0, 1) / weights.sum(1, keepdim=True).clamp(min=1e-9)
            described[numbers] = means.cpu().numpy()
        return described

    def segment(self, scene: PatchScene, xyxy: np.ndarray) -> Masks:
        """Return the mask of the object in each of (N, 4) boxes."""
        return self._outliner.masks(scene, xyxy)

    def _view_showing(self, scene: PatchScene, box: np.ndarray) -> View:
        """Return the whole view or, for a tiny box, the coarsest tile of a fixed pyramid that shows it well."""
        search, size, tiles = self._config.search, np.array([scene.width, scene.height]), 1
        cell_area = size.prod() / self._config.encoder.scene_patches
        finest = self._config.tiling.min_cell_pixels**2 * search.describe_zoom**2
        while area(box) < search.describe_min_cells * cell_area and cell_area >= finest:
            tiles, cell_area = tiles * search.describe_zoom, cell_area / search.describe_zoom**2
        tile = ((box[:2] + box[2:]) / 2 * tiles // size).clip(0, tiles - 1)
        return View(tuple((np.r_[tile, tile + 1] * np.tile(size, 2) // tiles).tolist()))
