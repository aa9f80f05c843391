"""Training the proposer and the box refiner together, on episodes whose inputs have been computed beforehand."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.modeling.matching import mirrored_maps, transposed_maps
from popout.modeling.proposer import Proposals
from popout.modeling.region_heads import RegionHeads, RegionInputs
from popout.structures.boxes import area, paired_intersection, paired_iou
from popout.structures.features import cell_centres
from popout.structures.grid_boxes import clip_to_grid, generalised_iou
from popout.training.loop import Curves, optimise
from popout.training.muon import Muon
from popout.training.regions.episodes import Truth
from popout.training.regions.examples import Example

VIEWS, CONCEPTS, BOXES = 4, 2, 24  # Views in a step, and concepts and refined boxes in each view.
MIN_VISIBLE = 0.5  # An object is difficult in a view that shows less than this share of it,
MIN_CELLS = 0.5  # or in which its side is fewer cells than this.


def _drawn(example: Example, random: np.random.Generator) -> tuple[RegionInputs, Truth]:
    """Take CONCEPTS of an example's concepts, favouring those in the view, and mirror and transpose it at random."""
    stored, truth = example.stored, example.truth
    shown = truth.concepts[area(clip_to_grid(truth.xyxy, *stored.view.shape[1:])) > 0.5 * area(truth.xyxy)]
    weights = np.array([0.15 + (i in shown) for i in range(len(stored.priors))])
    chosen = random.choice(len(weights), min(CONCEPTS, len(weights)), False, weights / weights.sum()).tolist()
    pixels, view, concepts, priors = (
        stored.pixels,
        stored.view.float(),
        stored.concepts[chosen].float(),
        stored.priors[chosen],
    )
    xyxy = truth.xyxy
    if random.random() < 0.5:
        view, concepts, priors = transposed_maps(view, concepts, priors)
        pixels, xyxy = pixels.mT, xyxy[:, [1, 0, 3, 2]]
    pixels = pixels.contiguous()
    if random.random() < 0.5:
        xyxy = torch.stack([view.shape[2] - xyxy[:, 2], xyxy[:, 1], view.shape[2] - xyxy[:, 0], xyxy[:, 3]], 1)
        pixels, (view, concepts) = pixels.flip(2), mirrored_maps(view, concepts)
    inputs = replace(stored, pixels=(pixels / 255).sub_(0.5), view=view, concepts=concepts, priors=priors)
    return inputs, replace(truth.of(chosen), xyxy=xyxy)


