"""Muon for convolutional networks. torch's own takes only matrices, and works in bfloat16, which many CPUs emulate."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MIN_SIDE = 16  # A weight with fewer inputs or outputs than this is left to AdamW, as biases are.
MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Of the Newton-Schulz iteration (Jordan et al. 2024).


class Muon(torch.optim.AdamW):
    """Updates each large weight, flattened to a matrix, by Muon, and all other parameters by AdamW."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, decay: float) -> None:
        large, small = list[nn.Parameter](), list[nn.Parameter]()
        for one in parameters:
            (large if one.dim() in (2, 4) and min(len(one), one[0].numel()) >= MIN_SIDE else small).append(one)
        groups = [{"params": small, "weight_decay": 0}, {"params": large, "weight_decay": decay}]
        super().__init__(groups, rate, betas=(0.9, 0.98), fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters from their gradients."""
        group, by_shape = self.param_groups.pop(), defaultdict(list)
        super().step()  # It now sees only the small parameters.
        self.param_groups.append(group)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not (state := self.state[weight]):
                state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
            nesterov = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            by_shape[nesterov.shape].append((weight, nesterov))
        for shape, pairs in by_shape.items():
            rate = group["lr"] * 0.2 * max(shape) ** 0.5  # An update is then about as large as AdamW's.
            for (weight, _), update in zip(pairs, orthogonalised(torch.stack([p[1] for p in pairs])), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=rate)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of `matrices` (B, M, N) near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    (a, b, c), x = QUINTIC, matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
