"""The concepts of one search as batches of tensors, which are made once and serve all of its views."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.config import TilingConfig
from popout.inference.top_down.support import SupportFeatures
from popout.inference.top_down.view_plan import expected_side
from popout.modeling.exemplars import Exemplars
from popout.modeling.prompts import ExemplarPriors, Prompts, concatenate, known_moments
from popout.structures.tensors import map_tensors, upload

CONCEPT_BATCH = 24  # Concepts in one pass of the detector.


@dataclass(frozen=True)
class ConceptBatch:
    """Concepts with equal numbers of exemplars and of counter-examples, as the detector reads them."""

    prompts: Prompts
    priors: ExemplarPriors
    log_image_sides: Tensor

    def priors_in(self, scales: Tensor, max_ratio: float) -> ExemplarPriors:
        """Return the priors with the exemplars' sizes in cells of views that have these `Views.scales`.

        A size counts only if its image's side is within `max_ratio` of the view's, as with frames from one camera.
        """
        zooms, log_sides = _in_views(self.priors.log_sides, self.log_image_sides, scales, max_ratio)
        return replace(self.priors, log_sides=log_sides.masked_fill(zooms.isnan(), torch.nan))


@dataclass(frozen=True)
class Competition:
    """M concepts that compete for each object, as the region heads read them."""

    # (2, M): each one's place among the detector's outputs, and its counter-examples' place or else its own again.
    places: Tensor
    exemplars: Exemplars  # Of the M concepts, and then of their counter-examples as further concepts.
    liked: int  # How many of those exemplars are the M concepts'.
    competitors: Tensor  # A square matrix that says which of all those concepts compete with each one.
    log_sizes: Tensor  # (3, M, K): each exemplar's aspect, side and image side, padded with NaN.
    small: bool  # Whether the boxed exemplars of any of the concepts call for tiles.

    @property
    def liked_exemplars(self) -> Exemplars:
        """The exemplars without the counter-examples."""
        return map_tensors(lambda values: values[: self.liked], self.exemplars)

    def size_priors(self, scales: Tensor, max_ratio: float) -> Tensor:
        """Return what the exemplars say of their objects' size and shape in views: (..., M, PRIOR_CHANNELS).

        They are the mean log side in cells (less 1.5), the mean log aspect, whether the side is known, the spreads of
        side and aspect, how far the images' own sizes differ, and 1 / K. Objects keep their share of the image.
        """
        log_aspects, log_sides, log_image_sides = self.log_sizes
        zooms, log_sides = _in_views(log_sides, log_image_sides, scales, max_ratio)
        known, side, side_variance = known_moments(log_sides + zooms - 1.5)
        count, aspect, aspect_variance = known_moments(log_aspects)
        spreads = side_variance.sqrt(), aspect_variance.sqrt(), known_moments(zooms.abs())[1]
        channels = side, aspect, (known > 0).float(), *(3 * spread for spread in spreads), 1 / count
        return torch.cat(torch.broadcast_tensors(*channels), -1)


@dataclass(frozen=True)
class Sought:
    """One or more competitions. The detector runs once for all their concepts, on `batches` in turn."""

    batches: list[ConceptBatch]
    competitions: list[Competition]

    @classmethod
    def of(cls, competitions: Sequence[Sequence[SupportFeatures]], tiling: TilingConfig) -> Sought:
        """Batch the concepts of each competition."""
        by_shape = defaultdict(list)
        for one in dict.fromkeys(one for supports in competitions for one in _with_negatives(supports)):
            by_shape[one.priors.means[0].shape, one.priors.means[1].shape].append(one)
        chunks = [
            same[start : start + CONCEPT_BATCH]
            for same in by_shape.values()
            for start in range(0, len(same), CONCEPT_BATCH)
        ]
        places = {one: place for place, one in enumerate(one for chunk in chunks for one in chunk)}
        batches = [
            concatenate([ConceptBatch(one.prompts, one.priors, one.log_image_sides) for one in chunk])
            for chunk in chunks
        ]
        return cls(batches, [_competition(supports, places, tiling) for supports in competitions])


def _competition(
    supports: Sequence[SupportFeatures], places: dict[SupportFeatures, int], tiling: TilingConfig
) -> Competition:
    every, count, device = _with_negatives(supports), len(supports), supports[0].log_image_sides.device
    competitors = np.zeros((len(every), len(every)), bool)
    competitors[:count, :count] = ~np.eye(count, dtype=bool)
    competitors[[i for i, one in enumerate(supports) if one.negatives], list(range(count, len(every)))] = True
    sizes = [torch.cat([one.priors.log_aspects, one.priors.log_sides, one.log_image_sides]) for one in supports]
    most = max(each.shape[1] for each in sizes)
    return Competition(
        upload(list(np.array([(places[one], places[one.negatives or one]) for one in supports]).T), device),
        Exemplars.join([one.regions for one in every], range(len(every))),
        sum(each.shape[1] for each in sizes),
        upload(list(competitors), device),
        torch.stack([F.pad(each, (0, most - each.shape[1]), value=torch.nan) for each in sizes], 1),
        any(math.isfinite(expected_side(one.contexts, 1, tiling)) for one in supports),
    )


def _with_negatives(supports: Sequence[SupportFeatures]) -> list[SupportFeatures]:
    return [*supports, *(support.negatives for support in supports if support.negatives)]


def _in_views(log_sides: Tensor, log_image_sides: Tensor, scales: Tensor, max_ratio: float) -> tuple[Tensor, Tensor]:
    """Return the log zoom from each exemplar's image to each view's, or NaN past `max_ratio`, and its side in cells."""
    image, cell = scales[..., None, None].unbind(-3)
    zooms = image - log_image_sides
    return zooms.where(zooms.abs() < math.log(max_ratio) + 1e-5, torch.nan), log_sides - cell
