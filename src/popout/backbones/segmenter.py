"""SAM 2.1 tiny, from the `transformers` library: it encodes a view once, and then turns prompts on it into masks."""

from collections import defaultdict
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import choose_precision
from popout.backbones.vit import attend
from popout.backbones.weights import locate
from popout.config import IMAGENET_MEAN, IMAGENET_STD, SAM, SegmenterConfig

TOKEN_PIXELS, MASK_PIXELS = 16, 4  # Pixels of a view across one token of its embedding, and across one cell of a mask.
BATCH_TOKENS = {"cpu": 2048, "cuda": 65536}  # Image tokens in one pass of the decoder, over all its prompts.
CROP_STEP = 4  # The decoder's crops have sides that are multiples of this many tokens, so that prompts batch.


class Embedding(NamedTuple):
    """An encoded view of T x T tokens."""

    fine: Tensor  # (T, T, 4, 4, 32), the features at a quarter of the view's resolution, grouped by token.
    medium: Tensor  # (T, T, 2, 2, 64), those at an eighth.
    tokens: Tensor  # (T, T, 1, 1, 256)


class Prediction(NamedTuple):
    """SAM's mask for one prompt."""

    logits: np.ndarray  # (rows, columns), of cells that are `MASK_PIXELS` across.
    corner: np.ndarray  # The x and y of the first cell's corner, in pixels of the view.
    iou: float  # SAM's own estimate of the mask's IoU with the object.


