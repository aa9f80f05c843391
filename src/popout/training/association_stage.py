"""He et al.'s stage 1: object against object, on jittered crops."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.prototypes import cluster
from popout.top_down.association import MEAN, Association, Crops
from popout.top_down.memory import SLOTS
from popout.training.episodes import Episodes
from popout.training.loop import Curves, optimise

CLASSES, QUERIES = 8, 5  # in a step, and for each class
CLASS_SAMPLE = 400  # objects of a class that its statistics come from
SHRINKAGE = 0.7  # of the whitening, towards none
POSITIVE_SHARE = 0.3  # of the loss, as the paper balances its samples


@torch.no_grad()
def fit_space(association: Association, episodes: Episodes) -> None:
    """What needs no gradient: the centres, the whitening and the memory.

    A metric learnt by gradient does better on the training classes, and worse than none on held-out ones.
    Whitening the variation within classes helps both.
    """
    scenes, crops = episodes.scenes, episodes.crops
    means = [scenes[key].patches.float().mean((0, 1)) for key in scenes.keys()[:1000]]
    association.patch_centre.copy_(torch.stack(means).mean(0))
    pools = [
        episodes.random.permutation(pool)[:CLASS_SAMPLE] for pool in (*episodes.pools.values(), episodes.background)
    ]

    def samples() -> Iterator[Crops]:
        return (crops.read(pool, 0 * pool) for pool in pools if len(pool))

    association.embedding_centre.copy_(torch.stack([sample.embeddings.float().mean(0) for sample in samples()]).mean(0))
    scatter = torch.zeros(2, *association.whitening.shape, device=crops.device)
    for sample in islice(samples(), len(episodes.pools)):
        patches, weights = association.weighted_patches(sample)
        scatter[0] += torch.cov(patches.flatten(0, 1).T, aweights=weights.flatten())
        scatter[1] += torch.cov(F.normalize((weights[:, None] @ patches)[:, 0], dim=-1).T)
    variances, directions = torch.linalg.eigh(sum(part / part.diag().mean().clamp(min=1e-9) for part in scatter) / 2)
    association.whitening.copy_(directions / (variances + SHRINKAGE).sqrt())
    each = max(1, SLOTS // len(pools))
    for group, sample in enumerate(islice(samples(), SLOTS)):
        objects = association.describe(sample, parts=False)[None, :, MEAN]
        slots = slice(group * each, (group + 1) * each)
        association.memory.vectors[slots] = cluster(objects, torch.ones_like(objects[..., 0]), each, rounds=8)[0]
        association.memory.groups[slots] = group


def train_association(association: Association, episodes: Episodes, epochs: float, rate: float) -> Curves:
    """On photographs alone: composed scenes here cost 7 points of average precision on held-out classes."""
    crops = episodes.crops

    def losses() -> dict[str, Tensor]:
        classes, (like, unlike) = episodes.some(episodes.classes, CLASSES), episodes.counts()
        association.memory.forget(episodes.forgotten_share())
        drawn = np.stack([episodes.objects(label, like + QUERIES) for label in classes])
        background = episodes.random.permutation(episodes.background)[:QUERIES]
        exemplars, queries = drawn[:, :like], np.concatenate([drawn[:, like:].ravel(), background])
        objects = np.concatenate([exemplars.ravel(), queries])
        described = association.describe(crops.read(objects, episodes.copies_of(objects)), parts=False)
        liked = described[: exemplars.size].unflatten(0, exemplars.shape)
        logits = association(described[exemplars.size :], association.prompts(liked, liked.roll(1, 0)[:, :unlike]))
        same = logits.new_tensor([[crops.labels[query] == label for query in queries] for label in classes])
        # A query from an exemplar's own image is too easy.
        fair = logits.new_tensor((episodes.sources[exemplars][..., None] != episodes.sources[queries]).all(1))
        errors = F.binary_cross_entropy_with_logits(logits, same, reduction="none")
        positive, negative = ((errors * kind).sum() / kind.sum().clamp(min=1) for kind in (fair * same, 1 - same))
        return {"match": POSITIVE_SHARE * positive + (1 - POSITIVE_SHARE) * negative}

    steps = epochs * len(crops.labels) / (CLASSES * QUERIES)
    curves = optimise("association", association.parameters(), losses, steps, rate)
    association.memory.forget(0)
    return curves
