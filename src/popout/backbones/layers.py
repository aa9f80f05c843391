"""The transformer's layers in each arithmetic, made from a checkpoint's (weight, bias) pairs.

A layer that reads the residual stream begins with a layer norm. The output of one that writes is added to the stream.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.int8 import AFTER_GELU, EPSILON, SIGNED, Int8Linear, NormedInt8Linear, steady_linear

Pair = tuple[Tensor, Tensor]
Layer = Callable[[Tensor], Tensor]


class FloatLayers:
    """Builds plain floating-point layers."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype

    def constant(self, tokens: Tensor) -> Tensor:
        """Convert constant tokens (..., C), such as position embeddings, for the residual stream."""
        return tokens.to(self._device, self._dtype, copy=True)

    def read(self, norm: Pair, linear: Pair, gelu: bool = False) -> Layer:
        """Build a layer norm, then a linear layer and perhaps a GELU."""
        first, second = self.finish(norm), self.write(linear)
        return lambda x: torch.ops.aten.gelu_(second(first(x))) if gelu else second(first(x))

    def write(self, linear: Pair, after_gelu: bool = False) -> Layer:
        """Build a linear layer whose output joins the residual stream."""
        return partial(F.linear, weight=self.constant(linear[0]), bias=self.constant(linear[1]))

    def finish(self, norm: Pair) -> Layer:
        """Build the final layer norm, which turns the residual stream into features."""
        weight, bias = map(self.constant, norm)
        return partial(F.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=EPSILON)


class RotatedLayers:
    """Builds layers, in int8 or float32, whose residual stream is `rotated`. The weights do that, so it is free."""

    def __init__(self, int8: bool) -> None:
        self._int8 = int8

    def constant(self, tokens: Tensor) -> Tensor:
        """Rotate constant tokens (..., C) for the residual stream."""
        return rotated(tokens)

    def read(self, norm: Pair, linear: Pair, gelu: bool = False) -> Layer:
        """Build a layer norm, then a linear layer that undoes the rotation, and perhaps a GELU."""
        weight, bias = rotated(linear[0] * norm[0]), linear[1] + (linear[0] * norm[1]).sum(1)
        if self._int8:
            return NormedInt8Linear(weight, bias, gelu)
        layer = steady_linear(weight, bias, gelu)
        return lambda x: layer(F.layer_norm(x, x.shape[-1:], eps=EPSILON))

    def write(self, linear: Pair, after_gelu: bool = False) -> Layer:
        """Build a linear layer with a rotated output. `after_gelu` says that its input is hardly ever negative."""
        weight, bias = rotated(linear[0].T).T.contiguous(), rotated(linear[1])
        if self._int8:
            return Int8Linear(weight, bias, AFTER_GELU if after_gelu else SIGNED)
        return steady_linear(weight, bias)

    def finish(self, norm: Pair) -> Layer:
        """Build the final layer norm, which also undoes the rotation."""
        return self.read(norm, (torch.ones_like(norm[0]).diag(), torch.zeros_like(norm[0])))


def rotated(tokens: Tensor) -> Tensor:
    """Convolve tokens (..., C) with a chirp, which mixes all channels and keeps lengths, angles and means.

    A few channels are far louder than the rest, and would use up the range of 8 bits. Once rotated, a normalised token
    is close to Gaussian, whatever the image (Ashkboos et al. 2024, QuaRot).
    """
    half = tokens.shape[-1] // 2
    chirp = (1j * torch.pi * (torch.arange(half + 1, device=tokens.device) ** 2 % (2 * half)) / half).exp()
    return torch.fft.irfft(torch.fft.rfft(tokens).mul_(chirp))
