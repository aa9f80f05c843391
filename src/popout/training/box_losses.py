"""The targets and the losses of the proposer and the box refiner. Boxes are xyxy, in cells of a view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.box_refiner import Refined
from popout.modeling.proposer import Proposals
from popout.structures.boxes import area, paired_intersection, paired_iou
from popout.structures.features import cell_centres
from popout.structures.grid_boxes import clip_to_grid, generalised_iou

MIN_VISIBLE = 0.5  # An object is difficult in a view that shows less than this share of it,
MIN_CELLS = 0.5  # or in which its side is fewer cells than this.


@dataclass(frozen=True)
class Truth:
    """The T labelled objects of an image, whether or not they lie in the view."""

    xyxy: Tensor  # (T, 4), in cells of the view.
    concepts: Tensor  # (T,), the index of each one's concept, or -1 if its class is not sought.
    difficult: Tensor  # (T,), true for one that is neither a target nor background.

    def of(self, concepts: Sequence[int]) -> Truth:
        """Return the truth for a search of only these concepts."""
        numbers = torch.full_like(self.concepts, -1)
        for number, concept in enumerate(concepts):
            numbers[self.concepts == concept] = number
        return replace(self, concepts=numbers)


class Assignment(NamedTuple):
    """What each of a view's N cells should predict for each of M concepts."""

    xyxy: Tensor  # (M, N, 4), the box of the instance that the cell lies in.
    weights: Tensor  # (M, N). They sum to 1 over each instance's cells and favour its middle. Background has 0.
    ignored: Tensor  # (M, N), true in a difficult instance.
    objects: Tensor  # (M, N), the index of that instance in the truth.


def assign(truth: Truth, count: int, shape: tuple[int, ...]) -> Assignment:
    """Give each cell of a grid of this `shape` the instance that it lies in, for each of `count` concepts."""
    centres, xyxy = cell_centres(shape[0], shape[1], truth.xyxy.device), clip_to_grid(truth.xyxy, *shape)
    visible = paired_intersection(xyxy, truth.xyxy) / area(truth.xyxy)
    if not len(shown := ((truth.concepts >= 0) & (visible > 0.05)).nonzero()[:, 0]):
        nothing = centres.new_zeros(count, len(centres))
        return Assignment(
            centres.new_tensor([0, 0, 1, 1]).repeat(*nothing.shape, 1), nothing, nothing > 0, nothing.long()
        )
    xyxy = xyxy[shown]
    difficult = truth.difficult[shown] | (visible[shown] < MIN_VISIBLE) | (area(xyxy) < MIN_CELLS**2)
    halves = ((xyxy[:, 2:] - xyxy[:, :2]) / 2).clamp(min=0.6)
    offsets = (centres[:, None] - (xyxy[:, 2:] + xyxy[:, :2]) / 2) / halves
    nearness = (-2 * offsets.square().sum(-1)).exp() * (offsets.abs().amax(-1) < 1)  # (N, T)
    own = truth.concepts[shown] == torch.arange(count, device=xyxy.device)[:, None, None]
    nearest, objects = (nearness * own).max(-1)
    weights = nearest / nearness.sum(0).clamp(min=1e-6)[objects] * ~difficult[objects]
    return Assignment(xyxy[objects], weights, difficult[objects] & (nearest > 0), shown[objects])


def per_view(losses: Tensor, weights: Tensor) -> Tensor:
    """Sum each view's `losses` (..., M, N), so that a crowded view counts for more than a sparse one, but not fully."""
    return losses.sum((-2, -1)) / (weights.sum((-2, -1)) + 1).sqrt() / 2


def proposer_losses(proposals: Proposals, targets: Tensor, weights: Tensor, ignored: Tensor) -> Tensor:
    """Return the losses (2, ...) of each view's scores and boxes. A score should be its box's IoU with its instance."""
    inside, quality = weights > 0, paired_iou(proposals.xyxy.detach(), targets)
    wanted = inside * ((quality - 0.2) / 0.6).clamp(0, 1)
    each = F.binary_cross_entropy_with_logits(proposals.logits, wanted, reduction="none")
    hardness = 0.02 + proposals.logits.detach().sigmoid()
    scores = each * torch.where(inside, (3 * weights).clamp(max=1), hardness * ~ignored) / 3
    return per_view(torch.stack([scores, 2 * weights * (1 - generalised_iou(proposals.xyxy, targets))]), weights)


def jittered(proposed: Tensor, targets: Tensor, inside: Tensor) -> Tensor:
    """Vary `proposed` boxes (..., 4) for the refiner. Some of those `inside` an instance move nearer to its box.

    That is where they would start in a second round of refinement.
    """
    nearer = (3 * torch.rand_like(proposed[..., :1]) - 2).clamp(min=0) * inside[..., None]
    boxes = proposed.lerp(targets, nearer.sqrt())
    jitter = 0.15 * torch.rand_like(boxes[..., :1]) * torch.randn_like(boxes).clamp(-2, 2)
    return boxes + jitter * (boxes[..., 2:] - boxes[..., :2]).tile(2)


def refiner_losses(refined: Refined, places: Tensor, targets: Tensor, valid: Tensor) -> dict[str, Tensor]:
    """Return the losses (R,) of R refined boxes, by name. `places` are their `bin_centres`.

    A box that isn't `valid` has no target, and should be given an IoU of 0.
    """
    overlaps = valid * paired_iou(refined.xyxy.detach(), targets)
    gaps = (places - targets[..., None].clamp(places[..., :1], places[..., -1:])).abs() / places.diff()[..., :1]
    return {
        "refined": 3 * (1 - generalised_iou(refined.xyxy, targets)) * valid,
        "iou": F.binary_cross_entropy_with_logits(refined.iou_logits, overlaps, reduction="none"),
        "edges": -((1 - gaps).clamp(min=0) * refined.edge_logits.log_softmax(2)).sum(2).mean(1) * valid / 2,
    }
