"""Intra-class association (He et al., section 3.2) on frozen features: describing crops, and comparing them.

The paper's network reads exemplars and query as pixels. Here the heads see only similarities between the two,
so what they learn carries over to classes that training never showed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.modeling.base_classes import EVIDENCE, BaseClasses, kind_evidence, with_odds
from popout.modeling.clustering import cluster
from popout.modeling.crops import Crops
from popout.modeling.prompts import COMPARISONS, FACTS, Prompts, compare
from popout.structures.features import Features

PARTS = 8
EMBEDDING, MEAN, MIDDLE, FIRST_PART = range(4)  # the rows of a description
LONE_DOUBT = 1.5  # a logit against the known kinds, for one exemplar: a lone hand looks like a poor crop of a person
MIDDLE_SHARE = 0.27  # of the earlier block in a plain cosine


class Association(nn.Module):
    patch_centre: Tensor
    embedding_centre: Tensor
    whitening: Tensor  # damps the directions in which objects of one class differ: pose, part, blur
    middle_centre: Tensor
    middle_whitening: Tensor
    object_centre: Tensor  # what all crops share
    object_whitening: Tensor  # damps the broad differences between objects, so that details count

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.register_buffer("patch_centre", torch.zeros(channels))
        self.register_buffer("embedding_centre", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels))
        self.register_buffer("middle_centre", torch.zeros(channels))
        self.register_buffer("middle_whitening", torch.eye(channels))
        self.register_buffer("object_centre", torch.zeros(channels))
        self.register_buffer("object_whitening", torch.eye(channels))
        self.kinds = BaseClasses(channels)
        correction = nn.Linear(16, 1, bias=False)
        nn.init.zeros_(correction.weight)
        self.weigh = nn.Sequential(nn.Linear(7, 16), nn.GELU(), correction)
        self.plain = nn.Linear(COMPARISONS + FACTS, 1)
        self.judge = nn.Sequential(nn.Linear(3 * COMPARISONS + FACTS + EVIDENCE, 48), nn.GELU(), nn.Linear(48, 1))

    def unit_patches(self, patches: Tensor) -> Tensor:
        return F.normalize(patches.float() - self.patch_centre, dim=-1)

    def unit_embeddings(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings.float() - self.embedding_centre, dim=-1)

    def whiten(self, vectors: Tensor) -> Tensor:
        return F.normalize((vectors @ self.whitening).float(), dim=-1)

    def unit_middle(self, middle: Tensor) -> Tensor:
        return F.normalize(((middle.float() - self.middle_centre) @ self.middle_whitening).float(), dim=-1)

    def cells(self, view: Features) -> Tensor:
        """(2, N, C) unit vectors: a view's patches and its middle features, in the space of `describe`."""
        return torch.stack([self.whiten(self.unit_patches(view.patches)), self.unit_middle(view.middle)]).flatten(1, 2)

    def distinct(self, means: Tensor) -> Tensor:
        return F.normalize(((means - self.object_centre) @ self.object_whitening).float(), dim=-1)

    def describe(self, crops: Crops, parts: bool = True) -> Tensor:
        """(B, 3 + PARTS, C) unit vectors: each crop's embedding; its object's mean patch, mean middle and parts."""
        return self.appearance(crops, parts)[0]

    def appearance(self, crops: Crops, parts: bool = True) -> tuple[Tensor, Tensor]:
        """Each crop's description, and its object's mean colour (B, 3)."""
        patches, weights = self.weighted_patches(crops)
        rows = [
            self.unit_embeddings(crops.embeddings)[:, None],
            self.whiten(weights[:, None] @ patches),
            self.unit_middle(weights[:, None] @ crops.middle.float()),
            *([self.whiten(cluster(patches, weights, PARTS))] if parts else []),
        ]
        return torch.cat(rows, 1), (weights[..., None] * crops.colours).sum(1)

    def prompts(self, like: Tensor, unlike: Tensor) -> Prompts:
        """From descriptions (M, K, rows, C) and (M, U, rows, C)."""
        means, count = (like[:, :, MEAN], unlike[:, :, MEAN]), like.shape[1]
        kinship = ((means[0] @ means[0].mT).sum(-1) - 1) / max(count - 1, 1)
        weights, ones = (3 * kinship).softmax(1), kinship.new_ones(len(kinship))
        facts = [kinship.mean(1), ones / count, ones * bool(unlike.shape[1])]
        embeddings = (like[:, :, EMBEDDING], unlike[:, :, EMBEDDING])
        middles, distinct = (
            (like[:, :, MIDDLE], unlike[:, :, MIDDLE]),
            (self.distinct(means[0]), self.distinct(means[1])),
        )
        parts, kinds = like[:, :, FIRST_PART:], self._kinds(*means)
        return Prompts(embeddings, means, middles, distinct, kinds, parts, weights, torch.stack(facts, -1))

    def _kinds(self, like: Tensor, unlike: Tensor) -> Tensor:
        """A concept is not a kind that one of its counter-examples is of: the user means something narrower."""
        logits = self.kinds.recognise(like).detach()
        logits[:, 0] += LONE_DOUBT / like.shape[1] ** 2
        shares = logits.softmax(1)[:, 1:]
        if not unlike.shape[1]:
            return shares
        chances = self.kinds.classify(self.kinds.crop_probe, unlike.flatten(0, 1)).unflatten(0, unlike.shape[:2])
        return shares * (1 - chances.amax(1))

    def forward(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """The logit that each described query (N, rows, C) is of each concept's kind: (M, N).

        On kinds that training never showed, no head that we trained beat a calibrated cosine, so that judges them.
        """
        by_head, by_cosine = self.opinions(queries, prompts)
        return by_cosine.lerp(by_head, prompts.kinds.sum(1, keepdim=True))

    def opinions(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """Logits by the head, and by the plain cosine: (2, M, N)."""
        whole = compare(queries[:, EMBEDDING], prompts.embeddings, prompts.weights)
        distinct = compare(self.distinct(queries[:, MEAN]), prompts.distinct, prompts.weights)
        middle = compare(queries[:, MIDDLE], prompts.middles, prompts.weights)
        facts = prompts.facts[:, None].expand(-1, len(queries), -1)
        known = kind_evidence(prompts.kinds, with_odds(self.kinds.classify(self.kinds.crop_probe, queries[:, MEAN])))
        by_head = self.judge(torch.cat([4 * torch.cat([whole, distinct, middle, facts], -1) - 1, 3 * known], -1))
        by_cosine = self.plain(4 * torch.cat([distinct.lerp(middle, MIDDLE_SHARE), facts], -1) - 1)
        return torch.stack([3 * by_head, 4 * by_cosine])[..., 0]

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
