"""The head that `popout train` fits to the user's own classes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import ModelConfig
from popout.modeling.box_refiner import BoxRefiner, Refined, convolution, window_pixels
from popout.modeling.matching import PRIOR_CHANNELS
from popout.modeling.proposer import MAP_CHANNELS, Proposals, Proposer
from popout.modeling.region_heads import RegionHeads, best_proposals
from popout.modeling.roi import grown
from popout.structures.features import Features
from popout.structures.grid_boxes import as_shares, cell_coverage, clip_to_grid

DROPOUT = 0.25  # Share of a view's feature channels that training hides.
CROP_SAMPLES, CROP_CONTEXT = 32, 1.1  # Pixels across the crop of a box, and its side as a multiple of the box's.


class Detections(NamedTuple):
    """R boxes in each of V views, some of which are padding."""

    valid: Tensor  # (V, R), false for padding.
    xyxy: Tensor  # (V, R, 4), in cells.
    scores: Tensor  # (V, R)
    labels: Tensor  # (V, R), the index of each box's class.


def cell_features(features: Features) -> Tensor:
    """Return what the head reads of each cell (..., rows, columns, 2 C + 3): two blocks' features, and its colour."""
    return torch.cat([features.patches, features.intermediate, features.colours], -1)


def box_crops(pixels: Tensor, xyxy: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Cut boxes (V, R, 4), in cells of grids of this `shape`, out of uint8 `pixels` (V, H, W, 3): (V R, 3, S, S)."""
    return window_pixels(_floats(pixels), as_shares(grown(xyxy, CROP_CONTEXT), *shape), CROP_SAMPLES).flatten(0, 1)


def _floats(pixels: Tensor) -> Tensor:
    return pixels.movedim(-1, 1).contiguous() / 255 - 0.5


class CropClassifier(nn.Module):
    """A small convolutional network that names a box by its pixels, for details that the encoder passes over."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = (3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 48, 2), (48, 48, 1)
        self.layers = nn.Sequential(*(convolution(*layer) for layer in layers))
        self.classify = _zero_linear(48, classes)

    def forward(self, crops: Tensor) -> Tensor:
        """Return the logits (R, K) of R crops from `box_crops`."""
        hidden = self.layers(crops.contiguous(memory_format=torch.channels_last)).mean((2, 3))
        return 2 * self.classify(hidden).float()


class ClosedSetHead(nn.Module):
    """A copy of the proposer and the box refiner that reads the encoder's features in place of their similarities.

    It starts from their weights, so it knows how to box an object before it has seen one of the user's. Linear layers
    beside it say whether a cell shows one of the K classes, and which.
    """

    mean: Tensor
    scale: Tensor
    prior: Tensor  # (PRIOR_CHANNELS,), the size and shape of the user's objects, as the proposer reads exemplars'.
    class_weights: Tensor  # (2,), of the two kinds of `class_logits`.

    def __init__(self, config: ModelConfig, classes: int, start: RegionHeads) -> None:
        super().__init__()
        self.config, channels = config.ranker, 2 * config.encoder.width + 3
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("prior", torch.zeros(PRIOR_CHANNELS))
        self.register_buffer("class_weights", torch.tensor([1.0, 0]))
        self.crop_classifier = CropClassifier(classes) if classes > 1 else None
        self.proposer, self.refiner = Proposer(config.ranker), BoxRefiner(config.ranker)
        self.proposer.load_state_dict(start.proposer.state_dict())
        self.refiner.load_state_dict(start.refiner.state_dict())
        self.proposer.embed_concept = nn.Conv2d(channels, config.ranker.proposer_width, 1)
        self.probe, self.classify = _zero_linear(channels, 1 + classes), _zero_linear(MAP_CHANNELS, classes)
        self.to(next(start.parameters()).device).eval()

    def forward(self, cells: Tensor, view_maps: Tensor) -> tuple[Proposals, Tensor]:
        """Return one proposal from each of the N cells of V views, and the logits (V, N, K) of its class.

        `cells` are from `cell_features`.
        """
        scale = F.dropout(self.scale.expand(len(cells), 1, 1, -1), DROPOUT, self.training)
        cells = (cells - self.mean).mul_(scale)
        proposals = self.proposer(view_maps, cells.movedim(-1, 1)[:, None], self.prior.expand(len(cells), 1, -1))
        probed = self.probe(cells.flatten(1, 2)) / 4
        class_logits = probed[..., 1:] + self.classify(proposals.maps.flatten(1, 2).flatten(2).mT)
        return proposals._replace(logits=proposals.logits + probed[:, None, :, 0]), class_logits

    def refine(self, pixels: Tensor, proposals: Proposals, xyxy: Tensor) -> Refined:
        """Refine R boxes (V, R, 4) in each view, whose `pixels` are (V, H, W, 3) uint8. The result has V R rows."""
        pixels, priors = _floats(pixels), self.prior.expand(*xyxy.shape[:2], -1)
        return self.refiner(xyxy.flatten(0, 1), *self.refiner.windows(pixels, proposals.maps[:, 0], priors, xyxy))

    def class_logits(self, proposals: Proposals, cell_logits: Tensor, pixels: Tensor, xyxy: Tensor) -> Tensor:
        """Return two opinions (V, R, K, 2) of the class of boxes (V, R, 4): their cells' vote, and their crops'."""
        shape = proposals.maps.shape[-2:]
        voters = F.normalize(cell_coverage(xyxy, *shape) ** 2 * (proposals.logits.sigmoid() + 0.01), p=1, dim=-1)
        voted = (voters @ cell_logits.to(voters.dtype)).float()
        if not self.crop_classifier:
            return torch.stack([voted, voted], -1)
        return torch.stack([voted, self.crop_classifier(box_crops(pixels, xyxy, shape)).view_as(voted)], -1)

    def detect(self, cells: Tensor, view_maps: Tensor, pixels: Tensor, iou_share: float) -> Detections:
        """Propose, refine and classify the boxes of V views. `iou_share` is the refiner's weight in their scores."""
        (proposals, cell_logits), (rows, columns) = self(cells, view_maps), view_maps.shape[-2:]
        _, chosen, xyxy, valid = best_proposals(proposals, rows, columns, self.config)
        for _ in range(self.config.rounds):
            refined = self.refine(pixels, proposals, xyxy)
            xyxy = clip_to_grid(refined.xyxy.view_as(xyxy), rows, columns)
        both = self.class_logits(proposals, cell_logits, pixels, xyxy)
        certainty, labels = (both * self.class_weights).sum(-1).softmax(-1).max(-1)
        ious = refined.iou_logits.view_as(certainty).sigmoid()
        scores = proposals.logits[:, 0].sigmoid().gather(1, chosen) ** (1 - iou_share) * ious**iou_share * certainty
        return Detections(valid, xyxy, scores, labels)


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
