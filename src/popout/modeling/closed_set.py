"""The head that `popout train` fits to the user's own classes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import ModelConfig
from popout.modeling.box_refiner import BoxRefiner, Refined
from popout.modeling.matching import PRIOR_CHANNELS
from popout.modeling.proposer import MAP_CHANNELS, Proposals, Proposer
from popout.modeling.region_heads import RegionHeads, best_proposals
from popout.structures.features import Features
from popout.structures.grid_boxes import cell_coverage, clip_to_grid

DROPOUT = 0.25  # Share of a view's feature channels that training hides.


class Detections(NamedTuple):
    """R boxes in each of V views, some of which are padding."""

    valid: Tensor  # (V, R), false for padding.
    xyxy: Tensor  # (V, R, 4), in cells.
    scores: Tensor  # (V, R)
    labels: Tensor  # (V, R), the index of each box's class.


def cell_features(features: Features) -> Tensor:
    """Return what the head reads of each cell (..., rows, columns, 2 C + 3): two blocks' features, and its colour."""
    return torch.cat([features.patches, features.intermediate, features.colours], -1)


class ClosedSetHead(nn.Module):
    """A copy of the proposer and the box refiner that reads the encoder's features in place of their similarities.

    It starts from their weights, so it knows how to box an object before it has seen one of the user's. Linear layers
    beside it say whether a cell shows one of the K classes, and which.
    """

    mean: Tensor
    scale: Tensor
    prior: Tensor  # (PRIOR_CHANNELS,), the size and shape of the user's objects, as the proposer reads exemplars'.

    def __init__(self, config: ModelConfig, classes: int, start: RegionHeads) -> None:
        super().__init__()
        self.config, channels = config.ranker, 2 * config.encoder.width + 3
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("prior", torch.zeros(PRIOR_CHANNELS))
        self.proposer, self.refiner = Proposer(config.ranker), BoxRefiner(config.ranker)
        self.proposer.load_state_dict(start.proposer.state_dict())
        self.refiner.load_state_dict(start.refiner.state_dict())
        self.proposer.embed_concept = nn.Conv2d(channels, config.ranker.proposer_width, 1)
        self.probe, self.classify = _OrientedLinear(channels, 1 + classes), _OrientedLinear(MAP_CHANNELS, classes)
        self.to(next(start.parameters()).device).eval()

    def forward(self, cells: Tensor, view_maps: Tensor, turned: Tensor | None = None) -> tuple[Proposals, Tensor]:
        """Return one proposal from each of the N cells of V views, and the logits (V, N, K) of its class.

        `cells` are from `cell_features`. In training, `turned` (V,) says which views are mirrored or rotated.
        """
        scale = F.dropout(self.scale.expand(len(cells), 1, 1, -1), DROPOUT, self.training)
        cells = (cells - self.mean).mul_(scale)
        proposals = self.proposer(view_maps, cells.movedim(-1, 1)[:, None], self.prior.expand(len(cells), 1, -1))
        probed = self.probe(cells.flatten(1, 2), turned) / 4
        class_logits = probed[..., 1:] + self.classify(proposals.maps.flatten(1, 2).flatten(2).mT, turned)
        return proposals._replace(logits=proposals.logits + probed[:, None, :, 0]), class_logits

    def refine(self, pixels: Tensor, proposals: Proposals, xyxy: Tensor) -> Refined:
        """Refine R boxes (V, R, 4) in each view, whose `pixels` are (V, H, W, 3) uint8. The result has V R rows."""
        pixels, priors = pixels.movedim(-1, 1).contiguous() / 255 - 0.5, self.prior.expand(*xyxy.shape[:2], -1)
        return self.refiner(xyxy.flatten(0, 1), *self.refiner.windows(pixels, proposals.maps[:, 0], priors, xyxy))

    def detect(self, cells: Tensor, view_maps: Tensor, pixels: Tensor, iou_share: float) -> Detections:
        """Propose, refine and classify the boxes of V views. `iou_share` is the refiner's weight in their scores."""
        (proposals, class_logits), (rows, columns) = self(cells, view_maps), view_maps.shape[-2:]
        _, chosen, xyxy, valid = best_proposals(proposals, rows, columns, self.config)
        for _ in range(self.config.rounds):
            refined = self.refine(pixels, proposals, xyxy)
            xyxy = clip_to_grid(refined.xyxy.view_as(xyxy), rows, columns)
        chances = proposals.logits.sigmoid()
        voters = F.normalize(cell_coverage(xyxy, rows, columns) ** 2 * (chances + 0.01), p=1, dim=-1)
        certainty, labels = (voters @ class_logits.to(voters.dtype)).float().softmax(-1).max(-1)
        ious = refined.iou_logits.view_as(certainty).sigmoid()
        scores = chances[:, 0].gather(1, chosen) ** (1 - iou_share) * ious**iou_share * certainty
        return Detections(valid, xyxy, scores, labels)


class _OrientedLinear(nn.Module):
    """A linear layer that starts at 0, and adds a second one in the training views that are mirrored or rotated.

    Such views teach most classes well. Where orientation is what makes a class, as with a left and a right arrow, the
    second layer takes up the contradiction and leaves the first one right.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, values: Tensor, turned: Tensor | None) -> Tensor:
        """Map `values` (V, N, inputs) to (V, N, outputs)."""
        if turned is None:
            return F.linear(values, self.weight[0], self.bias[0, 0])
        weight, bias = (both[0] + turned[:, None, None] * both[1] for both in (self.weight, self.bias))
        return torch.baddbmm(bias, values, weight.mT)
