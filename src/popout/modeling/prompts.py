"""Concepts in the form that the heads read, and how features are compared with them.

M is the number of concepts, K of each one's exemplars, U of its counter-examples, and C of channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

STATISTICS = 3  # Channels of `Prompts.statistics`.
COMPARISONS = 4  # Channels from one call of `compare`.

Pair = tuple[Tensor, Tensor]  # Unit vectors of the exemplars (M, K, C) and of the counter-examples (M, U, C).


@dataclass(frozen=True)
class Prompts:
    """The features of M concepts' exemplars, encoded as crops."""

    embeddings: Pair  # Class tokens.
    means: Pair  # The object's mean patch.
    intermediates: Pair  # The object's mean intermediate feature.
    distinct: Pair  # The mean patch, whitened for comparing one crop with another.
    routing: Tensor  # (M, S), the probability that each concept is each base class.
    parts: Tensor  # (M, K, parts, C)
    weights: Tensor  # (M, K), summing to 1, and low for an exemplar that is unlike the rest.
    statistics: Tensor  # (M, 3): the exemplars' mean cosine to each other, 1 / K, and whether U > 0.


@dataclass(frozen=True)
class ExemplarPriors:
    """What M concepts' exemplars say of how their objects appear in a scene."""

    means: Pair  # The mean patch as seen in the exemplar's own scene or, for a bare crop, as cropped.
    intermediates: Pair  # The same, of the intermediate features.
    colours: Tensor  # (M, K, 3)
    log_aspects: Tensor  # (M, K), of width over height.
    log_sides: Tensor  # (M, B), for the B exemplars whose scale is known, in cells of the view that is searched.


Batched = TypeVar("Batched", Prompts, ExemplarPriors)


def concatenate(parts: Sequence[Batched]) -> Batched:
    """Make one batch of concepts that have equal numbers of exemplars."""

    def join(values: Sequence[Any]) -> Any:
        return (
            tuple(map(torch.cat, zip(*values, strict=True))) if isinstance(values[0], tuple) else torch.cat([*values])
        )

    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return parts[0] if len(parts) == 1 else type(parts[0])(*map(join, fields))


def compare(queries: Tensor, pair: Pair, weights: Tensor) -> Tensor:
    """Compare unit `queries` (N, C) with M concepts, whose exemplars have these `weights` (M, K).

    Returns (M, N, 4): the cosine to the exemplars' weighted mean, the mean and the best cosine to single exemplars,
    and how near the closest counter-example comes to that best one.
    """
    like, unlike = pair
    cosines = F.linear(torch.cat(pair, 1), queries).float()
    liked, unliked = cosines.split([like.shape[1], unlike.shape[1]], 1)
    mean, best = (weights[..., None] * liked).sum(1), liked.amax(1)
    length = (weights[..., None] * like).sum(1).norm(dim=-1, keepdim=True).clamp(min=1e-3)
    negative = F.softplus(unliked.amax(1) - best, beta=10) if unlike.shape[1] else torch.zeros_like(best)
    return torch.stack([mean / length, mean, best, negative], -1)


def compare_scalars(queries: Tensor, exemplars: Tensor) -> Tensor:
    """Compare log sizes, log aspects or colour values (N,) with the exemplars' (M, K).

    Returns (M, N, 4), all 0 if K is 0: the signed gap to the exemplars' mean, that gap in units of their spread, the
    gap to the nearest one, and how alike they are.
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
