"""A frozen encoder, run in the fastest precision that its device has."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from popout.backbones.cuda_graphs import GraphReplay, full_batch
from popout.backbones.memory import keep_freed_memory
from popout.backbones.precision import choose_precision
from popout.backbones.preprocessing import cell_colours, resize
from popout.backbones.vit import VisionTransformer
from popout.backbones.weights import locate
from popout.config import EncoderConfig, PretrainedWeights
from popout.structures.features import Features, grid_shape
from popout.structures.raster import BACKDROP, Window
from popout.structures.tensors import upload

# Patches in one forward pass. On a CPU, larger batches fall out of the cache and get slower.
BATCH_PATCHES = {"cpu": 700, "cuda": 32 * 640}


class Encoder:
    """Turns pixels into `Features`. With `keys`, the patches are the last block's keys instead of its output."""

    def __init__(
        self, weights: PretrainedWeights, config: EncoderConfig, device: torch.device, keys: bool = False
    ) -> None:
        self.weights, self.config, self.device, self.keys = weights, config, device, keys
        self.precision = choose_precision(device)
        network = VisionTransformer(load_file(locate(weights)), config, device, self.precision)
        self.patch_size: int = network.patch_size
        encode = partial(_encode, network, keys)
        self._network = GraphReplay(encode, device) if device.type == "cuda" else encode
        keep_freed_memory()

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
        by_shape, encoded = defaultdict(list), dict[int, Features]()
        for i, view in enumerate(views):
            by_shape[view.shape[0] // self.patch_size, view.shape[1] // self.patch_size].append(i)
        for (rows, columns), members in by_shape.items():
            step = full_batch(BATCH_PATCHES[self.device.type] // (rows * columns))
            for batch in (members[start : start + step] for start in range(0, len(members), step)):
                features = self._network(upload([views[i] for i in batch], self.device))
                encoded.update(zip(batch, features.unbind(), strict=True))
        return [encoded[i] for i in range(len(views))]


def _encode(network: VisionTransformer, keys: bool, pixels: Tensor) -> Features:
    """Return the features of a batch of (B, H, W, 3) uint8 pixels."""
    tokens, colours = network(pixels), cell_colours(pixels, network.patch_size)
    attention = tokens.attention * tokens.attention.shape[1]
    grids = tokens.keys if keys else tokens.patches, tokens.intermediate, tokens.queries_and_keys, attention
    halves = [tokens.embedding.half(), *(grid.unflatten(1, colours.shape[1:3]).half() for grid in grids), colours]
    return Features(*halves)
