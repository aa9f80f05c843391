"""An encoder that keeps its answers on disk, so that a stage that runs again encodes only what is new."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from popout.backbones.encoder import Encoder
from popout.backbones.preprocessing import cell_colours
from popout.config import PretrainedWeights
from popout.structures.features import Features
from popout.structures.saving import write_atomically


class CachedEncoder(Encoder):
    """Keyed on the pixels that the network gets, so no change to reading, resizing or jitter leaves it stale.

    Unless it `grows`, it only reads what others have kept.
    """

    def __init__(self, checkpoint: PretrainedWeights, device: torch.device, folder: Path, grows: bool = True) -> None:
        super().__init__(checkpoint, device)
        self._folder, self._grows = folder / f"v2-{checkpoint.sha256[:12]}-{self.precision}-output", grows

    def __call__(self, views: Sequence[np.ndarray]) -> list[Features]:
        paths = [self._folder / hashlib.sha256(repr(v.shape).encode() + v.tobytes()).hexdigest() for v in views]
        missing = {path: view for path, view in zip(paths, views, strict=True) if not path.exists()}
        fresh = dict(zip(missing, super().__call__(list(missing.values())), strict=True))
        for path, features in fresh.items() if self._grows else ():
            write_atomically(path, save({name: value for name, value in vars(features).items() if name != "colours"}))
        return [fresh.get(path) or self._stored(path, view) for path, view in zip(paths, views, strict=True)]

    def _stored(self, path: Path, view: np.ndarray) -> Features:
        fields = load(path.read_bytes()) | {"colours": cell_colours(view, self.patch_size)}
        return Features(**{name: value.to(self.device) for name, value in fields.items()})
