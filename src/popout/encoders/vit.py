"""The small vision transformer of DINO and DINOv2, for inference, reading timm's checkpoints without importing timm."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.encoders.int8 import AFTER_GELU, SIGNED, Int8Linear, steady_linear
from popout.encoders.precision import Precision

HEADS = 6
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BLOCK = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
DELICATE = ("patch_embed.", "blocks.0.")  # in 8 bits, the first block alone would make a third of the error
MIDDLE = 9  # the block, from 0, whose output best adds to the last one's in matching small objects
BINDING_HEADS = {8: 3, 11: 2}  # block to head. In DINOv2, these two attend along one instance more than to its kind.


class Tokens(NamedTuple):
    embedding: Tensor  # (B, C), the class token
    patches: Tensor  # (B, N, C)
    middle: Tensor  # (B, N, C), the patches after an earlier block
    attention: Tensor  # (B, N), of the class token in the last block
    keys: Tensor  # (B, N, C), of the last block
    binders: Tensor  # (B, N, heads, 2, D), the queries and keys of the binding heads


def _linear(weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    return F.linear(x.to(weight.dtype), weight, bias).to(x.dtype)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:  # torch's fused CPU kernel takes over twice as long in bfloat16
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class VisionTransformer:
    def __init__(self, checkpoint: dict[str, Tensor], device: torch.device, precision: Precision) -> None:
        weights, dtype = dict(checkpoint), torch.float32 if precision.int8 else precision.floats
        self.depth = 1 + max(int(name.split(".")[1]) for name in weights if name.startswith("blocks."))
        self.width, _, self.patch, _ = weights["patch_embed.proj.weight"].shape
        for block in range(self.depth):  # layer scale is a constant factor: fold it into the layer before it
            for scale, layer in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
                gamma = weights.pop(f"blocks.{block}.{scale}.gamma", torch.ones(self.width))
                for kind, factor in (("weight", gamma[:, None]), ("bias", gamma)):
                    weights[f"blocks.{block}.{layer}.{kind}"] = weights[f"blocks.{block}.{layer}.{kind}"] * factor
        embed = weights["patch_embed.proj.weight"].permute(0, 2, 3, 1) / torch.tensor(STD)  # it reads -0.5..0.5
        weights["patch_embed.proj.weight"] = embed.flatten(1)
        shift = (embed @ (0.5 - torch.tensor(MEAN))).sum((1, 2))
        weights["patch_embed.proj.bias"] = weights["patch_embed.proj.bias"] + shift
        positions = weights.pop("pos_embed")[0]
        side = int(len(positions) ** 0.5)
        if len(positions) > side * side:  # DINO gives its class token a position; DINOv2 with registers doesn't
            weights["cls_token"] = weights["cls_token"] + positions[0]
        prefix = [weights.pop(name) for name in ("cls_token", "reg_token") if name in weights]
        self._prefix = torch.cat(prefix, 1).to(device, dtype)
        self._trained_positions = positions[-side * side :].T.reshape(1, -1, side, side)
        self._layers: dict[str, Callable[[Tensor], Tensor]] = {}
        for name in (name.removesuffix(".bias") for name in weights if name.endswith(".bias")):
            weight, bias = (weights[f"{name}.{kind}"].to(device, dtype) for kind in ("weight", "bias"))
            if weight.ndim == 1:
                norm = partial(F.layer_norm, normalized_shape=weight.shape, eps=1e-6)
                self._layers[name] = partial(norm, weight=weight.clone(), bias=bias.clone())
            elif precision.int8 and not name.startswith(DELICATE):
                self._layers[name] = Int8Linear(weight, bias, AFTER_GELU if name.endswith("fc2") else SIGNED)
            elif precision == Precision(torch.float32, int8=True):
                self._layers[name] = steady_linear(weight, bias)
            else:
                self._layers[name] = partial(_linear, weight.to(precision.floats), bias.to(precision.floats))
        self._attention_dtype = precision.floats
        self._positions = cache(self._resample_positions)  # grids have few shapes, and CUDA graphs point at these

    def __call__(self, pixels: Tensor) -> Tokens:
        """Encode (B, H, W, 3) uint8 pixels, with sides that are multiples of the patch size."""
        count, rows, columns = len(pixels), pixels.shape[1] // self.patch, pixels.shape[2] // self.patch
        x = pixels.view(count, rows, self.patch, columns, -1).transpose(2, 3).reshape(count, rows * columns, -1)
        x = x.to(self._prefix.dtype).sub_(127.5).div_(255)
        x = self._layers["patch_embed.proj"](x) + self._positions(rows, columns)
        x = torch.cat([self._prefix.expand(count, -1, -1), x], 1)
        first, binders, norm = self._prefix.shape[1], [], self._layers["norm"]
        for i in range(self.depth):
            norm1, qkv, proj, norm2, fc1, fc2 = (self._layers[f"blocks.{i}.{name}"] for name in BLOCK)
            parts = qkv(norm1(x)).to(self._attention_dtype)
            query, key, value = parts.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            x += proj(_attend(query, key, value).transpose(1, 2).flatten(2).to(x.dtype))
            x += fc2(torch.ops.aten.gelu_(fc1(norm2(x))))
            if i in BINDING_HEADS:
                binders.append(torch.stack([part[:, BINDING_HEADS[i], first:] for part in (query, key)], 2))
            if i == MIDDLE:
                middle = norm(x[:, first:])
        x, key = norm(x), key[:, :, first:]
        attention = (query[:, :, :1].float() @ key.float().mT * key.shape[-1] ** -0.5).softmax(-1).mean((1, 2))
        return Tokens(x[:, 0], x[:, first:], middle, attention, key.transpose(1, 2).flatten(2), torch.stack(binders, 2))

    def _resample_positions(self, rows: int, columns: int) -> Tensor:
        grid = F.interpolate(self._trained_positions, (rows, columns), mode="bicubic", antialias=True)
        return grid.flatten(2).mT.contiguous().to(self._prefix)
