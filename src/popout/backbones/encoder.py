"""A frozen encoder on the best device and precision at hand."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load_file

from popout.backbones.cuda_graphs import Replayed
from popout.backbones.precision import choose_precision
from popout.backbones.preprocessing import cell_colours
from popout.backbones.vit import VisionTransformer
from popout.backbones.weights import locate
from popout.config import PretrainedWeights
from popout.structures.features import Features

# Patches in one pass. On a CPU, larger batches fall out of the cache and get slower.
BATCH_PATCHES = {"cpu": 700, "cuda": 32 * 600}


class Encoder:
    """Pixels to `Features`. With `keys`, the patches are the last block's keys instead of its output."""

    def __init__(self, checkpoint: PretrainedWeights, device: torch.device, keys: bool = False) -> None:
        self.checkpoint, self.device, self.keys, self.precision = checkpoint, device, keys, choose_precision(device)
        network = VisionTransformer(load_file(locate(checkpoint)), device, self.precision)
        self._network = Replayed(network) if device.type == "cuda" else network
        self.patch_size: int = network.patch
        # Once it has freed a block this large, glibc keeps smaller ones rather than fault them in again on each pass.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    @torch.no_grad()
    def __call__(self, views: Sequence[np.ndarray]) -> list[Features]:
        """Encode views made by `grid.fit`, those of one shape together."""
        by_shape, encoded = defaultdict(list), {}
        for i, view in enumerate(views):
            by_shape[view.shape[0] // self.patch_size, view.shape[1] // self.patch_size].append(i)
        for (rows, columns), members in by_shape.items():
            step = max(1, BATCH_PATCHES[self.device.type] // (rows * columns))
            for batch in (members[start : start + step] for start in range(0, len(members), step)):
                pixels = torch.from_numpy(np.stack([views[i] for i in batch])).to(self.device)
                tokens = self._network(pixels)
                grids = {
                    "patches": tokens.keys if self.keys else tokens.patches,
                    "middle": tokens.middle,
                    "binders": tokens.binders,
                    "attention": tokens.attention * rows * columns,
                }
                for j, i in enumerate(batch):
                    encoded[i] = Features(
                        embedding=tokens.embedding[j].half(),
                        colours=cell_colours(views[i], self.patch_size).to(self.device),
                        **{name: grid[j].unflatten(0, (rows, columns)).half() for name, grid in grids.items()},
                    )
        return [encoded[i] for i in range(len(views))]
