"""Describing a view by a few regions, and a concept by one vector that can be compared with them by a cosine."""

import hashlib
from collections.abc import Iterable, Iterator
from copy import copy
from typing import cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.config import TilingConfig
from popout.errors import ModelError
from popout.inference.top_down.support import as_crops
from popout.inference.top_down.view_plan import plan_views
from popout.inference.views import PatchScene
from popout.io.manifest import TOP_DOWN_FILE
from popout.model import Model
from popout.modeling.association import EMBEDDING, MEAN
from popout.modeling.top_down import TopDown
from popout.retrieval.options import RegionConfig
from popout.structures.grid_boxes import cell_coverage
from popout.structures.raster import Raster
from popout.structures.scene import Scene
from popout.structures.tiles import Tile


class RegionSpace:
    """The space in which a model's regions and exemplars lie: whitened means of patches, as its heads compare them."""

    def __init__(self, model: Model, config: RegionConfig) -> None:
        if not model.manifest.encoder or not model.manifest.top_down:
            raise ModelError("search needs a model of the fast method that can find; use fast or accurate")
        self.model, self.config, self.width = model, config, model.config.encoder.width
        with torch.random.fork_rng([]):
            association = TopDown(model.config).load_weights(load_file(model.folder / TOP_DOWN_FILE)).association
        digest = hashlib.sha256(repr((model.manifest.encoder.sha256, model.config.encoder, config)).encode())
        digest.update(association.patch_centre.numpy().tobytes() + association.whitening.numpy().tobytes())
        self.name = digest.hexdigest()[:16]  # Models with equal names can share an index.
        self._association = association.to(model.device)

    def tiles(self, raster: Raster) -> list[Tile]:
        """Return the tiles that an image needs beside its whole view."""
        config = self.config
        tiling = TilingConfig(config.small_share, object_cells=config.object_cells, level_ratio=config.level_ratio)
        return [cast(Tile, view.window) for level in plan_views(raster, config.smallest, tiling) for view in level]

    def scenes(self, images: Iterable[Raster], crops: bool = False) -> Iterator[PatchScene]:
        """Encode images that are already decoded, and so can't fail, in batches."""
        return cast(Iterator[PatchScene], self.model.encode_many(images, crops))

    @torch.inference_mode()
    def regions(self, scene: Scene) -> np.ndarray:
        """Return a scene's regions as unit vectors (R, C). A blank scene has none.

        Regions are clusters of patches. Each seed is the patch that is least like the seeds before it, so that a small
        object gets a region of its own, where plain k-means would spend them all on the background.
        """
        assert isinstance(scene, PatchScene)
        if scene.is_blank(scene.whole):
            return np.zeros((0, self.width), np.float16)
        features, config = scene.features(scene.whole), self.config
        patches = self._association.unit_patches(features.patches).flatten(0, 1)
        centred = F.normalize(patches - config.centring_share * patches.mean(0), dim=-1)
        centres = centred[_seeds(centred, features.attention.flatten().float() ** config.attention_power, config)]
        for _ in range(config.rounds):
            cosines, nearest = (centred @ centres.T).max(1)
            weights = F.one_hot(nearest, len(centres)).T * (config.sharpness * (cosines - 1)).exp()
            centres = F.normalize(weights @ centred, dim=-1)
        return self._association.whiten(weights[weights.any(1)] @ patches).half().cpu().numpy()

    @torch.inference_mode()
    def boxes(self, scene: Scene, xyxy: np.ndarray) -> np.ndarray:
        """Return a unit vector (N, C) for each of (N, 4) boxes in pixels, as if each were a region."""
        assert isinstance(scene, PatchScene)
        features = scene.features(scene.whole)
        patches = self._association.unit_patches(features.patches).flatten(0, 1)
        weights = cell_coverage(patches.new_tensor(scene.whole.to_cells(xyxy, features.shape)), *features.shape)
        return self._association.whiten(weights @ patches).cpu().numpy()

    @torch.inference_mode()
    def crops(self, crops: Iterable[Raster]) -> tuple[np.ndarray, np.ndarray]:
        """Describe the object that fills each crop, as a region (N, C) and by the encoder's class token (N, C).

        The first says what kind of thing it is. The second tells one thing of that kind from another.
        """
        scenes = list(self.scenes(crops, crops=True))
        described = self._association.describe(as_crops(scenes), parts=False).float().cpu().numpy()
        return described[:, MEAN], described[:, EMBEDDING]


def cut_out(raster: Raster, windows: Iterable[Tile]) -> Iterator[Raster]:
    """Yield each window of an image as an image of its own."""
    whole = copy(raster)  # A draft of a large JPEG would otherwise keep the full pixels for as long as it lives.
    for window in windows:
        yield Raster(whole.rgb.crop(window), whole.alpha and whole.alpha.crop(window), raster.name)


def _seeds(patches: Tensor, weights: Tensor, config: RegionConfig) -> Tensor:
    """Choose among unit `patches` (N, C) by farthest-point sampling, with distances scaled by `weights` (N,)."""
    seeds = [(patches @ patches.sum(0)).argmax()[None]]
    nearest = torch.full_like(weights, -1)
    while len(seeds) < config.regions:
        nearest = nearest.maximum(patches @ patches[seeds[-1]][0])
        seeds.append(((1 - nearest) * weights).argmax()[None])
    return torch.cat(seeds)
