"""Training the proposer and the box refiner together, on episodes whose inputs have been computed beforehand."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from popout.backbones.precision import mixed_precision
from popout.modeling.matching import mirrored_maps, transposed_maps
from popout.modeling.region_heads import RegionHeads, RegionInputs
from popout.structures.boxes import area
from popout.structures.grid_boxes import clip_to_grid
from popout.training.box_losses import Truth, assign, jittered, proposer_losses, refiner_losses
from popout.training.loop import Curves, optimise
from popout.training.muon import Muon
from popout.training.regions.examples import Example

VIEWS, CONCEPTS, BOXES = 4, 2, 24  # Views in a step, and concepts and refined boxes in each view.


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


def train_boxes(
    heads: RegionHeads, examples: Sequence[Example], steps: int, rate: float, random: np.random.Generator
) -> Curves:
    """Train `heads.proposer` and `heads.refiner`, and return the curves of their losses."""

    def losses() -> dict[str, Tensor]:
        dense, refined = [], []
        for inputs, truth in (_drawn(examples[i], random) for i in random.integers(len(examples), size=VIEWS).tolist()):
            with mixed_precision(inputs.view.device):
                proposals = heads.proposer(inputs.view, inputs.concepts, inputs.priors)
            targets, weights, ignored, _ = assign(truth, len(inputs.priors), inputs.view.shape[1:])
            dense.append(proposer_losses(proposals, targets, weights, ignored))
            count = min(BOXES, 4 + round(4 * weights.sum().item()))
            drawn = (weights.flatten() + 1e-9).multinomial(count, replacement=True)
            concepts, boxes = drawn // weights.shape[1], proposals.xyxy.detach().flatten(0, 1)[drawn]
            wanted, inside = targets.flatten(0, 1)[drawn], weights.flatten()[drawn] > 0
            boxes = clip_to_grid(jittered(boxes, wanted, inside), *inputs.view.shape[1:])
            windows = heads.refiner.windows(inputs.pixels, proposals.maps[concepts], inputs.priors[concepts], boxes)
            refined.append((boxes, *windows, wanted, inside))
        boxes, crops, maps, scalars, targets, valid = map(torch.cat, zip(*refined, strict=True))
        with mixed_precision(boxes.device):
            outputs = heads.refiner(boxes, _recoloured(crops), maps, scalars)
        each = refiner_losses(outputs, heads.refiner.bin_centres(boxes), targets, valid)
        scores, proposed = torch.stack(dense).mean(0)
        return {"scores": scores, "proposed": proposed, **{name: losses.mean() for name, losses in each.items()}}

    heads.train()
    trained = [*heads.proposer.parameters(), *heads.refiner.parameters()]
    curves = optimise("regions", trained, losses, steps, rate, optimiser=Muon(trained, rate, 0.05))
    heads.eval()
    return curves


def _recoloured(crops: Tensor) -> Tensor:
    """Shuffle the colour channels of crops (R, 3, H, W) and invert some, since an outline doesn't depend on either."""
    signs = torch.where(torch.rand_like(crops[:, :1, :1, :1]) < 0.2, -1, 1)
    return crops[:, torch.randperm(3)] * signs