def _assign(truth: Truth, count: int, shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """Give each cell the box (M, N, 4) of the instance that it lies in, for each of `count` concepts.

    Also returns weights (M, N) that sum to 1 over each instance's cells and favour its middle, and the cells to ignore.
    """
    centres, sought = cell_centres(shape[0], shape[1], truth.xyxy.device), truth.concepts >= 0
    xyxy = clip_to_grid(truth.xyxy[sought], *shape)
    visible = paired_intersection(xyxy, truth.xyxy[sought]) / area(truth.xyxy[sought])
    if not len(xyxy := xyxy[shown := visible > 0.05]):
        nothing = centres.new_zeros(count, len(centres))
        return centres.new_tensor([0, 0, 1, 1]).expand(*nothing.shape, 4), nothing, nothing > 0
    difficult = truth.difficult[sought][shown] | (visible[shown] < MIN_VISIBLE) | (area(xyxy) < MIN_CELLS**2)
    halves = ((xyxy[:, 2:] - xyxy[:, :2]) / 2).clamp(min=0.6)
    offsets = (centres[:, None] - (xyxy[:, 2:] + xyxy[:, :2]) / 2) / halves
    nearness = (-2 * offsets.square().sum(-1)).exp() * (offsets.abs().amax(-1) < 1)  # (N, T)
    own = truth.concepts[sought][shown] == torch.arange(count, device=xyxy.device)[:, None, None]
    nearest, objects = (nearness * own).max(-1)
    weights = nearest / nearness.sum(0).clamp(min=1e-6)[objects] * ~difficult[objects]
    return xyxy[objects], weights, difficult[objects] & (nearest > 0)


def _proposer_losses(proposals: Proposals, targets: Tensor, weights: Tensor, ignored: Tensor) -> Tensor:
    """Return the losses (2,) of scores and boxes. A cell's score should be its box's IoU with its instance."""
    inside, quality = weights > 0, paired_iou(proposals.xyxy.detach(), targets)
    wanted = inside * ((quality - 0.2) / 0.6).clamp(0, 1)
    each = F.binary_cross_entropy_with_logits(proposals.logits, wanted, reduction="none")
    hardness = 0.02 + proposals.logits.detach().sigmoid()
    scores = (each * torch.where(inside, (3 * weights).clamp(max=1), hardness * ~ignored)).sum() / 3
    boxes = (weights * (1 - generalised_iou(proposals.xyxy, targets))).sum()
    return torch.stack([scores, 2 * boxes]) / (weights.sum() + 1).sqrt() / 2


def train_boxes(
    heads: RegionHeads, examples: Sequence[Example], steps: int, rate: float, random: np.random.Generator
) -> Curves:
    """Train `heads.proposer` and `heads.refiner`, and return the curves of their losses."""

    def losses() -> dict[str, Tensor]:
        dense, refined = [], []
        for inputs, truth in (_drawn(examples[i], random) for i in random.integers(len(examples), size=VIEWS)):
            with mixed_precision(inputs.view.device):
                proposals = heads.proposer(inputs.view, inputs.concepts, inputs.priors)
            targets, weights, ignored = _assign(truth, len(inputs.priors), inputs.view.shape[1:])
            dense.append(_proposer_losses(proposals, targets, weights, ignored))
            count = min(BOXES, 4 + round(4 * weights.sum().item()))
            drawn = (weights.flatten() + 1e-9).multinomial(count, replacement=True)
            concepts, boxes = drawn // weights.shape[1], proposals.xyxy.detach().flatten(0, 1)[drawn]
            # Some start nearer to the truth, as they do in a second round of refinement.
            nearer = (3 * torch.rand_like(boxes[:, :1]) - 2).clamp(min=0) * (weights.flatten()[drawn, None] > 0)
            boxes = boxes.lerp(targets.flatten(0, 1)[drawn], nearer.sqrt())
            jitter = 0.15 * torch.rand_like(boxes[:, :1]) * torch.randn_like(boxes).clamp(-2, 2)
            boxes = clip_to_grid(boxes + jitter * (boxes[:, 2:] - boxes[:, :2]).tile(2), *inputs.view.shape[1:])
            windows = heads.refiner.windows(inputs.pixels, proposals.maps[concepts], inputs.priors[concepts], boxes)
            refined.append((boxes, *windows, targets.flatten(0, 1)[drawn], weights.flatten()[drawn] > 0))
        boxes, crops, maps, scalars, targets, valid = map(torch.cat, zip(*refined, strict=True))
        with mixed_precision(boxes.device):
            moved, edges, logits = heads.refiner(boxes, _recoloured(crops), maps, scalars)
        rated = F.binary_cross_entropy_with_logits(logits, valid * paired_iou(moved.detach(), targets))
        fitted = ((1 - generalised_iou(moved, targets)) * valid).mean()
        places = heads.refiner.bin_centres(boxes)
        wanted = (
            1 - (places - targets[..., None].clamp(places[..., :1], places[..., -1:])).abs() / places.diff()[..., :1]
        )
        placed = (-(wanted.clamp(min=0) * edges.log_softmax(2)).sum(2).mean(1) * valid).mean()
        scores, proposed = torch.stack(dense).mean(0)
        return {"scores": scores, "proposed": proposed, "refined": 3 * fitted, "iou": rated, "edges": placed / 2}

    heads.train()
    trained = [*heads.proposer.parameters(), *heads.refiner.parameters()]
    curves = optimise("regions", trained, losses, steps, rate, optimiser=Muon(trained, rate, 0.05))
    heads.eval()
    return curves


def _recoloured(crops: Tensor) -> Tensor:
    """Shuffle the colour channels of crops (R, 3, H, W) and invert some, since an outline doesn't depend on either."""
    signs = torch.where(torch.rand_like(crops[:, :1, :1, :1]) < 0.2, -1, 1)
    return crops[:, torch.randperm(3)] * signs
