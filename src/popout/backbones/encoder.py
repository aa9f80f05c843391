"""A frozen encoder, run in the fastest precision that its device has."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from popout.backbones.cuda_graphs import GraphReplay
from popout.backbones.precision import choose_precision
from popout.backbones.preprocessing import cell_colours, resize
from popout.backbones.vit import VisionTransformer
from popout.backbones.weights import locate
from popout.config import EncoderConfig, PretrainedWeights
from popout.structures.features import Features, grid_shape
from popout.structures.raster import BACKDROP, Window

# Patches in one forward pass. On a CPU, larger batches fall out of the cache and get slower.
BATCH_PATCHES = {"cpu": 700, "cuda": 32 * 600}


class Encoder:
    """Turns pixels into `Features`. With `keys`, the patches are the last block's keys instead of its output."""

    def __init__(
        self, weights: PretrainedWeights, config: EncoderConfig, device: torch.device, keys: bool = False
    ) -> None:
        self.weights, self.config, self.device, self.keys = weights, config, device, keys
        self.precision = choose_precision(device)
        network = VisionTransformer(load_file(locate(weights)), config, device, self.precision)
        self._network = GraphReplay(network) if device.type == "cuda" else network
        self.patch_size: int = network.patch_size
        # Once it has freed a block this large, glibc keeps smaller ones rather than fault them in again on each pass.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    def fit(self, image: Image.Image, patches: int | None = None, window: Window | None = None) -> np.ndarray:
        """Resize an image, or a window of it, to about `patches` patches (by default a scene's): (H, W, 3) uint8."""
        x0, y0, x1, y1 = window = window or (0, 0, *image.size)
        rows, columns = grid_shape(x1 - x0, y1 - y0, patches or self.config.scene_patches, self.config.max_aspect)
        return resize(image, window, rows * self.patch_size, columns * self.patch_size)

    def encode_crops(self, crops: Sequence[np.ndarray]) -> list[Features]:
        """Encode each of the crops from `fit` inside a grey border, and return the features without that border."""
        border = self.config.crop_border
        padding, inside = [(border * self.patch_size,) * 2] * 2 + [(0, 0)], slice(border, -border or None)
        encoded = self([np.pad(crop, padding, constant_values=BACKDROP[0]) for crop in crops])
        return [features.part(inside, inside) for features in encoded]

    @torch.no_grad()
    def __call__(self, views: Sequence[np.ndarray]) -> list[Features]:
        """Encode views from `fit`, batching those of one shape."""
        by_shape, encoded = defaultdict(list), {}
        for i, view in enumerate(views):
            by_shape[view.shape[0] // self.patch_size, view.shape[1] // self.patch_size].append(i)
        for (rows, columns), members in by_shape.items():
            step = max(1, BATCH_PATCHES[self.device.type] // (rows * columns))
            for batch in (members[start : start + step] for start in range(0, len(members), step)):
                tokens = self._network(torch.from_numpy(np.stack([views[i] for i in batch])).to(self.device))
                grids = {
                    "patches": tokens.keys if self.keys else tokens.patches,
                    "intermediate": tokens.intermediate,
                    "queries_and_keys": tokens.queries_and_keys,
                    "attention": tokens.attention * rows * columns,
                }
                for j, i in enumerate(batch):
                    encoded[i] = Features(
                        embedding=tokens.embedding[j].half(),
                        colours=cell_colours(views[i], self.patch_size).to(self.device),
                        **{name: grid[j].unflatten(0, (rows, columns)).half() for name, grid in grids.items()},
                    )
        return [encoded[i] for i in range(len(views))]
