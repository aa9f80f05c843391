"""Typical objects and backgrounds from training, as a yardstick for similarity.

A cow resembles a horse, but it resembles the remembered cows more. Knowing that lets the head explain look-alikes
away, also for a concept that the memory lacks. The memory holds no names, and training forgets whole classes at
random, so the head learns to rely on it only as far as query and exemplars are familiar.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SLOTS = 256


class Memory(nn.Module):
    vectors: Tensor  # (SLOTS, C), unit or, in unused slots, zero
    groups: Tensor  # (SLOTS,), which slots came from one class
    available: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(SLOTS, channels))
        self.register_buffer("groups", torch.zeros(SLOTS, dtype=torch.int64))
        self.register_buffer("available", torch.ones(SLOTS), persistent=False)

    def forget(self, share: float) -> None:
        """Hide about this share of the classes, until the next call."""
        self.available = (torch.rand(SLOTS, device=self.groups.device) >= share)[self.groups].float()

    def forward(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """What unit `queries` (..., C) call to mind, as unit vectors, and the cosine (...) to the nearest slot."""
        cosines = (queries @ self.vectors.T).float() * self.available
        recalled = ((20 * cosines).softmax(-1) * self.available) @ self.vectors
        return F.normalize(recalled, dim=-1).float(), cosines.amax(-1)
