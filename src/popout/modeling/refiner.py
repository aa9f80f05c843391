"""From the detector's outputs on the grid to one box for each instance.

The box head is class-agnostic, so a bag or a hand gets the box of the person. Therefore each peak of the concept's map
proposes boxes too, and a small network moves and rates every proposal by how the map and the patches' similarities lie
in and around it. It sees no features, and so can't favour any class.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import RefinerConfig
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.prompts import ExemplarPriors, compare_scalars
from popout.structures.features import cell_centres
from popout.structures.grid_boxes import pairwise_iou

MAPS, SCALARS = 6, 16  # The network's inputs: maps that are sampled around each box, and numbers that describe it.


@dataclass(frozen=True)
class Proposals:
    """Q candidate boxes for one concept."""

    seeds: Tensor  # (Q,), the cell that each came from.
    xyxy: Tensor  # (Q, 4), in cells.


class Refiner(nn.Module):
    """Proposes, moves and rates boxes. `concept` is an index into the batch that `outputs` and `priors` hold."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config, inputs, width = config, MAPS * config.samples**2 + SCALARS, config.width
        self.rounds = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 5))
            for _ in range(config.rounds)
        )

    def propose(self, image: ImageFeatures, outputs: HeadOutputs, priors: ExemplarPriors, concept: int) -> Proposals:
        """Propose the box of each group of agreeing cells and, at each peak, its blob and a box of exemplars' shape."""
        box_scores = outputs.box_logits[concept].sigmoid()
        leaders = self._best(box_scores, box_scores >= (image.same_box * box_scores).amax(1))
        votes = image.same_box[leaders] * box_scores**2 + 1e-20
        voted = votes @ image.xyxy / votes.sum(1, keepdim=True)
        cosines = outputs.cosines[concept]
        heat = outputs.mask_logits[concept].sigmoid() * (4 * (cosines - cosines.max())).exp() + 1e-20
        peaks = self._best(heat, heat >= F.max_pool2d(heat.view(1, *image.shape), 3, 1, 1).flatten())
        link = 2 * (image.cosines[peaks] - 1) + 3 * image.affinity[:, peaks].sum(0)
        mass = ((heat / heat[peaks, None]).clamp(max=1) * link.exp() - 0.1).clamp(min=0)
        mass, places = mass / mass.sum(1, keepdim=True).clamp(min=1e-6), cell_centres(*image.shape, heat.device)
        centres = mass @ places
        halves = (3 * (mass @ places**2 - centres**2).clamp(min=0) + 0.25).sqrt()  # As if the box were evenly filled.
        # In a row of bottles the blob is the whole row. The largest box of the exemplars' shape in it is one bottle.
        shape = (priors.log_aspects[concept].mean() * halves.new_tensor([0.5, -0.5])).exp()
        sides = priors.log_sides[concept]
        shaped = shape * (sides.mean().exp() / 2 if len(sides) else (halves / shape).amin(1, keepdim=True))
        slack = (halves - shaped).clamp(min=0)
        middles = places[peaks].clamp(centres - slack, centres + slack)
        around = [torch.cat([point - half, point + half], 1) for point, half in ((centres, halves), (middles, shaped))]
        return Proposals(torch.cat([leaders, peaks, peaks]), torch.cat([voted, *around]))

    def _best(self, scores: Tensor, eligible: Tensor) -> Tensor:
        chosen = (eligible & (scores >= self.config.min_relative_score * scores.max())).nonzero()[:, 0]
        return chosen[scores[chosen].argsort(descending=True, stable=True)[: self.config.max_proposals]]

    def forward(
        self, image: ImageFeatures, outputs: HeadOutputs, priors: ExemplarPriors, concept: int, proposals: Proposals
    ) -> tuple[Tensor, Tensor]:
        """Return each round's xyxy in cells (rounds, Q, 4), and its logit that the box is an instance (rounds, Q)."""
        seeds, xyxy, (rows, columns), reach = proposals.seeds, proposals.xyxy, image.shape, self.config.context / 2
        mask, cosines = outputs.mask_logits[concept].sigmoid(), outputs.cosines[concept]
        fit = (1 + 2.5 * (cosines - cosines[seeds, None])).clamp(0, 1.5)
        fixed = torch.cat([torch.stack([mask.expand_as(fit), fit], 1), image.similarities(seeds)], 1)
        of_seed = [outputs.box_logits[concept, seeds] / 4, mask[seeds], 4 * (cosines[seeds] - cosines.max())]
        of_seed.append(outputs.base_class[concept].expand(len(seeds)))
        places, extent = cell_centres(rows, columns, xyxy.device)[seeds], xyxy.new_tensor([columns, rows])
        steps = torch.linspace(-reach, reach, self.config.samples, device=xyxy.device)
        offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
        boxes, logits = [], []
        for refine in self.rounds:
            centre, size = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=0.3)
            maps = torch.cat([fixed, pairwise_iou(xyxy, image.xyxy)[:, None]], 1).unflatten(2, (rows, columns))
            points = 2 * (centre[:, None, None] + offsets * size[:, None, None]) / extent - 1
            sampled = F.grid_sample(maps, points, align_corners=False).flatten(1)
            width, height = size.log().T
            scalars = [
                torch.stack(of_seed, 1),
                (places - centre) / size,
                size.log() / 2,
                compare_scalars(width - height, priors.log_aspects[concept, None])[0],
                compare_scalars((width + height) / 2, priors.log_sides[concept, None])[0],
            ]
            output = refine(torch.cat([sampled - 0.3, 3 * torch.cat(scalars, 1)], 1))
            edges = (0.1 * output[:, :4]).clamp(-0.45, 0.45) + xyxy.new_tensor([-0.5, -0.5, 0.5, 0.5])
            moved = centre.tile(2) + edges * size.tile(2)  # The clamp keeps a box from being reversed or empty.
            boxes.append(moved)
            logits.append(output[:, 4])
            xyxy = moved.detach()
        return torch.stack(boxes), torch.stack(logits)
