"""Fitting a linear classifier of the base classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.modeling.base_classes import MASKED_LOGIT
from popout.training.loop import optimise

STEPS, BATCH, RATE = 600, 1024, 0.2


def fit_probe(vectors: Tensor, targets: Tensor, decay: float) -> Tensor:
    """Fit a softmax classifier to `vectors` (N, C) and soft `targets` (N, K), with this weight `decay`.

    Returns weights (C + 1, K) whose last row is the bias. A class with no example is never predicted.
    """
    used = targets.any(0)
    probe, targets = nn.Linear(vectors.shape[1], int(used.sum()), device=vectors.device), targets[:, used]

    def losses() -> dict[str, Tensor]:
        batch = torch.randint(len(vectors), (BATCH,))
        return {"class": F.cross_entropy(probe(vectors[batch].float()), targets[batch].float())}

    optimise("linear probe", probe.parameters(), losses, STEPS, RATE, decay)
    weights = torch.zeros(vectors.shape[1] + 1, len(used), device=vectors.device)
    weights[-1] = MASKED_LOGIT
    weights[:, used] = torch.cat([probe.weight.T, probe.bias[None]]).detach()
    return weights
