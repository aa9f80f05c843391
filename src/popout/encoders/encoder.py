"""A frozen encoder on the best device and precision at hand."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load_file

from popout.encoders.grid import Features, cell_colours
from popout.encoders.vit import VisionTransformer
from popout.encoders.weights import Checkpoint, locate
from popout.errors import InputError

# Patches in one pass. On a CPU, larger batches fall out of the cache and get slower.
BATCH_PATCHES = {"cpu": 700, "cuda": 20_000}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if name == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(name)
    raise InputError(f"there is no device {name!r} here; use auto, cpu, or cuda or cuda:N on a machine with a GPU")


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Reduced precision only where the hardware has instructions for it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.float16
    native = torch.cpu.get_capabilities()
    return torch.bfloat16 if native.get("avx512_bf16") or native.get("amx_bf16") else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """For the heads' larger products. They are too small to gain on a GPU."""
    return torch.autocast("cpu", torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)


class Encoder:
    """Pixels to `Features`. With `keys`, the patches are the last block's keys instead of its output."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, keys: bool = False) -> None:
        self.checkpoint, self.device, self.keys, self.dtype = checkpoint, device, keys, fastest_dtype(device)
        self._network = VisionTransformer(load_file(locate(checkpoint)), device, self.dtype)
        self.patch_size: int = self._network.patch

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
