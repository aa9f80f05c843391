"""Concepts in the form that the heads read, and how features are compared with them.

M is the number of concepts, K of each one's exemplars, U of its counter-examples, and C of channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.structures.tensors import map_tensors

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
    log_sides: Tensor  # (..., M, K), in cells of each view that is searched. It is NaN where the scale is unknown.


def concatenate[Batched](parts: Sequence[Batched]) -> Batched:
    """Join prompts or priors into one batch. The concepts must have equal numbers of exemplars."""
    return parts[0] if len(parts) == 1 else map_tensors(lambda *each: torch.cat(each), *parts)


def compare(queries: Tensor, pair: Pair, weights: Tensor) -> Tensor:
    """Compare unit `queries` (..., N, C) with M concepts, whose exemplars have these `weights` (M, K).

    Returns (..., M, N, 4): the cosine to the exemplars' weighted mean, the mean and the best cosine to single
    exemplars, and how near the closest counter-example comes to that best one.
    """
    like, unlike = pair
    cosines = (torch.cat(pair, -2).flatten(-3, -2) @ queries.mT).float().unflatten(-2, (len(weights), -1))
    liked, unliked = cosines.split([like.shape[-2], unlike.shape[-2]], -2)
    mean, best = (weights[..., None] * liked).sum(-2), liked.amax(-2)
    length = (weights[..., None] * like).sum(-2).norm(dim=-1, keepdim=True).clamp(min=1e-3)
    negative = F.softplus(unliked.amax(-2) - best, beta=10) if unlike.shape[-2] else torch.zeros_like(best)
    return torch.stack([mean / length, mean, best, negative], -1)


def known_moments(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, the mean and the variance (..., 1) of those of the `values` (..., K) that aren't NaN.

    All three are 0 where every value is NaN.
    """
    count = (~values.isnan()).sum(-1, keepdim=True)
    mean = values.nansum(-1, keepdim=True) / count.clamp(min=1)
    return count, mean, (values - mean).square().nansum(-1, keepdim=True) / count.clamp(min=1)


def compare_scalars(queries: Tensor, exemplars: Tensor) -> Tensor:
    """Compare log sizes, log aspects or colour values (..., N) with the exemplars' (..., M, K), which may be NaN.

    Returns (..., M, N, 4), all 0 for a concept with no known value: the signed gap to the exemplars' mean, that gap in
    units of their spread, the gap to the nearest one, and how alike they are.
    """
    exemplars = F.pad(exemplars, (0, 1), value=torch.nan)  # K may be 0.
    count, mean, variance = known_moments(exemplars)
    # A few exemplars that agree may do so by chance: the spread starts wide, and narrows as they add up.
    spread, gap = (variance + 0.15 / count.clamp(min=1) ** 1.5).sqrt(), queries[..., None, :] - mean
    nearest = (queries[..., None, None, :] - exemplars.nan_to_num(1e3)[..., None]).abs().amin(-2)
    channels = [gap / 2, gap.abs() / spread / 4, nearest / 2, (0.15 / spread).expand_as(gap)]
    return torch.stack(channels, -1).clamp(-1, 1.5) * (count > 0)[..., None]
