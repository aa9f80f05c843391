"""The exemplars of several concepts as one flat batch, which the proposer and the ranker compare regions with.

E is the number of exemplars, M of concepts, and C of the encoder's channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.roi import crop_and_resize, grown
from popout.structures.features import Features

# A template is a 7 x 7 grid: 5 x 5 points inside an exemplar's box, and a ring around it. These are the points'
# distances from the box's centre along each axis, as shares of its side.
TEMPLATE_STEPS = (-0.8, -0.4, -0.2, 0.0, 0.2, 0.4, 0.8)


@dataclass(frozen=True)
class Exemplars:
    """E exemplars, each of which belongs to a concept."""

    templates: Tensor  # (E, 2, 49, C), from `sample_templates`.
    colours: Tensor  # (E, 49, 3), at the same points.
    descriptors: list[Tensor]  # Each (E, D), from `describe_regions`.
    concepts: Tensor  # (E,), the index of each one's concept.

    @classmethod
    def join(cls, parts: Sequence[Exemplars], concepts: Sequence[int]) -> Exemplars:
        """Concatenate batches, giving all the exemplars of each batch the concept that `concepts` lists for it."""
        return cls(
            torch.cat([part.templates for part in parts]),
            torch.cat([part.colours for part in parts]),
            [torch.cat(each) for each in zip(*(part.descriptors for part in parts), strict=True)],
            torch.cat([torch.full_like(part.concepts, i) for part, i in zip(parts, concepts, strict=True)]),
        )

    def per_concept(self, values: Tensor, count: int, reduce: str, dim: int = 0) -> Tensor:
        """Reduce dimension `dim` of `values`, which lists the exemplars, to `count` concepts by "mean" or "amax"."""
        values = values.movedim(dim, 0)
        index = self.concepts.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        start = values.new_zeros(count, *values.shape[1:])
        return start.scatter_reduce_(0, index, values, reduce, include_self=False).movedim(0, dim)


def unit_cells(view: Features) -> Tensor:
    """Return a view's last and intermediate features as unit vectors (..., 2, N, C)."""
    return F.normalize(torch.stack([view.patches, view.intermediate], -4).flatten(-3, -2).float(), dim=-1)


def sample_templates(view: Features, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features (1, 2, 49, C) and the colours (1, 49, 3) in and around one box.

    `shares` (1, 4) is its xyxy as shares of the view's size. Points outside the view have features of 0.
    """
    cells = unit_cells(view)
    maps = torch.cat([*cells, view.colours.flatten(0, 1).float()], 1).T.unflatten(1, view.shape)
    kept = [round(5 * step) + 4 for step in TEMPLATE_STEPS]
    sampled = crop_and_resize(maps, grown(shares, 1.8), 9)[:, :, kept][..., kept].flatten(2).mT
    features = sampled[..., :-3].unflatten(2, (2, -1)).transpose(1, 2)
    return F.normalize(features, dim=-1), sampled[..., -3:]
