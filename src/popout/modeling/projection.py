"""The space in which discovery compares patches. A model keeps it when it is adapted to another corpus."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PatchSpace(nn.Module):
    """Centres patches of C `channels`, and projects them onto D principal `components`."""

    centre: Tensor  # (C,), the mean patch.
    basis: Tensor  # (C, D), the patches' principal directions.

    def __init__(self, channels: int, components: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("basis", torch.eye(channels, components))

    def fit(self, patches: Tensor) -> None:
        """Set the centre and the basis from a sample of patches (N, C)."""
        self.centre.copy_(patches.float().mean(0))
        unit = self.unit(patches)
        self.basis.copy_(torch.linalg.eigh(unit.T @ unit).eigenvectors[:, -self.basis.shape[1] :])

    def unit(self, patches: Tensor) -> Tensor:
        """Centre and normalise a grid (rows, columns, C) or a list of patches, giving (N, C)."""
        return F.normalize(patches.float() - self.centre, dim=-1).flatten(0, -2)

    def project(self, unit: Tensor) -> Tensor:
        """Project unit patches (..., C) to unit vectors (..., D)."""
        return F.normalize(unit @ self.basis, dim=-1)


def quantise(vectors: Tensor) -> Tensor:
    """Store the directions of vectors (..., D) as int8."""
    return (vectors / vectors.abs().amax(-1, keepdim=True).clamp(min=1e-9) * 127).round().to(torch.int8)


def dequantise(quantised: Tensor) -> Tensor:
    """Turn the output of `quantise` back into unit vectors."""
    return F.normalize(quantised.float(), dim=-1)
