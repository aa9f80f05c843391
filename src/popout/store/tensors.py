"""Keeping dataclasses of tensors in the store."""

import torch
from safetensors.torch import load, save

from popout.errors import ModelError
from popout.store.cache import Store


class TensorStore[T]:
    """A `Store` whose entries are instances of `kind`, a dataclass of tensors. They are read onto `device`."""

    def __init__(self, store: Store, kind: type[T], device: torch.device) -> None:
        self.store, self._kind, self.device = store, kind, device

    def get(self, key: str) -> T | None:
        """Return an entry, or None if it is missing or damaged."""
        content = self.store.read(key)
        return self._kind(**{k: v.to(self.device) for k, v in load(content).items()}) if content else None

    def __getitem__(self, key: str) -> T:
        if (entry := self.get(key)) is None:
            raise ModelError(f"{self.store.path(key)} is missing or damaged; run the step that writes it again")
        return entry

    def __setitem__(self, key: str, entry: T) -> None:
        self.store.write(key, save({name: tensor.cpu().contiguous() for name, tensor in vars(entry).items()}))
