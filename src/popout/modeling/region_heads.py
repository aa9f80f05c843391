"""The networks that turn the detector's outputs into ranked regions, as one module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import ModelConfig, RankerConfig
from popout.modeling.box_refiner import BoxRefiner
from popout.modeling.descriptors import describe_regions
from popout.modeling.exemplars import Exemplars
from popout.modeling.mask_head import MaskHead
from popout.modeling.proposer import Proposals, Proposer
from popout.modeling.ranker import FEATURES, SNAP_FEATURES, SNAP_OUTPUTS, Ranker, Regions, ranker_inputs
from popout.structures.grid_boxes import cell_coverage, clip_to_grid, pairwise_iou
from popout.structures.tensors import constant


@dataclass(frozen=True)
class RegionInputs:
    """All that the region heads read of one view of N cells, for M concepts that compete.

    A batch of views has one more dimension in front of each tensor but the last two fields'.
    """

    pixels: Tensor  # (3, H, W), from -0.5 to 0.5.
    view: Tensor  # From `view_maps`.
    concepts: Tensor  # From `concept_maps`.
    priors: Tensor  # (M, PRIOR_CHANNELS)
    cells: Tensor  # (3, N, C), as `describe_regions` takes them.
    predicted: Tensor  # (N, 4), each cell's box from the box head.
    seams: Tensor  # (4,), whether the image goes on beyond the view's left, top, right and bottom edge.
    exemplars: Exemplars  # Of the M concepts, and then of their counter-examples as further concepts.
    competitors: Tensor  # A square matrix that says which of all those compete with each one.


def seam_gaps(xyxy: Tensor, inputs: RegionInputs) -> Tensor:
    """Return the cells (..., R), up to 1, between each box and an edge of the view beyond which the image goes on."""
    gaps = torch.cat([xyxy[..., :2], constant(inputs.view.shape[:-3:-1], xyxy.device) - xyxy[..., 2:]], -1)
    return gaps.where(inputs.seams[..., None, :], 1).amin(-1).clamp(max=1)


class RegionHeads(nn.Module):
    """The heads that are trained on many domains. They see only similarities and pixels, and so suit any model.

    The ranker gives two logits: that a region's box is an instance of a concept, and that it lies on one at all. Boxes
    get their masks from the mask head or, in a model that has the segmenter, are moved to its masks by the snapper.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.proposer, self.refiner = config.ranker, Proposer(config.ranker), BoxRefiner(config.ranker)
        self.ranker, self.mask_head = Ranker(FEATURES, config.ranker.ranker_width, 2), MaskHead(config.mask_head)
        self.snapper = Ranker(SNAP_FEATURES, config.segmenter.snapper_width, SNAP_OUTPUTS)
        self.eval()

    def regions(self, inputs: RegionInputs, precision: torch.autocast) -> tuple[Tensor, Tensor]:
        """Propose and refine the R boxes of one view, running the convolutions in this `precision`.

        Returns their xyxy (R, 4) in cells, and the ranker's inputs (R, M, FEATURES).
        """
        xyxy, features, valid = self.padded_regions(inputs, self.propose(inputs, precision), precision)
        return xyxy[valid], features[valid]

    def propose(self, inputs: RegionInputs, precision: torch.autocast) -> Proposals:
        """Return each cell's proposal for each concept."""
        with precision:
            return self.proposer(inputs.view, inputs.concepts, inputs.priors)

    def padded_regions(
        self, inputs: RegionInputs, proposals: Proposals, precision: torch.autocast
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Do as `regions` for a view or a batch of views, and also return which regions (..., R) aren't padding.

        On a GPU, R is always the most that a view can have, so that the host never waits to learn a shape.
        """
        rows, columns = inputs.view.shape[-2:]
        with precision:
            concepts, cells, proposed, valid = best_proposals(proposals, rows, columns, self.config)
            maps, priors = (_rows(values, concepts) for values in (proposals.maps.contiguous(), inputs.priors))
            xyxy = proposed
            for _ in range(self.config.rounds):
                refined = self.refiner(xyxy.flatten(0, -2), *self.refiner.windows(inputs.pixels, maps, priors, xyxy))
                moved, edge_logits, iou_logits = (values.unflatten(0, valid.shape) for values in refined)
                xyxy = clip_to_grid(moved, rows, columns)
            descriptors = describe_regions(inputs.cells, inputs.pixels, (rows, columns), xyxy)
        inside = F.normalize(cell_coverage(xyxy, rows, columns) ** 2, p=1, dim=-1)
        regions = Regions(
            valid,
            xyxy,
            iou_logits,
            (edge_logits.softmax(-1) * edge_logits.log_softmax(-1)).sum(-1).mean(-1),
            proposed,
            _rows(inputs.predicted, cells),
            seam_gaps(xyxy, inputs),
            descriptors,
            _rows(proposals.logits.mT, cells),
            (inside @ inputs.concepts.flatten(-2).flatten(-3, -2).mT).unflatten(-1, inputs.concepts.shape[-4:-2]),
        )
        known = inputs.exemplars, inputs.priors, inputs.competitors, inputs.cells.mean(-2)
        return xyxy, ranker_inputs(regions, *known, self.config), valid


def best_proposals(
    proposals: Proposals, rows: int, columns: int, config: RankerConfig
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the proposals that no better one overlaps, best first: their concepts, cells, boxes and validity."""
    logits, concepts = proposals.logits.max(-2)
    scores, cells = logits.sigmoid().sort(descending=True, stable=True)
    likely = _trimmed(scores >= scores[..., :1].clamp(max=config.min_proposal_score))
    cells = cells[..., : likely.shape[-1]]
    concepts = concepts.gather(-1, cells)
    xyxy = clip_to_grid(_rows(proposals.xyxy.flatten(-3, -2), concepts * rows * columns + cells), rows, columns)
    alone = likely & (pairwise_iou(xyxy, xyxy).triu(1).amax(-2) <= config.proposal_iou)
    valid, kept = alone.byte().sort(descending=True, stable=True)
    valid = _trimmed(valid[..., : config.max_proposals].bool())
    kept = kept[..., : valid.shape[-1]] * valid
    return concepts.gather(-1, kept), cells.gather(-1, kept), _rows(xyxy, kept), valid


def _trimmed(valid: Tensor) -> Tensor:
    """On a CPU, drop the places (..., R) at the end that no view uses. On a GPU, that would make the host wait."""
    return valid[..., : max(1, int(valid.sum(-1).max()))] if valid.is_cpu else valid


def _rows(values: Tensor, indices: Tensor) -> Tensor:
    """Select R of the K rows of `values` (..., K, ...) in each view, by their `indices` (..., R)."""
    if indices.dim() == 1:
        return values[indices]
    return values[torch.arange(len(indices), device=indices.device)[:, None], indices]
