"""A linear layer in 8-bit integers, on the oneDNN kernels inside torch.

Each token is scaled by its own range. Ranges calibrated on photographs are a little quicker, but in other domains they
clip: on blood smears, the features' error grew thirtyfold. This way, no answer depends on its batch either.
"""

from collections.abc import Callable

import torch
from torch import Tensor

SIGNED, AFTER_GELU = 128, 24  # the code for zero. A GELU goes only a little below it, so most codes can lie above.
GELU_FLOOR = 0.171
ROUNDER = 1.5 * 2**23  # added to a float32, it leaves the nearest whole number in the last byte
USUAL_TOKENS = 593  # oneDNN lays the weights out for this many, and works for any number


class Int8Linear:
    def __init__(self, weight: Tensor, bias: Tensor, zero: int = SIGNED) -> None:
        self._steps = weight.abs().amax(1).clamp(min=1e-12) / 127
        self._packed = torch.ops.onednn.qlinear_prepack(
            (weight / self._steps[:, None]).round_().to(torch.int8), [USUAL_TOKENS, weight.shape[1]]
        )
        self._bias, self._zero, self._no_offsets = bias.clone(), zero, torch.zeros_like(self._steps, dtype=torch.long)
        self._offset = torch.full_like(weight[0], ROUNDER + zero)

    def __call__(self, x: Tensor) -> Tensor:
        """It overwrites `x`."""
        if self._zero == SIGNED:
            step = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12).div_(127)
        else:
            step = x.amax(-1, keepdim=True).div_(255 - self._zero).clamp_(min=GELU_FLOOR / self._zero)
        codes = torch.addcmul(self._offset, x, step.reciprocal(), out=x).view(torch.int32).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, self._zero, self._packed, self._steps, self._no_offsets, None, 1.0, 0, x.dtype, "none", [], ""
        )
        return torch.addcmul(self._bias, product, step, out=product)


def steady_linear(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """A float32 layer to feed these. MKL's sums vary with the thread count, and rounding would magnify that."""
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_TOKENS), bias.clone()
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def is_exact() -> bool:
    """Without VNNI instructions, or if it is told not to use them, oneDNN adds pairs of products in 16 bits."""
    ones = torch.ones(64, 64, device="cpu")
    return bool(Int8Linear(ones, ones[0])(ones.clone()).allclose(65 * ones))
