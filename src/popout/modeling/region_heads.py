"""The networks that turn the detector's outputs on one view into ranked regions, as one module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import ModelConfig
from popout.modeling.box_refiner import BoxRefiner
from popout.modeling.descriptors import describe_regions
from popout.modeling.exemplars import Exemplars
from popout.modeling.mask_head import MaskHead
from popout.modeling.proposer import Proposals, Proposer
from popout.modeling.ranker import FEATURES, SNAP_FEATURES, SNAP_OUTPUTS, Ranker, Regions, ranker_inputs
from popout.structures.grid_boxes import cell_coverage, clip_to_grid, pairwise_iou


@dataclass(frozen=True)
class RegionInputs:
    """All that the region heads read of one view of N cells, for M concepts that compete."""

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
    """Return the cells (R,), up to 1, between each box and an edge of the view beyond which the image goes on."""
    gaps = torch.cat([xyxy[:, :2], xyxy.new_tensor(inputs.view.shape[:0:-1]) - xyxy[:, 2:]], 1)
    return gaps.where(inputs.seams, 1).amin(1).clamp(max=1)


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
        """Propose and refine R boxes, running the convolutions in this `precision`.

        Returns their xyxy (R, 4) in cells, and the ranker's inputs (R, M, FEATURES).
        """
        _, rows, columns = inputs.view.shape
        with precision:
            proposals = self.proposer(inputs.view, inputs.concepts, inputs.priors)
            concepts, cells, proposed = self._best(proposals, rows, columns)
            xyxy, around = proposed, (inputs.pixels, proposals.maps[concepts], inputs.priors[concepts])
            for _ in range(self.config.rounds):
                moved, edge_logits, iou_logits = self.refiner(xyxy, *self.refiner.windows(*around, xyxy))
                xyxy = clip_to_grid(moved, rows, columns)
            descriptors = describe_regions(inputs.cells, inputs.pixels, (rows, columns), xyxy)
        inside = F.normalize(cell_coverage(xyxy, rows, columns) ** 2, p=1, dim=1)
        regions = Regions(
            xyxy,
            iou_logits,
            (edge_logits.softmax(2) * edge_logits.log_softmax(2)).sum(2).mean(1),
            proposed,
            inputs.predicted[cells],
            seam_gaps(xyxy, inputs),
            descriptors,
            proposals.logits[:, cells].T,
            (inside @ inputs.concepts.flatten(2).mT).transpose(0, 1),
        )
        known = inputs.exemplars, inputs.priors, inputs.competitors, inputs.cells.mean(1)
        return xyxy, ranker_inputs(regions, *known, self.config)

    def _best(self, proposals: Proposals, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the concept, the cell and the box of each proposal that no better one overlaps, best first."""
        config, (logits, concepts) = self.config, proposals.logits.max(0)
        scores, cells = logits.sigmoid().sort(descending=True, stable=True)
        cells = cells[scores >= scores[0].clamp(max=config.min_proposal_score)]
        xyxy = clip_to_grid(proposals.xyxy[concepts[cells], cells], rows, columns)
        kept = (pairwise_iou(xyxy, xyxy).triu(1).amax(0) <= config.proposal_iou).nonzero()[: config.max_proposals, 0]
        return concepts[cells[kept]], cells[kept], xyxy[kept]
