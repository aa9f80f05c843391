"""Concepts in the form that the heads compare with, and the comparison itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

FACTS = 3
COMPARISONS = 4  # channels from one call of `compare`

Pair = tuple[Tensor, Tensor]  # unit vectors of K exemplars and of U >= 0 counter-examples: (M, K or U, C)


@dataclass(frozen=True)
class Prompts:
    """M concepts, as their exemplars look when cropped."""

    embeddings: Pair
    means: Pair
    middles: Pair  # the same, of the encoder's earlier block
    distinct: Pair  # the means, for comparing crop with crop
    kinds: Tensor  # (M, KINDS), how far each is each known kind
    parts: Tensor  # (M, K, PARTS, C)
    weights: Tensor  # (M, K), low for an exemplar unlike the rest
    facts: Tensor  # (M, FACTS)


@dataclass(frozen=True)
class ExemplarPriors:
    """What M concepts' exemplars say of how their objects appear in a scene. A bare crop gives no size."""

    means: Pair  # seen in their own scenes; for a bare crop, as cropped
    middles: Pair
    colours: Tensor  # (M, K, 3)
    log_aspects: Tensor  # (M, K), of width over height
    log_sides: Tensor  # (M, B), for the B boxed exemplars, in cells of the view that is searched


Batched = TypeVar("Batched", Prompts, ExemplarPriors)


def joined(parts: Sequence[Batched]) -> Batched:
    """Concepts with equal numbers of exemplars, as one batch."""

    def join(values: Sequence[Any]) -> Any:
        return (
            tuple(map(torch.cat, zip(*values, strict=True))) if isinstance(values[0], tuple) else torch.cat([*values])
        )

    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return parts[0] if len(parts) == 1 else type(parts[0])(*map(join, fields))


def compare(queries: Tensor, pair: Pair, weights: Tensor) -> Tensor:
    """Unit queries (N, C) against M concepts: (M, N, COMPARISONS).

    The cosine to the exemplars' weighted mean, the mean and the best cosine to single exemplars,
    and how near the closest counter-example comes to that best one.
    """
    like, unlike = pair
    cosines = F.linear(torch.cat(pair, 1), queries).float()
    liked, unliked = cosines.split([like.shape[1], unlike.shape[1]], 1)
    mean, best = (weights[..., None] * liked).sum(1), liked.amax(1)
    length = (weights[..., None] * like).sum(1).norm(dim=-1, keepdim=True).clamp(min=1e-3)
    rival = F.softplus(unliked.amax(1) - best, beta=10) if unlike.shape[1] else torch.zeros_like(best)
    return torch.stack([mean / length, mean, best, rival], -1)


def compare_measures(queries: Tensor, exemplars: Tensor) -> Tensor:
    """Log sizes, log aspects or colour values (N,) against the exemplars' (M, K): (M, N, 4), all 0 if there are none.

    The gap to their mean, signed and in units of their spread; the gap to the nearest; and how alike they are.
    """
    count = exemplars.shape[1]
    if not count:
        return queries.new_zeros(len(exemplars), len(queries), 4)
    gaps = queries - exemplars[..., None]
    # A few exemplars that agree may do so by chance: the spread starts wide, and narrows as they add up.
    spread = (exemplars.var(1, correction=0, keepdim=True) + 0.15 / count**1.5).sqrt()
    gap = gaps.mean(1)
    channels = [gap / 2, gap.abs() / spread / 4, gaps.abs().amin(1) / 2, (0.15 / spread).expand_as(gap)]
    return torch.stack(channels, -1).clamp(-1, 1.5)
