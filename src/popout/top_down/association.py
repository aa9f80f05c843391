"""Intra-class association (He et al., section 3.2) on frozen features: describing crops, and comparing them.

The paper's network reads exemplars and query as pixels. Here the heads see only similarities between the two,
so what they learn carries over to classes that training never showed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.encoders.grid import Features, cell_centres
from popout.prototypes import cluster
from popout.top_down.memory import Memory
from popout.top_down.prompts import COMPARISONS, FACTS, Prompts, compare

PADDED = 150  # no crop's grid has more cells
PARTS = 8
EMBEDDING, MEAN, FIRST_PART = 0, 1, 2  # the rows of a description
INSIDE = 10  # samples across a box in a scene


@dataclass(frozen=True)
class Crops:
    """Crops' features, padded to one length. `layout` is (B, PADDED, 4): attention, x and y in [-1, 1], opacity."""

    patches: Tensor
    embeddings: Tensor
    layout: Tensor
    colours: Tensor

    @classmethod
    def of(cls, crops: list[Features], opacities: list[Tensor | None] | None = None) -> "Crops":
        patches, layouts, colours = [], [], []
        for crop, opacity in zip(crops, opacities or [None] * len(crops), strict=True):
            places = cell_centres(*crop.shape, crop.patches.device)
            opacity = torch.ones_like(places[:, :1]) if opacity is None else opacity.to(places).view(-1, 1)
            layout = [crop.attention.view(-1, 1), 2 * places / places.new_tensor(crop.shape[::-1]) - 1, opacity]
            padding = (0, 0, 0, PADDED - len(places))
            patches.append(F.pad(crop.patches.flatten(0, 1), padding))
            colours.append(F.pad(crop.colours.flatten(0, 1), padding))
            layouts.append(F.pad(torch.cat(layout, 1), padding))
        return cls(
            torch.stack(patches),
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
    attention = view.attention[rows[:, None], columns].float() + 1e-3
    return Features(
        view.patches[rows[:, None], columns],
        view.embedding,
        attention / attention.mean(),
        view.colours[rows[:, None], columns],
    )


class Association(nn.Module):
    patch_centre: Tensor
    embedding_centre: Tensor
    whitening: Tensor  # damps the directions in which objects of one class differ: pose, part, blur

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.register_buffer("patch_centre", torch.zeros(channels))
        self.register_buffer("embedding_centre", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels))
        self.memory = Memory(channels)
        correction = nn.Linear(16, 1, bias=False)
        nn.init.zeros_(correction.weight)
        self.weigh = nn.Sequential(nn.Linear(7, 16), nn.GELU(), correction)
        self.judge = nn.Sequential(nn.Linear(3 * COMPARISONS + FACTS + 2, 48), nn.GELU(), nn.Linear(48, 1))

    def unit_patches(self, patches: Tensor) -> Tensor:
        return F.normalize(patches.float() - self.patch_centre, dim=-1)

    def unit_embeddings(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings.float() - self.embedding_centre, dim=-1)

    def whiten(self, vectors: Tensor) -> Tensor:
        return F.normalize((vectors @ self.whitening).float(), dim=-1)

    def describe(self, crops: Crops, parts: bool = True) -> Tensor:
        """(B, 2 + PARTS, C) unit vectors: each crop's embedding, its object's mean patch, and its object's parts."""
        patches, weights = self.weighted_patches(crops)
        rows = [weights[:, None] @ patches, *([cluster(patches, weights, PARTS)] if parts else [])]
        return torch.cat([self.unit_embeddings(crops.embeddings)[:, None], self.whiten(torch.cat(rows, 1))], 1)

    def appearance(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """Each crop's object: its mean patch (B, C), as in `describe`, and its mean colour (B, 3)."""
        patches, weights = self.weighted_patches(crops)
        return self.whiten((weights[:, None] @ patches)[:, 0]), (weights[..., None] * crops.colours).sum(1)

    def prompts(self, like: Tensor, unlike: Tensor) -> Prompts:
        """From descriptions (M, K, rows, C) and (M, U, rows, C)."""
        means, count = (like[:, :, MEAN], unlike[:, :, MEAN]), like.shape[1]
        kinship = ((means[0] @ means[0].mT).sum(-1) - 1) / max(count - 1, 1)
        weights, ones = (3 * kinship).softmax(1), kinship.new_ones(len(kinship))
        recalled, familiarity = self.memory(means[0])
        facts = [kinship.mean(1), ones / count, ones * bool(unlike.shape[1])]
        embeddings = (like[:, :, EMBEDDING], unlike[:, :, EMBEDDING])
        recollections = (recalled, self.memory(means[1])[0])
        known, parts = (weights * familiarity).sum(1), like[:, :, FIRST_PART:]
        return Prompts(embeddings, means, recollections, known, parts, weights, torch.stack(facts, -1))

    def forward(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """The logit that each described query (N, rows, C) is of each concept's kind: (M, N)."""
        recalled, familiarity = self.memory(queries[:, MEAN])
        channels = [
            compare(queries[:, EMBEDDING], prompts.embeddings, prompts.weights),
            compare(queries[:, MEAN], prompts.means, prompts.weights),
            compare(recalled, prompts.recalled, prompts.weights),
            torch.cat([prompts.facts, prompts.familiarity[:, None]], 1)[:, None].expand(-1, len(queries), -1),
            familiarity[None, :, None].expand(len(prompts.facts), -1, -1),
        ]
        return 3 * self.judge(4 * torch.cat(channels, -1) - 1)[..., 0]

    def weighted_patches(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """Unit patches (B, N, C), and how far each belongs to its crop's object: (B, N), summing to 1."""
        patches, embeddings = self.unit_patches(crops.patches), self.unit_embeddings(crops.embeddings)
        attention, x, y, opacity = crops.layout.float().unbind(-1)
        nearness, rim = (-2 * (x**2 + y**2)).exp(), torch.maximum(x.abs(), y.abs()) ** 8
        anchors = F.normalize(
            (torch.stack([attention * nearness, nearness, rim], 1) * opacity[:, None]) @ patches, dim=-1
        )
        cosines = patches @ torch.cat([anchors, embeddings[:, None]], 1).mT
        clues = torch.cat([4 * cosines - 1, torch.stack([(attention + 0.05).log(), nearness, rim], -1)], -1)
        prior = ((attention + 0.05).sqrt() * nearness).log() + (opacity + 1e-12).log()
        return patches, (prior + self.weigh(clues)[..., 0]).softmax(1)
