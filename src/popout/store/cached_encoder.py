"""An encoder that keeps its features on disk, so that a stage that runs again encodes only what is new."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from popout.backbones.encoder import Encoder
from popout.config import EncoderConfig, PretrainedWeights
from popout.store.cache import Store
from popout.store.tensors import TensorStore
from popout.structures.features import Features


class CachedEncoder(Encoder):
    """Caches by the very pixels that the network gets, so no change to reading, resizing or jitter leaves it stale.

    If it is `read_only`, it uses what others have cached below `root`, and adds nothing.
    """

    def __init__(
        self,
        weights: PretrainedWeights,
        config: EncoderConfig,
        device: torch.device,
        root: Path,
        read_only: bool = False,
    ) -> None:
        super().__init__(weights, config, device)
        store = Store.for_computation(root, weights.sha256, str(self.precision), config, ["backbones"])
        self._cache, self._read_only = TensorStore(store, Features, device), read_only

    def __call__(self, views: Sequence[np.ndarray]) -> list[Features]:
        """Return the features of views from `fit`, encoding only those that are missing or damaged in the cache."""
        keys = [hashlib.sha256(repr(view.shape).encode() + view.tobytes()).hexdigest() for view in views]
        cached = {key: self._cache.get(key) for key in keys}
        missing = {key: view for key, view in zip(keys, views, strict=True) if not cached[key]}
        fresh = dict(zip(missing, super().__call__(list(missing.values())), strict=True))
        for key, features in () if self._read_only else fresh.items():
            self._cache[key] = features
        return [cached[key] or fresh[key] for key in keys]
