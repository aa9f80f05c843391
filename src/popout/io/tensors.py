"""Writing tensors to safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from popout.structures.saving import write_atomically


def save_tensors(tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file. Unlike the library's own writer, this reports a full disk as an OSError."""
    write_atomically(path, save({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata))
