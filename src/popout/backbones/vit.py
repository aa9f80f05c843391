"""The vision transformer of DINO and DINOv2, for inference only. It reads timm's checkpoints without importing timm."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.layers import FloatLayers, Pair, RotatedLayers
from popout.backbones.precision import Precision
from popout.config import EncoderConfig
from popout.errors import ModelError


class Tokens(NamedTuple):
    """The network's outputs for B images of N patches."""

    embedding: Tensor  # (B, C), the class token.
    patches: Tensor  # (B, N, C)
    intermediate: Tensor  # (B, N, C), the patches after an earlier block.
    attention: Tensor  # (B, N), of the class token in the last block.
    keys: Tensor  # (B, N, C), of the last block.
    queries_and_keys: Tensor  # (B, N, affinity heads, 2, D)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply scaled dot-product attention to (B, heads, tokens, D), in the way that is fastest for their format."""
    if query.is_cpu and query.dtype == torch.bfloat16:  # torch's fused CPU kernel takes over twice as long in bfloat16
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class VisionTransformer:
    """A ViT whose layers are built from a checkpoint's tensors, in the given precision."""

    def __init__(
        self, checkpoint: dict[str, Tensor], config: EncoderConfig, device: torch.device, precision: Precision
    ) -> None:
        depth, width = sum(name.endswith("attn.qkv.weight") for name in checkpoint), len(checkpoint["norm.weight"])
        if (depth, width) != (config.depth, config.width):
            raise ModelError(
                f"the encoder has {depth} blocks of {width} channels, but its configuration says otherwise"
            )

        def pair(name: str) -> Pair:
            return checkpoint[f"{name}.weight"], checkpoint[f"{name}.bias"]

        def scaled(block: str, name: str, scale: str) -> Pair:
            """Return a layer's weight and bias, with the layer scale that follows it folded in."""
            (weight, bias), gamma = pair(block + name), checkpoint.get(f"{block}{scale}.gamma", torch.ones(1))
            return weight * gamma[:, None], bias * gamma

        floats = FloatLayers(device, precision.floats)
        layers, exact = (RotatedLayers(int8=True), RotatedLayers(int8=False)) if precision.int8 else (floats, floats)
        weight, bias = pair("patch_embed.proj")
        # The normalisation of pixels is folded into the patch embedding, which then reads values from -0.5 to 0.5.
        self.patch_size, weight = weight.shape[-1], weight.permute(0, 2, 3, 1) / torch.tensor(config.pixel_std)
        bias = bias + (weight * (0.5 - torch.tensor(config.pixel_mean))).sum((1, 2, 3))
        self._config, self._embed = config, exact.write((weight.flatten(1), bias))
        positions, prefix = checkpoint["pos_embed"][0], [checkpoint["cls_token"]]
        side = int(len(positions) ** 0.5)
        if len(positions) > side * side:  # DINO gives its class token a position; DINOv2 with registers doesn't
            prefix[0] = prefix[0] + positions[0]
        if "reg_token" in checkpoint:
            prefix.append(checkpoint["reg_token"])
        self._prefix, self._constant = exact.constant(torch.cat(prefix, 1)), exact.constant
        self._trained_positions = positions[-side * side :].T.reshape(1, -1, side, side)
        self._blocks = []
        for i in range(depth):
            # In 8 bits, the first MLP would add little to the error in a photograph, but most of it in a plain image.
            block, mlp = f"blocks.{i}.", layers if i else exact
            qkv = layers.read(pair(block + "norm1"), pair(block + "attn.qkv"))
            fc1 = mlp.read(pair(block + "norm2"), pair(block + "mlp.fc1"), gelu=True)
            fc2 = mlp.write(scaled(block, "mlp.fc2", "ls2"), after_gelu=True)
            self._blocks.append((qkv, layers.write(scaled(block, "attn.proj", "ls1")), fc1, fc2))
        self._finish, self._attention_dtype = exact.finish(pair("norm")), precision.floats
        self._positions = cache(self._resample_positions)  # Grids have few shapes, and CUDA graphs point at these.

    def __call__(self, pixels: Tensor) -> Tokens:
        """Encode (B, H, W, 3) uint8 pixels, with sides that are multiples of the patch size."""
        config, patch, affinity_heads = self._config, self.patch_size, dict(self._config.affinity_heads)
        count, rows, columns = len(pixels), pixels.shape[1] // patch, pixels.shape[2] // patch
        x = pixels.view(count, rows, patch, columns, -1).transpose(2, 3).reshape(count, rows * columns, -1)
        x = x.to(self._prefix.dtype).sub_(127.5).div_(255)
        x = self._embed(x) + self._positions(rows, columns)
        x = torch.cat([self._prefix.expand(count, -1, -1), x], 1)
        first, tapped = self._prefix.shape[1], []
        for i, (qkv, proj, fc1, fc2) in enumerate(self._blocks):
            parts = qkv(x).to(self._attention_dtype)
            query, key, value = parts.unflatten(2, (3, config.heads, -1)).permute(2, 0, 3, 1, 4)
            x += proj(attend(query, key, value).transpose(1, 2).flatten(2).to(x.dtype))
            x += fc2(fc1(x))
            if i in affinity_heads:
                tapped.append(torch.stack([part[:, affinity_heads[i], first:] for part in (query, key)], 2))
            if i == config.intermediate_block:
                intermediate = self._finish(x[:, first:])
        x, key = self._finish(x), key[:, :, first:]
        attention = (query[:, :, :1].float() @ key.float().mT * key.shape[-1] ** -0.5).softmax(-1).mean((1, 2))
        keys = key.transpose(1, 2).flatten(2)
        return Tokens(x[:, 0], x[:, first:], intermediate, attention, keys, torch.stack(tapped, 2))

    def _resample_positions(self, rows: int, columns: int) -> Tensor:
        grid = F.interpolate(self._trained_positions, (rows, columns), mode="bicubic", antialias=True)
        return self._constant(grid.flatten(2).mT.contiguous())
