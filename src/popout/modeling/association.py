"""Intra-class association (He et al., section 3.2) on frozen features: describing crops, and comparing them.

The paper's network reads exemplars and query as pixels. Here the heads see only similarities between the two,
so what they learn carries over to classes that training never showed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import ModelConfig
from popout.modeling.base_classes import BASE_CLASS_CHANNELS, BaseClasses, base_class_inputs, with_logits
from popout.modeling.clustering import cluster
from popout.modeling.crops import Crops
from popout.modeling.prompts import COMPARISONS, STATISTICS, Prompts, compare
from popout.structures.features import Features

EMBEDDING, MEAN, INTERMEDIATE, FIRST_PART = range(4)  # The rows of a crop's description.


class Association(nn.Module):
    """The metric space in which all the top-down heads compare features, and the head behind `identify`."""

    patch_centre: Tensor
    embedding_centre: Tensor
    whitening: Tensor  # It damps the directions in which objects of one class differ, such as pose, part and blur.
    intermediate_centre: Tensor
    intermediate_whitening: Tensor
    object_centre: Tensor  # What all crops share.
    object_whitening: Tensor  # It damps the broad differences between objects, so that details count.

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, channels = config.association, config.encoder.width
        for name in ("patch_centre", "embedding_centre", "intermediate_centre", "object_centre"):
            self.register_buffer(name, torch.zeros(channels))
        for name in ("whitening", "intermediate_whitening", "object_whitening"):
            self.register_buffer(name, torch.eye(channels))
        self.base_classes = BaseClasses(channels, self.config.max_base_classes)
        correction = nn.Linear(16, 1, bias=False)
        nn.init.zeros_(correction.weight)
        self.weigh = nn.Sequential(nn.Linear(7, 16), nn.GELU(), correction)  # It weighs a crop's patches.
        self.plain = nn.Linear(COMPARISONS + STATISTICS, 1)  # It calibrates the plain cosine, for novel classes.
        inputs = 3 * COMPARISONS + STATISTICS + BASE_CLASS_CHANNELS
        self.judge = nn.Sequential(nn.Linear(inputs, 48), nn.GELU(), nn.Linear(48, 1))  # It scores base classes.

    def unit_patches(self, patches: Tensor) -> Tensor:
        """Centre and normalise patches (..., C)."""
        return F.normalize(patches.float() - self.patch_centre, dim=-1)

    def unit_embeddings(self, embeddings: Tensor) -> Tensor:
        """Centre and normalise class tokens (..., C)."""
        return F.normalize(embeddings.float() - self.embedding_centre, dim=-1)

    def whiten(self, vectors: Tensor) -> Tensor:
        """Whiten and normalise unit patches or their means (..., C)."""
        return F.normalize((vectors @ self.whitening).float(), dim=-1)

    def unit_intermediate(self, features: Tensor) -> Tensor:
        """Centre, whiten and normalise intermediate features (..., C)."""
        centred = features.float() - self.intermediate_centre
        return F.normalize((centred @ self.intermediate_whitening).float(), dim=-1)

    def cells(self, view: Features) -> Tensor:
        """Return a view's patches and intermediate features as unit vectors (..., 2, N, C), as `describe` does."""
        patches = self.whiten(self.unit_patches(view.patches))
        return torch.stack([patches, self.unit_intermediate(view.intermediate)], -4).flatten(-3, -2)

    def distinct(self, means: Tensor) -> Tensor:
        """Whiten objects' mean patches (..., C) further, for comparing one crop with another."""
        return F.normalize(((means - self.object_centre) @ self.object_whitening).float(), dim=-1)

    def describe(self, crops: Crops, parts: bool = True) -> Tensor:
        """Describe each crop by unit vectors (B, 3 + parts, C): its embedding, its two mean features and its parts."""
        return self.appearance(crops, parts)[0]

    def appearance(self, crops: Crops, parts: bool = True) -> tuple[Tensor, Tensor]:
        """Return each crop's description, as `describe` does, and its object's mean colour (B, 3)."""
        patches, weights = self.weighted_patches(crops)
        rows = [
            self.unit_embeddings(crops.embeddings)[:, None],
            self.whiten(weights[:, None] @ patches),
            self.unit_intermediate(weights[:, None] @ crops.intermediate.float()),
            *([self.whiten(cluster(patches, weights, self.config.parts))] if parts else []),
        ]
        return torch.cat(rows, 1), (weights[..., None] * crops.colours).sum(1)

    def prompts(self, like: Tensor, unlike: Tensor) -> Prompts:
        """Make prompts from the descriptions of exemplars (M, K, rows, C) and counter-examples (M, U, rows, C)."""
        embeddings, means, intermediates = ((like[:, :, i], unlike[:, :, i]) for i in (EMBEDDING, MEAN, INTERMEDIATE))
        count = like.shape[1]
        mutual_cosine = ((means[0] @ means[0].mT).sum(-1) - 1) / max(count - 1, 1)
        weights, ones = (3 * mutual_cosine).softmax(1), mutual_cosine.new_ones(len(like))
        statistics = torch.stack([mutual_cosine.mean(1), ones / count, ones * bool(unlike.shape[1])], -1)
        distinct, parts = (self.distinct(means[0]), self.distinct(means[1])), like[:, :, FIRST_PART:]
        return Prompts(embeddings, means, intermediates, distinct, self._routing(*means), parts, weights, statistics)

    def _routing(self, like: Tensor, unlike: Tensor) -> Tensor:
        """A counter-example of a base class rules that class out, since the user means something narrower."""
        base, logits = self.base_classes, self.base_classes.route(like).detach()
        logits[:, 0] += self.config.one_shot_penalty / like.shape[1] ** 2
        routing = logits.softmax(1)[:, 1:]
        if not unlike.shape[1]:
            return routing
        negatives = base.classify(base.crop_probe, unlike.flatten(0, 1)).unflatten(0, unlike.shape[:2])
        return routing * (1 - negatives.amax(1))

    def forward(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """Return the logit (M, N) that each described crop (N, rows, C) is of each concept's class.

        On novel classes a calibrated cosine does as well as any trained head, so it alone scores them.
        """
        by_head, by_cosine = self.both_logits(queries, prompts)
        return by_cosine.lerp(by_head, prompts.routing.sum(1, keepdim=True))

    def both_logits(self, queries: Tensor, prompts: Prompts) -> Tensor:
        """Return the logits by the trained head and by the plain cosine (2, M, N), which `forward` mixes."""
        whole = compare(queries[:, EMBEDDING], prompts.embeddings, prompts.weights)
        distinct = compare(self.distinct(queries[:, MEAN]), prompts.distinct, prompts.weights)
        intermediate = compare(queries[:, INTERMEDIATE], prompts.intermediates, prompts.weights)
        statistics = prompts.statistics[:, None].expand(-1, len(queries), -1)
        classified = with_logits(self.base_classes.classify(self.base_classes.crop_probe, queries[:, MEAN]))
        similarities = torch.cat([whole, distinct, intermediate, statistics], -1)
        by_head = self.judge(torch.cat([4 * similarities - 1, 3 * base_class_inputs(prompts.routing, classified)], -1))
        cosines = distinct.lerp(intermediate, self.config.intermediate_share)
        return torch.stack([3 * by_head, 4 * self.plain(4 * torch.cat([cosines, statistics], -1) - 1)])[..., 0]

    def weighted_patches(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """Return unit patches (B, N, C), and weights (B, N) that sum to 1 for how far each shows its crop's object."""
        patches, embeddings = self.unit_patches(crops.patches), self.unit_embeddings(crops.embeddings)
        attention, x, y, opacity = crops.layout.float().unbind(-1)
        nearness, rim = (-2 * (x**2 + y**2)).exp(), torch.maximum(x.abs(), y.abs()) ** 8
        anchors = F.normalize(
            (torch.stack([attention * nearness, nearness, rim], 1) * opacity[:, None]) @ patches, dim=-1
        )
        cosines = patches @ torch.cat([anchors, embeddings[:, None]], 1).mT
        inputs = torch.cat([4 * cosines - 1, torch.stack([(attention + 0.05).log(), nearness, rim], -1)], -1)
        prior = ((attention + 0.05).sqrt() * nearness).log() + (opacity + 1e-12).log()
        return patches, (prior + self.weigh(inputs)[..., 0]).softmax(1)