class Segmenter:
    """The pretrained network, in the fastest floating-point format of its device."""

    def __init__(self, config: SegmenterConfig, device: torch.device) -> None:
        self.config, self.device, self._dtype = config, device, choose_precision(device).floats
        self._network = network = _build(config, load_file(locate(SAM))).to(device)
        # The prompt encoder stays in float32, since 16 bits would move a box by a pixel or more.
        network.vision_encoder.to(self._dtype)
        network.mask_decoder.to(self._dtype)
        self._positions = _by_token(network.get_image_wide_positional_embeddings().to(self._dtype), 1)

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray) -> Embedding:
        """Encode a view, which is (view_pixels, view_pixels, 3) uint8."""
        network, image = self._network, torch.from_numpy(pixels).to(self.device) / 255
        image = (image - image.new_tensor(IMAGENET_MEAN)) / image.new_tensor(IMAGENET_STD)
        fine, medium, tokens = network.vision_encoder(image.permute(2, 0, 1)[None].to(self._dtype)).fpn_hidden_states
        return Embedding(
            _by_token(network.mask_decoder.conv_s0(fine), 4),
            _by_token(network.mask_decoder.conv_s1(medium), 2),
            (_by_token(tokens, 1) + network.no_memory_embedding + network.prompt_encoder.no_mask_embed.weight).to(
                self._dtype
            ),
        )

    @torch.inference_mode()
    def decode(self, embedding: Embedding, xyxy: np.ndarray) -> list[Prediction]:
        """Return a mask for each of (N, 4) boxes, in pixels of the view.

        The decoder reads only the tokens around each box, so a small box takes a fraction of the time of a large one.
        """
        side, config = len(embedding.tokens), self.config
        needed = (xyxy[:, 2:] - xyxy[:, :2]) * (1 + config.margin) / TOKEN_PIXELS + 2 * config.context_tokens
        extents = (np.ceil(needed / CROP_STEP) * CROP_STEP).clip(max=side).astype(int)
        starts = ((xyxy[:, :2] + xyxy[:, 2:]) / 2 / TOKEN_PIXELS - extents / 2).round().clip(0, side - extents)
        by_shape, predictions = defaultdict(list), {}
        for i, (columns, rows) in enumerate(extents.tolist()):
            by_shape[rows, columns].append(i)
        for (rows, columns), members in by_shape.items():
            step = max(1, BATCH_TOKENS[self.device.type] // (rows * columns))
            for batch in (members[first : first + step] for first in range(0, len(members), step)):
                logits, ious = self._decode_crops(embedding, xyxy[batch], starts[batch], rows, columns)
                for i, grid, iou in zip(batch, logits.float().cpu().numpy(), ious.tolist(), strict=True):
                    predictions[i] = Prediction(grid, starts[i] * TOKEN_PIXELS, iou)
        return [predictions[i] for i in range(len(xyxy))]

    @torch.inference_mode()
    def decode_point(self, embedding: Embedding, xy: np.ndarray) -> list[Prediction]:
        """Return SAM's three masks for one point (2,), in pixels of the view. They are often a part and its wholes."""
        point = torch.tensor(xy, dtype=torch.float32, device=self.device).view(1, 1, 1, 2)
        prompt = self._network.prompt_encoder(point, torch.ones_like(point[..., 0], dtype=torch.long), None, None)[0]
        corner, side = np.zeros(2), len(embedding.tokens)
        logits, ious = self._decode(embedding, prompt, corner[None], side, side)
        grids = logits[0].float().cpu().numpy()
        return [Prediction(grid, corner, iou) for grid, iou in zip(grids, ious[0].tolist(), strict=True)]

    def _decode_crops(
        self, embedding: Embedding, xyxy: np.ndarray, starts: np.ndarray, rows: int, columns: int
    ) -> tuple[Tensor, Tensor]:
        """Return logits (B, 4 rows, 4 columns) and IoUs (B,), from crops whose first tokens are at `starts` (B, 2)."""
        boxes = torch.tensor(xyxy[:, None], dtype=torch.float32, device=self.device)
        prompts = self._network.prompt_encoder(None, None, boxes, None)[0]
        logits, ious = self._decode(embedding, prompts, starts, rows, columns)
        iou, best = ious.max(1)  # The best of its three masks beats its single one, even for a box.
        return logits[torch.arange(len(best), device=self.device), best], iou

    def _decode(
        self, embedding: Embedding, prompts: Tensor, starts: np.ndarray, rows: int, columns: int
    ) -> tuple[Tensor, Tensor]:
        """Return three masks' logits (B, 3, 4 rows, 4 columns) and IoUs (B, 3) for each of B encoded `prompts`."""
        x, y = torch.tensor(starts, dtype=torch.long, device=self.device).T[..., None, None]
        x, y = x + torch.arange(columns, device=self.device), y + torch.arange(rows, device=self.device)[:, None]
        fine, medium, tokens, positions = (
            grid[y, x].transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
            for grid in (*embedding, self._positions)
        )
        logits, ious, *_ = self._network.mask_decoder(
            image_embeddings=tokens,
            image_positional_embeddings=positions,
            sparse_prompt_embeddings=prompts,
            dense_prompt_embeddings=0,  # `encode` has added it, once for all prompts.
            multimask_output=True,
            high_resolution_features=[fine, medium],
        )
        return logits[:, 0], ious[:, 0]


def _build(config: SegmenterConfig, checkpoint: dict[str, Tensor]) -> Any:
    """Build the network from a checkpoint, leaving out its parts for video."""
    from transformers import Sam2Config, Sam2Model

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "embed_dim_per_stage": [96, 192, 384, 768],
        "blocks_per_stage": [1, 2, 7, 2],
        "global_attention_blocks": [5, 7, 9],
        "window_size_per_stage": [8, 4, 14, 7],
    }
    architecture = Sam2Config(
        vision_config={"backbone_config": backbone},
        prompt_encoder_config={"image_size": config.view_pixels},
        attn_implementation="eager",
    )
    with torch.device("meta"):
        network = Sam2Model(architecture)
    network.load_state_dict({name: checkpoint[name] for name in network.state_dict()}, assign=True)
    # The library computes two position encodings for each view. One never changes, and only video uses the other.
    encoder = network.vision_encoder
    encoder.backbone._get_pos_embed = cache(encoder.backbone._get_pos_embed)
    encoder.neck.position_encoding.forward = lambda *_: torch.empty(0)
    for block in encoder.backbone.blocks:
        block.attn.forward = partial(_encoder_attention, block.attn)
    return network.eval().requires_grad_(False)


def _encoder_attention(layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    """Apply an attention layer of the encoder to (B, H, W, C). The library's own computes its weights twice."""
    query, key, value = layer.qkv(hidden_states).chunk(3, -1)
    if layer.query_stride:
        query = F.max_pool2d(query.permute(0, 3, 1, 2), layer.query_stride).permute(0, 2, 3, 1)
    heads = (x.flatten(1, 2).unflatten(2, (layer.num_attention_heads, -1)).transpose(1, 2) for x in (query, key, value))
    return layer.proj(attend(*heads).transpose(1, 2).reshape(query.shape))


def _by_token(features: Tensor, cells: int) -> Tensor:
    """Regroup a map (1, C, T * cells, T * cells) as (T, T, cells, cells, C)."""
    return features[0].unflatten(2, (-1, cells)).unflatten(1, (-1, cells)).permute(1, 3, 2, 4, 0).contiguous()
