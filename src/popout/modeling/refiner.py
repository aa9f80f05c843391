"""From a concept's evidence on the grid to one box for each instance.

The box head knows no concepts: a bag or a hand gets the box of the person. So each peak of the concept's map proposes
a box too, and a small network moves and rates every proposal by how the map and the patches' likenesses lie in and
around it. It sees no features, and so knows no class.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.prompts import ExemplarPriors, compare_measures
from popout.structures.features import cell_centres
from popout.structures.grid_boxes import paired_iou

SAMPLES, REACH = 10, 1.8  # across a box and its surroundings, and their side in the box's
MAPS, FACTS, WIDTH, ROUNDS = 6, 16, 128, 2
MOST = 200  # proposals of each sort
FAINT = 0.03  # of the best cell's evidence: weaker cells propose nothing


@dataclass(frozen=True)
class Proposals:
    seeds: Tensor  # (Q,), the cell that each came from
    xyxy: Tensor  # (Q, 4) in cells


def propose(survey: ImageFeatures, evidence: HeadOutputs, setting: ExemplarPriors, concept: int) -> Proposals:
    """A box for each group of cells that agree on one; and at each peak, its blob and the exemplars' shape."""
    right = evidence.box_right[concept].sigmoid()
    leaders = _best(right, right >= (survey.agreeing * right).amax(1))
    votes = survey.agreeing[leaders] * right**2 + 1e-20
    voted = votes @ survey.xyxy / votes.sum(1, keepdim=True)
    cosines = evidence.cosines[concept]
    shown = evidence.on_object[concept].sigmoid() * (4 * (cosines - cosines.max())).exp() + 1e-20
    peaks = _best(shown, shown >= F.max_pool2d(shown.view(1, *survey.shape), 3, 1, 1).flatten())
    bond = 2 * (survey.cosines[peaks] - 1) + 3 * survey.binding[:, peaks].sum(0)
    mass = (shown / shown[peaks, None]).clamp(max=1) * bond.exp()
    mass = (mass - 0.1).clamp(min=0)
    mass, places = mass / mass.sum(1, keepdim=True).clamp(min=1e-6), cell_centres(*survey.shape, right.device)
    centres = mass @ places
    halves = (3 * (mass @ places**2 - centres**2).clamp(min=0) + 0.25).sqrt()  # of an evenly filled box
    # In a row of bottles the blob is the row: the exemplars' shape, as large as fits in it, is one of them.
    shape = (setting.log_aspects[concept].mean() * halves.new_tensor([0.5, -0.5])).exp()
    sides = setting.log_sides[concept]
    shaped = shape * (sides.mean().exp() / 2 if len(sides) else (halves / shape).amin(1, keepdim=True))
    play = (halves - shaped).clamp(min=0)
    middles = places[peaks].clamp(centres - play, centres + play)
    around = [torch.cat([middle - half, middle + half], 1) for middle, half in ((centres, halves), (middles, shaped))]
    return Proposals(torch.cat([leaders, peaks, peaks]), torch.cat([voted, *around]))


def _best(values: Tensor, eligible: Tensor) -> Tensor:
    chosen = (eligible & (values >= FAINT * values.max())).nonzero()[:, 0]
    return chosen[values[chosen].argsort(descending=True, stable=True)[:MOST]]


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(
            nn.Sequential(
                nn.Linear(MAPS * SAMPLES**2 + FACTS, WIDTH),
                nn.GELU(),
                nn.Linear(WIDTH, WIDTH),
                nn.GELU(),
                nn.Linear(WIDTH, 5),
            )
            for _ in range(ROUNDS)
        )

    def forward(
        self, survey: ImageFeatures, evidence: HeadOutputs, setting: ExemplarPriors, concept: int, proposals: Proposals
    ) -> tuple[Tensor, Tensor]:
        """Each round's xyxy in cells (ROUNDS, Q, 4), and its logit that the box is an instance (ROUNDS, Q)."""
        seeds, xyxy, (rows, columns) = proposals.seeds, proposals.xyxy, survey.shape
        shown, cosines = evidence.on_object[concept].sigmoid(), evidence.cosines[concept]
        fit = (1 + 2.5 * (cosines - cosines[seeds, None])).clamp(0, 1.5)
        fixed = torch.cat([torch.stack([shown.expand_as(fit), fit], 1), survey.likeness(seeds)], 1)
        of_seed = [evidence.box_right[concept, seeds] / 4, shown[seeds], 4 * (cosines[seeds] - cosines.max())]
        of_seed.append(evidence.known[concept].expand(len(seeds)))
        places, extent = cell_centres(rows, columns, xyxy.device)[seeds], xyxy.new_tensor([columns, rows])
        steps = torch.linspace(-REACH / 2, REACH / 2, SAMPLES, device=xyxy.device)
        offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
        boxes, logits = [], []
        for refine in self.rounds:
            centre, size = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=0.3)
            agreement = paired_iou(xyxy[:, None], survey.xyxy)
            maps = torch.cat([fixed, agreement[:, None]], 1).unflatten(2, (rows, columns))
            points = 2 * (centre[:, None, None] + offsets * size[:, None, None]) / extent - 1
            seen = F.grid_sample(maps, points, align_corners=False).flatten(1)
            width, height = size.log().T
            facts = [
                torch.stack(of_seed, 1),
                (places - centre) / size,
                size.log() / 2,
                compare_measures(width - height, setting.log_aspects[concept, None])[0],
                compare_measures((width + height) / 2, setting.log_sides[concept, None])[0],
            ]
            answer = refine(torch.cat([seen - 0.3, 3 * torch.cat(facts, 1)], 1))
            edges = (0.1 * answer[:, :4]).clamp(-0.45, 0.45) + xyxy.new_tensor([-0.5, -0.5, 0.5, 0.5])
            moved = centre.tile(2) + edges * size.tile(2)  # never reversed or empty
            boxes.append(moved)
            logits.append(answer[:, 4])
            xyxy = moved.detach()
        return torch.stack(boxes), torch.stack(logits)
