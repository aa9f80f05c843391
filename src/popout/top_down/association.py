"""Intra-class association (He et al., section 3.2) on frozen features: describing crops, and comparing them.

The paper's network reads exemplars and query as pixels. Here the heads see only similarities between the two,
so what they learn carries over to classes that training never showed.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.encoders.grid import Features, cell_centres
from popout.prototypes import cluster

PADDED = 150  # no crop's grid has more cells
PARTS = 8
EMBEDDING, MEAN, FIRST_PART = 0, 1, 2  # the rows of a description
COMPARISONS = 4  # channels from one call of `compare`


@dataclass(frozen=True)
class Crops:
    """Crops' features, padded to one length. `layout` is (B, PADDED, 4): attention, x and y in [-1, 1], opacity."""

    patches: Tensor
    embeddings: Tensor
    layout: Tensor

    @classmethod
    def of(cls, crops: list[Features], opacities: list[Tensor | None] | None = None) -> "Crops":
        patches, layouts = [], []
        for crop, opacity in zip(crops, opacities or [None] * len(crops), strict=True):
            places = cell_centres(*crop.shape, crop.patches.device)
            opacity = torch.ones_like(places[:, :1]) if opacity is None else opacity.to(places).view(-1, 1)
            layout = [crop.attention.view(-1, 1), 2 * places / places.new_tensor(crop.shape[::-1]) - 1, opacity]
            padding = (0, 0, 0, PADDED - len(places))
            patches.append(F.pad(crop.patches.flatten(0, 1), padding))
            layouts.append(F.pad(torch.cat(layout, 1), padding))
        return cls(torch.stack(patches), torch.stack([crop.embedding for crop in crops]), torch.stack(layouts))


@dataclass(frozen=True)
class Prompts:
    """M concepts as descriptions: `like` is (M, K, rows, C) and `unlike` (M, U, rows, C), where U may be 0."""

    like: Tensor
    unlike: Tensor

    def row(self, index: int) -> tuple[Tensor, Tensor]:
        return self.like[:, :, index], self.unlike[:, :, index]

    def agreement(self) -> tuple[Tensor, Tensor]:
        """Each exemplar's weight (M, K), low for one unlike the rest, and (M, 3) facts about the whole concept."""
        vectors, count = self.like[:, :, MEAN], self.like.shape[1]
        kinship = ((vectors @ vectors.mT).sum(-1) - 1) / max(count - 1, 1)
        ones = kinship.new_ones(len(kinship))
        facts = [kinship.mean(1), ones / count, ones * bool(self.unlike.shape[1])]
        return (3 * kinship).softmax(1), torch.stack(facts, -1)


def compare(queries: Tensor, like: Tensor, unlike: Tensor, weights: Tensor) -> Tensor:
    """Unit queries (N, C) against M concepts' unit vectors (M, K or U, C): (M, N, COMPARISONS).

    The cosine to the exemplars' weighted mean, the mean and the best cosine to single exemplars,
    and how near the closest counter-example comes to that best one.
    """
    cosines = (torch.cat([like, unlike], 1) @ queries.T).float()
    liked, unliked = cosines.split([like.shape[1], unlike.shape[1]], 1)
    mean, best = (weights[..., None] * liked).sum(1), liked.amax(1)
    length = (weights[..., None] * like).sum(1).norm(dim=-1, keepdim=True).clamp(min=1e-3)
    rival = F.softplus(unliked.amax(1) - best, beta=10) if unlike.shape[1] else torch.zeros_like(best)
    return torch.stack([mean / length, mean, best, rival], -1)


class Metric(nn.Module):
    """A low-rank correction of the encoder's space. It starts as none, and leaves most directions untouched."""

    def __init__(self, channels: int, rank: int = 48) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(channels, rank, bias=False), nn.Linear(rank, channels, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors + self.up(self.down(vectors)), dim=-1)

    def departure(self) -> Tensor:
        """The squared size of the correction. Training pays for it, so that it can't learn its classes by heart."""
        return (self.up.weight @ self.down.weight).square().sum()


class Association(nn.Module):
    patch_centre: Tensor
    embedding_centre: Tensor

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.register_buffer("patch_centre", torch.zeros(channels))
        self.register_buffer("embedding_centre", torch.zeros(channels))
        self.weigh = nn.Sequential(nn.Linear(7, 16), nn.GELU(), nn.Linear(16, 1))
        self.metrics = nn.ModuleList([Metric(channels), Metric(channels)])
        self.judge = nn.Sequential(nn.Linear(4 * COMPARISONS + 3, 32), nn.GELU(), nn.Linear(32, 1))

    def unit_patches(self, patches: Tensor) -> Tensor:
        return F.normalize(patches.float() - self.patch_centre, dim=-1)

    def unit_embeddings(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings.float() - self.embedding_centre, dim=-1)

    def describe(self, crops: Crops, parts: bool = True) -> Tensor:
        """(B, 2 + PARTS, C) unit vectors: each crop's embedding, its object's mean patch, and its object's parts."""
        patches, embeddings = self.unit_patches(crops.patches), self.unit_embeddings(crops.embeddings)
        weights = self._object_weights(patches, embeddings, crops.layout.float())
        rows = [embeddings[:, None], F.normalize(weights[:, None] @ patches, dim=-1)]
        return torch.cat([*rows, cluster(patches, weights, PARTS)] if parts else rows, 1)

    def forward(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """The logit that each described query (N, rows, C) is of each concept's kind: (M, N)."""
        weights, facts = prompts.agreement()
        channels = [facts[:, None].expand(-1, len(queries), -1)]
        for row, metric in zip((EMBEDDING, MEAN), self.metrics, strict=True):
            query, (like, unlike) = queries[:, row], prompts.row(row)
            channels += [compare(query, like, unlike, weights), compare(metric(query), metric(like), metric(unlike), weights)]
        return 3 * self.judge(4 * torch.cat(channels, -1) - 1)[..., 0]

    def _object_weights(self, patches: Tensor, embeddings: Tensor, layout: Tensor) -> Tensor:
        """How far each patch belongs to the crop's object rather than to its background: (B, N), summing to 1."""
        attention, x, y, opacity = layout.unbind(-1)
        nearness, rim = (-2 * (x**2 + y**2)).exp(), torch.maximum(x.abs(), y.abs()) ** 8
        anchors = F.normalize((torch.stack([attention * nearness, nearness, rim], 1) * opacity[:, None]) @ patches, dim=-1)
        cosines = patches @ torch.cat([anchors, embeddings[:, None]], 1).mT
        clues = torch.cat([4 * cosines - 1, torch.stack([(attention + 0.05).log(), nearness, rim], -1)], -1)
        prior = ((attention + 0.05).sqrt() * nearness).log() + (opacity + 1e-12).log()
        return (prior + self.weigh(clues)[..., 0]).softmax(1)
