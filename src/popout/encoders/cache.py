"""An encoder that keeps its answers on disk, so that a stage that runs again encodes only what is new."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from popout.encoders.encoder import Encoder
from popout.encoders.grid import Features, cell_colours
from popout.encoders.weights import Checkpoint
from popout.files import write_whole


class CachedEncoder(Encoder):
    """Keyed on the pixels that the network gets, so no change to reading, resizing or jitter leaves it stale."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, folder: Path, keys: bool = False) -> None:
        super().__init__(checkpoint, device, keys)
        precision = str(self.dtype).removeprefix("torch.")
        self._folder = folder / f"v1-{checkpoint.sha256[:12]}-{precision}-{'keys' if keys else 'output'}"

    def __call__(self, views: Sequence[np.ndarray]) -> list[Features]:
        paths = [self._folder / hashlib.sha256(repr(v.shape).encode() + v.tobytes()).hexdigest() for v in views]
        missing = {path: view for path, view in zip(paths, views, strict=True) if not path.exists()}
        for path, features in zip(missing, super().__call__(list(missing.values())), strict=True):
            write_whole(path, save({name: value for name, value in vars(features).items() if name != "colours"}))
        stored = (
            load(p.read_bytes()) | {"colours": cell_colours(v, self.patch_size)}
            for p, v in zip(paths, views, strict=True)
        )
        return [Features(**{name: value.to(self.device) for name, value in fields.items()}) for fields in stored]
