"""Batches of objects' features, from crops or from boxes in scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.config import EncoderConfig
from popout.structures.features import Features, cell_centres, max_cells


@dataclass(frozen=True)
class Crops:
    """The features of B crops, each padded to N cells."""

    patches: Tensor  # (B, N, C)
    intermediate: Tensor  # (B, N, C)
    embeddings: Tensor  # (B, C)
    layout: Tensor  # (B, N, 4): each cell's attention, x and y in [-1, 1], and opacity, which is 0 for padding.
    colours: Tensor  # (B, N, 3)

    @classmethod
    def of(cls, crops: list[Features], config: EncoderConfig, opacities: list[Tensor | None] | None = None) -> Crops:
        """Pad and stack encoded crops. `opacities` gives the opaque share of each cell of a transparent one."""
        rows = []
        for crop, opacity in zip(crops, opacities or [None] * len(crops), strict=True):
            places = cell_centres(*crop.shape, crop.patches.device)
            opacity = torch.ones_like(places[:, :1]) if opacity is None else opacity.to(places).view(-1, 1)
            layout = [crop.attention.view(-1, 1), 2 * places / places.new_tensor(crop.shape[::-1]) - 1, opacity]
            grids = crop.patches, crop.intermediate, torch.cat(layout, 1), crop.colours
            padding = (0, 0, 0, max_cells(config.crop_patches) - len(places))
            rows.append([F.pad(grid.flatten(0, -2), padding) for grid in grids])
        patches, intermediate, layouts, colours = map(torch.stack, zip(*rows, strict=True))
        return cls(patches, intermediate, torch.stack([crop.embedding for crop in crops]), layouts, colours)

    @classmethod
    def from_box(cls, view: Features, shares: Sequence[float], config: EncoderConfig) -> Crops:
        """Sample a scene's features inside one box, whose xyxy are `shares` of the view, as though it were a crop."""
        samples = int(config.crop_patches**0.5)
        steps = (torch.arange(samples, device=view.patches.device) + 0.5) / samples
        rows, columns = (
            ((shares[i] + steps * (shares[i + 2] - shares[i])) * cells).long().clamp(0, cells - 1)
            for i, cells in zip((1, 0), view.shape, strict=True)
        )
        return cls.of([view.part(rows[:, None], columns)], config)
