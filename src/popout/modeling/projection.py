"""The space in which discovery compares patches. A model keeps it when it is adapted to another corpus."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DIMENSIONS = 128


class Projection(nn.Module):
    centre: Tensor  # (C,), the mean patch
    basis: Tensor  # (C, DIMENSIONS), the patches' principal directions

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("basis", torch.eye(channels, DIMENSIONS))

    def fit(self, patches: Tensor) -> None:
        self.centre.copy_(patches.float().mean(0))
        unit = self.unit(patches)
        self.basis.copy_(torch.linalg.eigh(unit.T @ unit).eigenvectors[:, -DIMENSIONS:])

    def unit(self, patches: Tensor) -> Tensor:
        """A grid (rows, columns, C), or a list, to unit vectors (N, C)."""
        return F.normalize(patches.float() - self.centre, dim=-1).flatten(0, -2)

    def project(self, unit: Tensor) -> Tensor:
        return F.normalize(unit @ self.basis, dim=-1)


def quantise(vectors: Tensor) -> Tensor:
    """Directions as int8."""
    return (vectors / vectors.abs().amax(-1, keepdim=True).clamp(min=1e-9) * 127).round().to(torch.int8)


def directions(quantised: Tensor) -> Tensor:
    return F.normalize(quantised.float(), dim=-1)
