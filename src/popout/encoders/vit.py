"""The small vision transformer of DINO and DINOv2, for inference, reading timm's checkpoints without importing timm."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

HEADS = 6
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MIDDLE = 9  # the block, from 0, whose output best adds to the last one's in matching small objects
BINDING_HEADS = {8: 3, 11: 2}  # block to head. In DINOv2, these two attend along one instance more than to its kind.


class Tokens(NamedTuple):
    embedding: Tensor  # (B, C), the class token
    patches: Tensor  # (B, N, C)
    middle: Tensor  # (B, N, C), the patches after an earlier block
    attention: Tensor  # (B, N), of the class token in the last block
    keys: Tensor  # (B, N, C), of the last block
    binders: Tensor  # (B, N, heads, 2, D), the queries and keys of the binding heads


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:  # torch's fused CPU kernel takes over twice as long in bfloat16
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class VisionTransformer:
    def __init__(self, checkpoint: dict[str, Tensor], device: torch.device, dtype: torch.dtype) -> None:
        weights = dict(checkpoint)
        self.depth = 1 + max(int(name.split(".")[1]) for name in weights if name.startswith("blocks."))
        self.width, _, self.patch, _ = weights["patch_embed.proj.weight"].shape
        for block in range(self.depth):  # layer scale is a constant factor: fold it into the layer before it
            for scale, layer in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
                gamma = weights.pop(f"blocks.{block}.{scale}.gamma", torch.ones(self.width))
                for kind, factor in (("weight", gamma[:, None]), ("bias", gamma)):
                    weights[f"blocks.{block}.{layer}.{kind}"] = weights[f"blocks.{block}.{layer}.{kind}"] * factor
        weights["patch_embed.proj.weight"] = weights["patch_embed.proj.weight"].permute(0, 2, 3, 1).flatten(1)
        positions = weights.pop("pos_embed")[0]
        side = int(len(positions) ** 0.5)
        if len(positions) > side * side:  # DINO gives its class token a position; DINOv2 with registers doesn't
            weights["cls_token"] = weights["cls_token"] + positions[0]
        prefix = [weights.pop(name) for name in ("cls_token", "reg_token") if name in weights]
        self._prefix = torch.cat(prefix, 1).to(device, dtype)
        self._trained_positions = positions[-side * side :].T.reshape(1, -1, side, side)
        self._weights = {name: value.to(device, dtype) for name, value in weights.items()}
        self._mean, self._std = (255 * torch.tensor(values, device=device) for values in (MEAN, STD))
        self._positions = lru_cache(64)(self._resample_positions)

    def __call__(self, pixels: Tensor) -> Tokens:
        """Encode (B, H, W, 3) uint8 pixels, with sides that are multiples of the patch size."""
        count, rows, columns = len(pixels), pixels.shape[1] // self.patch, pixels.shape[2] // self.patch
        x = ((pixels - self._mean) / self._std).to(self._prefix.dtype)
        x = x.view(count, rows, self.patch, columns, -1).transpose(2, 3).reshape(count, rows * columns, -1)
        x = self._linear(x, "patch_embed.proj") + self._positions(rows, columns)
        x = torch.cat([self._prefix.expand(count, -1, -1), x], 1)
        first, binders = self._prefix.shape[1], []
        for i in range(self.depth):
            block = f"blocks.{i}"
            qkv = self._linear(self._norm(x, f"{block}.norm1"), f"{block}.attn.qkv")
            query, key, value = qkv.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            x += self._linear(_attend(query, key, value).transpose(1, 2).flatten(2), f"{block}.attn.proj")
            hidden = F.gelu(self._linear(self._norm(x, f"{block}.norm2"), f"{block}.mlp.fc1"))
            x += self._linear(hidden, f"{block}.mlp.fc2")
            if i in BINDING_HEADS:
                binders.append(torch.stack([part[:, BINDING_HEADS[i], first:] for part in (query, key)], 2))
            if i == MIDDLE:
                middle = self._norm(x[:, first:], "norm")
        x, key = self._norm(x, "norm"), key[:, :, first:]
        attention = (query[:, :, :1].float() @ key.float().mT * key.shape[-1] ** -0.5).softmax(-1).mean((1, 2))
        return Tokens(x[:, 0], x[:, first:], middle, attention, key.transpose(1, 2).flatten(2), torch.stack(binders, 2))

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (self.width,), self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], 1e-6)

    def _resample_positions(self, rows: int, columns: int) -> Tensor:
        grid = F.interpolate(self._trained_positions, (rows, columns), mode="bicubic", antialias=True)
        return grid.flatten(2).mT.contiguous().to(self._prefix)
