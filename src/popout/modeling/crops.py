"""Objects' features in batches: of crops, or of boxes in scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.structures.features import Features, cell_centres

PADDED = 84  # no crop's grid has more cells
INSIDE = 9  # samples across a box in a scene


@dataclass(frozen=True)
class Crops:
    """Crops' features, padded to one length. `layout` is (B, PADDED, 4): attention, x and y in [-1, 1], opacity."""

    patches: Tensor
    middle: Tensor
    embeddings: Tensor
    layout: Tensor
    colours: Tensor

    @classmethod
    def of(cls, crops: list[Features], opacities: list[Tensor | None] | None = None) -> "Crops":
        patches, middle, layouts, colours = [], [], [], []
        for crop, opacity in zip(crops, opacities or [None] * len(crops), strict=True):
            places = cell_centres(*crop.shape, crop.patches.device)
            opacity = torch.ones_like(places[:, :1]) if opacity is None else opacity.to(places).view(-1, 1)
            layout = [crop.attention.view(-1, 1), 2 * places / places.new_tensor(crop.shape[::-1]) - 1, opacity]
            padding = (0, 0, 0, PADDED - len(places))
            patches.append(F.pad(crop.patches.flatten(0, 1), padding))
            middle.append(F.pad(crop.middle.flatten(0, 1), padding))
            colours.append(F.pad(crop.colours.flatten(0, 1), padding))
            layouts.append(F.pad(torch.cat(layout, 1), padding))
        return cls(
            torch.stack(patches),
            torch.stack(middle),
            torch.stack([crop.embedding for crop in crops]),
            torch.stack(layouts),
            torch.stack(colours),
        )


def within(view: Features, shares: Sequence[float]) -> Features:
    """The part of a scene's features inside a box, given in shares of its sides, as though it were a crop."""
    steps = (torch.arange(INSIDE, device=view.patches.device) + 0.5) / INSIDE
    rows, columns = (
        ((shares[i] + steps * (shares[i + 2] - shares[i])) * cells).long().clamp(0, cells - 1)
        for i, cells in zip((1, 0), view.shape, strict=True)
    )
    return view.part(rows[:, None], columns)
