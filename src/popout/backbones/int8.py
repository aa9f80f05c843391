"""Linear layers in 8-bit integers, on the oneDNN kernels inside torch.

No activation range is calibrated, because ranges taken from photographs clip in other domains, such as microscopy.
No range depends on the batch either, so an image's features are the same in any batch.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

SIGNED, AFTER_GELU = 128, 24  # Zero points. A GELU goes only a little below zero, so most codes can lie above.
GELU_FLOOR = 0.171  # How far below zero a GELU goes.
NORMAL_STEP = 4 / 127  # Quantisation step of a normalised token, whose codes then span four standard deviations.
ROUNDER = 1.5 * 2**23  # Adding this to a float32 leaves the nearest whole number in its last byte.
USUAL_TOKENS = 593  # oneDNN lays the weights out for this many, and works for any number
EPSILON = 1e-6  # The layer norms' epsilon, as timm has it.


class _Int8Weights:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        # Without VNNI, the products of two neighbouring weights are added in 16 bits. These steps keep that sum from
        # overflowing, and are only a third coarser than those of the largest weight alone.
        pairs = weight.unflatten(1, (-1, 2)).sum(2)
        self._steps = weight.abs().amax(1).maximum(pairs.abs().amax(1)).clamp(min=1e-12) / 127
        self._packed = torch.ops.onednn.qlinear_prepack(
            (weight / self._steps[:, None]).round_().to(torch.int8), [USUAL_TOKENS, weight.shape[1]]
        )
        self._bias, self._no_offsets = bias.clone(), torch.zeros_like(self._steps, dtype=torch.long)

    def _product(self, rounded: Tensor, step: float, zero: int, bias: Tensor | None, then: str = "none") -> Tensor:
        codes, weights = rounded.view(torch.int32).to(torch.uint8), (self._packed, self._steps, self._no_offsets)
        return torch.ops.onednn.qlinear_pointwise(
            codes, step, zero, *weights, bias, 1.0, 0, torch.float32, then, [], "none"
        )


class Int8Linear(_Int8Weights):
    """A linear layer that quantises each token by its own range."""

    def __init__(self, weight: Tensor, bias: Tensor, zero: int = SIGNED) -> None:
        super().__init__(weight, bias)
        self._zero, self._offset = zero, torch.full_like(weight[0], ROUNDER + zero)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer to float32 tokens (..., C). This overwrites `x`."""
        if self._zero == SIGNED:
            step = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12).div_(127)
        else:
            step = x.amax(-1, keepdim=True).div_(255 - self._zero).clamp_(min=GELU_FLOOR / self._zero)
        product = self._product(torch.addcmul(self._offset, x, step.reciprocal(), out=x), 1.0, self._zero, None)
        return torch.addcmul(self._bias, product, step, out=product)


class NormedInt8Linear(_Int8Weights):
    """A plain layer norm, a linear layer and perhaps a GELU, for tokens that are spread evenly over their channels.

    Their range is known beforehand, so the norm itself does the rounding, and one kernel does the rest.
    """

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool) -> None:
        super().__init__(weight, bias)
        self._to_codes = torch.full_like(weight[0], 1 / NORMAL_STEP), torch.full_like(weight[0], ROUNDER + SIGNED)
        self._then = "gelu" if gelu else "none"

    def __call__(self, x: Tensor) -> Tensor:
        """Normalise tokens (..., C), and apply the layer to them."""
        rounded = F.layer_norm(x, x.shape[-1:], *self._to_codes, EPSILON).clamp_(ROUNDER, ROUNDER + 255)
        return self._product(rounded, NORMAL_STEP, SIGNED, self._bias, self._then)


def steady_linear(weight: Tensor, bias: Tensor, gelu: bool = False) -> Callable[[Tensor], Tensor]:
    """Build a float32 layer whose sums, unlike MKL's, don't vary with the thread count: rounding would magnify that."""
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_TOKENS), bias.clone()
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "gelu" if gelu else "none", [], "none")


def is_exact() -> bool:
    """Return whether int8 products are exact here, with the largest codes and weights that a layer can have."""
    ones = torch.ones(64, 64, device="cpu")
    weight = ones * ones.new_tensor([1, 0, 0, 1]).tile(16)
    return bool(Int8Linear(weight, ones[0])(ones.clone()).allclose(33 * ones))
