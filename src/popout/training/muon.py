"""Muon for convolutional networks. torch's own takes only matrices."""

from collections.abc import Iterable

import torch
from torch import nn

MIN_SIDE = 16  # A weight with fewer inputs or outputs than this is left to AdamW, as biases are.


class Muon(torch.optim.Optimizer):
    """Updates each large weight, flattened to a matrix, by Muon, and all other parameters by AdamW."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, decay: float) -> None:
        large, small = list[nn.Parameter](), list[nn.Parameter]()
        for one in parameters:
            (large if one.dim() in (2, 4) and min(len(one), one[0].numel()) >= MIN_SIDE else small).append(one)
        super().__init__([*large, *small], {"lr": rate})
        self._matrices = {one: nn.Parameter(one.data.view(len(one), -1)) for one in large}  # They share its memory.
        self._parts = (
            torch.optim.Muon(self._matrices.values(), rate, decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(small, rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
        )

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters from their gradients."""
        for weight, matrix in self._matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.reshape(matrix.shape)
        for part in self._parts:
            part.param_groups[0]["lr"] = self.param_groups[0]["lr"]
            part.step()
