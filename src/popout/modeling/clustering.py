"""Summarising an image's patches in a few vectors: an exemplar's parts, or a corpus image's prototypes."""

import torch
from torch import Tensor
from torch.nn import functional as F


def cluster(patches: Tensor, weights: Tensor, count: int, rounds: int = 3) -> Tensor:
    """Return unit centres (B, count, C) of unit `patches` (B, N, C) with `weights` (B, N), by spherical k-means.

    Seeds lie at equal steps of cumulative weight, so the result is repeatable and favours heavy patches.
    """
    steps = (torch.arange(count, device=patches.device) + 0.5) / count * weights.sum(1, keepdim=True)
    seeds = torch.searchsorted(weights.cumsum(1), steps).clamp(max=patches.shape[1] - 1)
    centres = patches.take_along_dim(seeds[..., None], 1)
    for _ in range(rounds):
        shares = (30 * patches @ centres.mT).softmax(-1) * weights[..., None]
        centres = F.normalize(shares.mT @ patches, dim=-1, eps=1e-30)
    return centres
