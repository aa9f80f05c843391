"""The ranker, which scores each region of a view for each concept, knowing the other concepts."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from popout.config import RankerConfig
from popout.modeling.descriptors import DESCRIPTORS, centred
from popout.modeling.exemplars import Exemplars
from popout.modeling.matching import CONCEPT_CHANNELS, PRIOR_CHANNELS, cholesky, solve
from popout.structures.boxes import area, paired_intersection, paired_iou
from popout.structures.grid_boxes import pairwise_iou

FEATURES = 9 * DESCRIPTORS + CONCEPT_CHANNELS + PRIOR_CHANNELS + 29
NOISE = 0.6  # Training adds this much to standardised inputs, or the ranker would learn each domain by heart.
# The network that snaps boxes to masks gives a change in the score's logit, and a weight for each of three boxes.
SNAP_FEATURES, SNAP_OUTPUTS = 20, 4


@dataclass(frozen=True)
class Regions:
    """R candidate objects in one view, and what is known of each for M concepts. Boxes are in cells.

    A batch of views has one more dimension in front, and pads each view's list by repeating its first region.
    """

    valid: Tensor  # (R,), false for such padding.
    xyxy: Tensor  # (R, 4), refined.
    iou_logits: Tensor  # (R,), the box refiner's trust in those boxes.
    sharpness: Tensor  # (R,), the negative entropy of their edges' places.
    proposed: Tensor  # (R, 4), as the proposer gave them.
    predicted: Tensor  # (R, 4), as the box head gave them.
    seam_gaps: Tensor  # (R,), the distance to the nearest edge of the view beyond which the image goes on.
    descriptors: list[Tensor]  # Each (R, D), from `describe_regions`.
    logits: Tensor  # (R, M), the proposer's.
    maps: Tensor  # (R, M, CONCEPT_CHANNELS), the means of `concept_maps` in the boxes.


def ranker_inputs(
    regions: Regions, exemplars: Exemplars, priors: Tensor, competitors: Tensor, centres: Tensor, config: RankerConfig
) -> Tensor:
    """Return the FEATURES numbers by which each region is ranked for each concept: (..., R, M, FEATURES).

    `priors` is (..., M, PRIOR_CHANNELS), and `centres` (..., 3, C) are the view's mean features. `competitors` says
    which concepts compete with each one. It and `exemplars` may list more than M: counter-examples, which only compete.
    """
    offsets, concepts, priors = config.centring_share * centres, regions.logits.shape[-1], priors[..., None, :, :]
    queries, known = centred(regions.descriptors, offsets), centred(exemplars.descriptors, offsets)
    cosines = torch.stack([query @ one.mT for query, one in zip(queries, known, strict=True)], -3)
    mutual = torch.stack([one @ one.mT for one in known], -3)
    similarities = _similarities(cosines, mutual, exemplars, competitors, config.ridge)[..., :concepts, :]
    chances = regions.logits.sigmoid()
    width, height = (regions.xyxy[..., 2:] - regions.xyxy[..., :2]).log().split(1, -1)
    side, aspect = (width + height) / 2 - 1.5, width - height
    side_gap, aspect_gap = (side - priors[..., 0]) * priors[..., 2], aspect - priors[..., 1]
    of_region = [regions.iou_logits, regions.sharpness, regions.seam_gaps.clamp(-1, 1), side[..., 0]]
    of_region += [aspect[..., 0].abs(), *(paired_iou(regions.xyxy, b) for b in (regions.proposed, regions.predicted))]
    of_pair = [
        regions.logits,
        chances,
        _lead(chances, competitors[:concepts, :concepts]),
        chances - chances.amax(-2, keepdim=True),
        side_gap,
        side_gap.abs(),
        aspect_gap.abs(),
        competitors[:concepts].any(1).float(),
        (chances * regions.valid[..., None]).sum(-2, keepdim=True).log1p(),
        regions.logits.amax(-1, keepdim=True),
    ]
    alike = (queries[0] @ queries[0].mT + queries[1] @ queries[1].mT) / 2
    parts = [
        similarities,
        regions.maps,
        priors,
        torch.stack(of_region, -1)[..., None, :],
        torch.stack(torch.broadcast_tensors(*of_pair), -1),
        _neighbours(regions, chances, similarities[..., :2].mean(-1), alike),
    ]
    return torch.cat([part.expand(*chances.shape, -1) for part in parts], -1)


def _lead(values: Tensor, competitors: Tensor) -> Tensor:
    """Return how far each concept's `values` (..., M) are above its best competitor's, or 0 if it has none."""
    return (values - values[..., None, :].where(competitors, -9).amax(-1)) * competitors.any(1)


def _similarities(cosines: Tensor, mutual: Tensor, exemplars: Exemplars, competitors: Tensor, ridge: float) -> Tensor:
    """Summarise the `cosines` (..., D, R, E) of regions to exemplars, by each of D descriptors: (..., R, M, 9 D).

    The exemplars' `mutual` cosines (..., D, E, E) say how far each descriptor can be trusted for each concept.
    """
    count, owners = len(competitors), exemplars.concepts
    mean, best = (exemplars.per_concept(cosines, count, reduce, -1) for reduce in ("mean", "amax"))
    itself = torch.eye(len(owners), device=owners.device)
    siblings = (owners[:, None] == owners).float() - itself
    alike = (mutual * siblings).sum(-1) / siblings.sum(1).clamp(min=1)
    confusable = mutual.where(competitors[owners][:, owners], 0).amax(-1)
    alike, confusable = (exemplars.per_concept(each, count, "mean", -1)[..., None, :] for each in (alike, confusable))
    targets = (owners[:, None] == torch.arange(count, device=owners.device)).float()
    fitted = cosines @ solve(cholesky(mutual + ridge * itself), targets)
    leads = [_lead(values, competitors) for values in (mean, best, fitted)]
    channels = [mean, best, fitted, *leads, mean - mean.amax(-2, keepdim=True), alike, confusable]
    return torch.cat(torch.broadcast_tensors(*channels), -3).movedim(-3, -1)


def _neighbours(regions: Regions, chances: Tensor, cosines: Tensor, mutual: Tensor) -> Tensor:
    """Set each region beside those that overlap it, hold it, lie in it, or look like it: (..., R, M, 12).

    `chances` and `cosines` (..., R, M) rate the regions for the concepts, and `mutual` (..., R, R) are their cosines.
    """

    def best(weights: Tensor, values: Tensor) -> Tensor:
        return (weights[..., None, :] * values.mT.contiguous()[..., None, :, :]).amax(-1)

    xyxy = regions.xyxy
    others = (1 - torch.eye(xyxy.shape[-2], device=xyxy.device)) * regions.valid[..., None, :]
    shared, overlap = paired_intersection(xyxy[..., None, :], xyxy[..., None, :, :]), pairwise_iou(xyxy, xyxy)
    held, channels = (shared / area(xyxy)[..., None] > 0.75) & (overlap < 0.5), []
    for related in (others * relation for relation in (overlap >= 0.5, held, held.mT)):
        nearest = best(related, 1 + cosines)
        channels += [best(related, chances), (nearest - 1 - cosines) * (nearest > 0), (related @ chances).log1p()]
    apart = others * (overlap < 0.2) * (10 * (mutual - 1)).exp()
    weights = apart / (apart.sum(-1, keepdim=True) + 0.01)
    return torch.stack([*channels, weights @ chances, weights @ cosines, best(apart, chances)], -1)


class Ranker(nn.Module):
    """A multi-layer perceptron on standardised inputs."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.layers = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(inputs, width),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, outputs),
        )

    def standardise(self, inputs: Tensor) -> None:
        """Record the mean and the deviation of the training `inputs` (N, inputs)."""
        self.mean.copy_(inputs.mean(0))
        self.deviation.copy_(inputs.std(0) + 1e-3)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` (..., inputs) to (..., outputs)."""
        standardised = ((inputs - self.mean) / self.deviation).clamp(-5, 5)
        return self.layers(standardised + NOISE * torch.randn_like(standardised) if self.training else standardised)
