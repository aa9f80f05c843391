"""The kinds of object that training showed, and a gate that says whether a concept is one of them.

A few exemplars describe a class far worse than thousands do. So where the exemplars look like a fair sample of a known
kind, what training learnt of that kind joins the evidence. For any other concept the gate stays shut and the evidence
is exactly zero: the heads can't come to favour the known kinds. No kind has a name.
"""

import torch
from torch import Tensor, nn

KINDS = 100
NEVER = -30.0  # a logit
EVIDENCE = 3  # channels


class BaseClasses(nn.Module):
    means: Tensor  # (KINDS, C), of each kind's unit descriptions; zero in unused slots
    crop_probe: Tensor  # (C + 1, 1 + KINDS): a linear classifier with its bias, background first
    patch_probe: Tensor  # (2 C + 1, 1 + KINDS), the same for a scene's patches
    available: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(KINDS, channels))
        self.register_buffer("crop_probe", torch.zeros(channels + 1, 1 + KINDS))
        self.register_buffer("patch_probe", torch.zeros(2 * channels + 1, 1 + KINDS))
        self.register_buffer("available", torch.ones(KINDS, dtype=torch.bool), persistent=False)
        self.gate = nn.Sequential(nn.Linear(6, 32), nn.GELU(), nn.Linear(32, 1))

    def forget(self, share: float) -> None:
        """Hide about this share of the kinds, until the next call. In training, they stand in for new ones."""
        self.available = torch.rand(KINDS, device=self.means.device) >= share

    def usable(self) -> Tensor:
        """(1 + KINDS,): the first stands for "none of them"."""
        return nn.functional.pad(self.available & self.means.any(1), (1, 0), value=True)

    def recognise(self, exemplars: Tensor) -> Tensor:
        """From unit `exemplars` (M, K, C), the logits that each concept is new, or each known kind: (M, 1 + KINDS)."""
        count, tightness = exemplars.shape[1], (self.means**2).sum(1)
        products = (exemplars @ self.means.T).float()
        kinship = (exemplars.sum(1).square().sum(1, keepdim=True) - count) / max(count * (count - 1), 1)
        # An unbiased estimate of the squared distance between the two means. It is near 0 only for a fair sample:
        # one breed of dog is as far from dogs as another animal is.
        distance = (kinship if count > 1 else tightness) - 2 * products.mean(1) + tightness
        length = tightness.sqrt().clamp(min=1e-3)
        clues = [products.mean(1) / length, products.amin(1) / length, products.amax(1) / length, distance, tightness]
        logits = 4 * self.gate(4 * torch.stack(torch.broadcast_tensors(*clues, 0 * distance + 1 / count), -1) - 2)
        return nn.functional.pad(logits[..., 0].float(), (1, 0)).masked_fill(~self.usable(), NEVER)

    def classify(self, probe: Tensor, vectors: Tensor) -> Tensor:
        """The chance that each of the `vectors` (N, C) is of each kind: (N, KINDS)."""
        logits = (vectors @ probe[:-1]).float() + probe[-1]
        return logits.masked_fill(~self.usable(), NEVER).softmax(-1)[:, 1:]


def with_odds(chances: Tensor) -> Tensor:
    return torch.stack([chances, chances.logit(1e-4) / 8 + 0.5])


def kind_evidence(shares: Tensor, chances: Tensor) -> Tensor:
    """How far M concepts are each kind (M, KINDS), against `classify`'s answer `with_odds`: (M, N, EVIDENCE)."""
    chance, odds = (shares @ chances.flatten(0, 1).T).float().chunk(2, 1)
    return torch.stack([chance, odds, shares.sum(1, keepdim=True).expand_as(odds)], -1)
