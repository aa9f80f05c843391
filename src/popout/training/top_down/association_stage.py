"""He et al.'s stage 1: training the association head to compare jittered crops of objects."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.data.episodes import Episodes
from popout.modeling.association import MEAN, Association
from popout.modeling.crops import Crops
from popout.training.loop import Curves, optimise
from popout.training.top_down.probe import fit_probe

CLASSES, QUERIES = 8, 5  # The classes in one step, and the queries of each.
CLASS_SAMPLE = 400  # The most objects that a class's statistics come from.
SHRINKAGE = 0.7  # Added to the patches' relative variances. More makes the whitening weaker.
INTERMEDIATE_SHRINKAGE, OBJECT_SHRINKAGE = 3.0, 8.0  # The same, for the other two whitenings.
NARROW_WEIGHT = 0.1  # The weight of the loss that keeps narrow concepts from being routed to a base class.
POSITIVE_SHARE = 0.3  # The positive pairs' share of the loss, as the paper balances its samples.


@torch.no_grad()
def fit_space(association: Association, episodes: Episodes) -> None:
    """Fit the head's centres and whitening matrices, which need no gradient.

    A metric learnt by gradient does better on the training classes, and worse than none on held-out ones. Whitening the
    variation within classes helps both.
    """
    scenes, crops = episodes.scenes, episodes.crops
    keys = scenes.store.keys()[:1000]
    means = [scenes[key].patches.float().mean((0, 1)) for key in keys]
    association.patch_centre.copy_(torch.stack(means).mean(0))
    intermediate = torch.cat([scenes[key].intermediate.flatten(0, 1)[::7] for key in keys]).float()
    association.intermediate_centre.copy_(intermediate.mean(0))
    spread = intermediate.std(0) + 1e-3  # a few of the earlier block's channels dwarf the rest
    association.intermediate_whitening.copy_(
        _whitening(torch.cov((intermediate / spread).T), INTERMEDIATE_SHRINKAGE) / spread[:, None]
    )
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
    balanced = (scatter / scatter.diagonal(0, 1, 2).mean(1).clamp(min=1e-9).view(2, 1, 1)).sum(0)
    association.whitening.copy_(_whitening(balanced, SHRINKAGE))
    objects = torch.cat([association.describe(sample, parts=False)[:, MEAN] for sample in samples()])
    association.object_centre.copy_(objects.mean(0))
    association.object_whitening.copy_(_whitening(torch.cov(objects.T), OBJECT_SHRINKAGE))


def _whitening(covariance: Tensor, shrinkage: float) -> Tensor:
    variances, directions = torch.linalg.eigh(covariance / covariance.diag().mean().clamp(min=1e-9))
    return directions / (variances + shrinkage).sqrt()


def fit_base_classes(association: Association, episodes: Episodes) -> None:
    """Make this data set's classes the base classes, by fitting their means and their classifier of crops."""
    base_classes = association.base_classes
    pools = {1 + slot: episodes.pools[label] for label, slot in episodes.base_classes.items()}
    base_classes.means.zero_()
    samples, targets = [], []
    for number, pool in (pools | {0: episodes.background}).items():
        if len(chosen := episodes.random.permutation(pool)[:CLASS_SAMPLE]):
            with torch.no_grad():
                copies = [episodes.crops.read(chosen, 0 * chosen + copy) for copy in range(episodes.crops.copies)]
                samples.append(torch.cat([association.describe(crops, parts=False)[:, MEAN] for crops in copies]))
            targets.append(torch.full((len(samples[-1]),), number, device=base_classes.means.device))
            if number:
                base_classes.means[number - 1] = samples[-1][: len(chosen)].mean(0)
    if pools:
        base_classes.crop_probe.copy_(
            fit_probe(torch.cat(samples), F.one_hot(torch.cat(targets), 1 + len(base_classes.means)).float(), 0.03)
        )


def train_association(association: Association, episodes: Episodes, epochs: float, rate: float) -> Curves:
    """Train the head and the base-class router at this learning `rate`, and return the loss curves.

    The `episodes` should be of photographs alone: composed scenes cost 7 points of average precision on held-out
    classes.
    """
    crops = episodes.crops

    with torch.no_grad():
        chosen = [episodes.pools[label][:CLASS_SAMPLE] for label in episodes.base_classes]
        members = [association.describe(crops.read(pool, 0 * pool), parts=False)[:, MEAN] for pool in chosen]

    def narrow_loss() -> Tensor:
        """Teach the router that a few very similar objects, such as one breed, are not their base class."""
        if not members:
            return association.whitening.new_zeros(())
        objects = members[episodes.random.integers(len(members))]
        seeds = objects[episodes.random.integers(len(objects), size=CLASSES).tolist()]
        nearest = (seeds @ objects.T).topk(int(episodes.random.integers(2, 6))).indices
        return -association.base_classes.route(objects[nearest]).log_softmax(1)[:, 0].mean()

    def losses() -> dict[str, Tensor]:
        classes, (like, unlike) = episodes.some(episodes.classes, CLASSES), episodes.counts()
        association.base_classes.hide(episodes.hidden_share())
        drawn = np.stack([episodes.objects(label, like + QUERIES) for label in classes])
        background = episodes.random.permutation(episodes.background)[:QUERIES]
        exemplars, queries = drawn[:, :like], np.concatenate([drawn[:, like:].ravel(), background])
        objects = np.concatenate([exemplars.ravel(), queries])
        described = association.describe(crops.read(objects, episodes.copies_of(objects)), parts=False)
        liked = described[: exemplars.size].unflatten(0, exemplars.shape)
        prompts = association.prompts(liked, liked.roll(1, 0)[:, :unlike])
        logits = association.both_logits(described[exemplars.size :], prompts)
        same = logits.new_tensor([[crops.labels[query] == label for query in queries] for label in classes])
        # A query from an exemplar's own image is too easy.
        fair = logits.new_tensor((episodes.sources[exemplars][..., None] != episodes.sources[queries]).all(1))
        errors = F.binary_cross_entropy_with_logits(logits, same.expand_as(logits), reduction="none")
        positive, negative = ((errors * pairs).sum() / pairs.sum().clamp(min=1) for pairs in (fair * same, 1 - same))
        slots = torch.tensor([1 + episodes.base_classes.get(label, -1) for label in classes], device=logits.device)
        routing = association.base_classes.route(liked[:, :, MEAN].detach())
        return {
            "match": POSITIVE_SHARE * positive + (1 - POSITIVE_SHARE) * negative,
            "kind": F.cross_entropy(routing, slots * association.base_classes.usable()[slots]),  # The router's loss.
            "narrow": NARROW_WEIGHT * narrow_loss(),
        }

    steps = epochs * len(crops.labels) / (CLASSES * QUERIES)
    curves = optimise("association", association.parameters(), losses, steps, rate)
    association.base_classes.hide(0)
    return curves
