"""Training the ranker, on the regions that the trained proposer and box refiner give for fresh episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.io.progress import track
from popout.modeling.ranker import Ranker
from popout.modeling.region_heads import RegionHeads
from popout.structures.boxes import area, paired_intersection
from popout.structures.grid_boxes import pairwise_iou
from popout.training.box_losses import Truth
from popout.training.loop import Curves, optimise
from popout.training.regions.examples import Example

BATCH = 512


@dataclass(frozen=True)
class Pairs:
    """P pairs of a region and a concept."""

    inputs: Tensor  # (P, FEATURES)
    targets: Tensor  # (P, 2), for the ranker's two outputs.
    weights: Tensor  # (P,). They are lower in a crowded view, so that crowds don't outweigh everything else.


def box_quality(overlaps: Tensor) -> Tensor:
    """Return the score that a box deserves for its IoU with an instance: 0 below 0.45, and more the tighter it is."""
    return 0.75 * ((overlaps - 0.45) / 0.1).clamp(0, 1) + 0.25 * ((overlaps - 0.55) / 0.3).clamp(0, 1)


def _targets(xyxy: Tensor, truth: Truth, count: int) -> tuple[Tensor, Tensor]:
    """Return the targets (R, M, 2) of R boxes for `count` concepts, and which (R, M) are on a difficult object."""
    own = truth.concepts == torch.arange(count, device=xyxy.device)[:, None]
    overlaps = pairwise_iou(xyxy, truth.xyxy)[:, None] * own
    held = (paired_intersection(xyxy[:, None], truth.xyxy) / area(xyxy)[:, None])[:, None] * own
    overlap, inside, difficult = (F.pad(one, (0, 1)).amax(-1) for one in (overlaps, held, overlaps * truth.difficult))
    targets = torch.stack([box_quality(overlap), ((inside > 0.6) | (overlap > 0.3)).float()], -1)
    return targets, (difficult > 0.3) & (difficult == overlap)


@torch.no_grad()
def ranker_pairs(heads: RegionHeads, examples: Sequence[Example], random: np.random.Generator) -> Pairs:
    """Search each example for all its concepts, as `detect` does, and for one or two of them alone."""
    parts = []
    for example in track(examples, "Proposing regions"):
        count = len(example.stored.priors)
        some = random.permutation(count).tolist()
        for concepts in [some, some[:1], some[1 : random.integers(2, 4)]][: min(count, 3)]:
            inputs, truth = example.of(concepts)
            xyxy, features = heads.regions(inputs, mixed_precision(inputs.view.device))
            targets, ignored = _targets(xyxy, truth, len(concepts))
            weights = torch.full_like(targets[..., 0], min(1, (15 / len(xyxy)) ** 0.5))
            parts.append([part[~ignored] for part in (features, targets, weights)])
    return Pairs(*map(torch.cat, zip(*parts, strict=True)))


def train_ranker(ranker: Ranker, pairs: Pairs, steps: int, rate: float, positive_weight: float) -> Curves:
    """Train the ranker, and return the curve of its loss.

    A calibrated probability has its best F1 below 0.5. A `positive_weight` above 1 moves that point up to 0.5.
    """
    ranker.standardise(pairs.inputs)
    weights, totals = pairs.inputs.new_tensor([positive_weight, 1]), pairs.weights.double().cumsum(0)

    def losses() -> dict[str, Tensor]:
        drawn = torch.searchsorted(totals, totals[-1] * torch.rand_like(totals[:BATCH]))
        logits = ranker(pairs.inputs[drawn])
        return {"loss": 4 * F.binary_cross_entropy_with_logits(logits, pairs.targets[drawn], pos_weight=weights)}

    curves = optimise("ranker", ranker.train().parameters(), losses, steps, rate, decay=0.1)
    ranker.eval()
    return curves
