"""Fitting a linear classifier of the known kinds."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.modeling.base_classes import MASKED_LOGIT
from popout.training.loop import optimise

STEPS, BATCH, RATE = 600, 1024, 0.2


def fit_probe(vectors: Tensor, targets: Tensor, decay: float) -> Tensor:
    """From (N, C) and each one's share of each class (N, K), to weights with the bias as their last row: (C + 1, K)."""
    used = targets.any(0)
    probe, targets = nn.Linear(vectors.shape[1], int(used.sum()), device=vectors.device), targets[:, used]

    def losses() -> dict[str, Tensor]:
        batch = torch.randint(len(vectors), (BATCH,))
        return {"class": F.cross_entropy(probe(vectors[batch].float()), targets[batch].float())}

    optimise("kinds", probe.parameters(), losses, STEPS, RATE, decay)
    weights = torch.zeros(vectors.shape[1] + 1, len(used), device=vectors.device)
    weights[-1] = MASKED_LOGIT
    weights[:, used] = torch.cat([probe.weight.T, probe.bias[None]]).detach()
    return weights
