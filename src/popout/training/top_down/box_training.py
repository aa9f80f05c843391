"""Training the class-agnostic box head."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from popout.backbones.precision import mixed_precision
from popout.modeling.box_head import BoxHead
from popout.structures.features import Features
from popout.structures.grid_boxes import generalised_iou
from popout.training.loop import Curves, optimise

SCENES, QUERIED_CELLS = 4, 64  # The scenes in one step, and the cells that predict a box in each.


@dataclass(frozen=True)
class BoxTargets:
    """The objects of one scene, on its patch grid."""

    key: str  # The scene's key in the store.
    shape: tuple[int, int]  # The grid's rows and columns.
    xyxy: Tensor  # (objects, 4), in cells.
    masks: Tensor  # (objects, cells), the probability that each cell shows each object.


def train_box_head(
    head: BoxHead,
    scenes: list[BoxTargets],
    views: Callable[[str], Features],
    unit_patches: Callable[[Tensor], Tensor],
    epochs: float,
    rate: float,
    random: np.random.Generator,
) -> Curves:
    """Train `head` on the `scenes` at this learning `rate`, and return its loss curve.

    `views` reads a scene's features by its key, and `unit_patches` centres and normalises patches (..., C).
    """
    scenes, by_shape = [targets for targets in scenes if len(targets.xyxy)], defaultdict(list)
    for targets in scenes:
        by_shape[targets.shape].append(targets)

    def losses() -> dict[str, Tensor]:
        alike = by_shape[scenes[random.integers(len(scenes))].shape]
        chosen = [alike[i] for i in random.choice(len(alike), min(SCENES, len(alike)), replace=False)]
        drawn = [_draw(targets, views(targets.key), random.random() < 0.5) for targets in chosen]
        patches, attention_affinity, queried, true = (torch.stack(column) for column in zip(*drawn, strict=True))
        return {"box": box_error(head(unit_patches(patches), attention_affinity, queried), true).mean()}

    head.train()
    curves = optimise("boxes", head.parameters(), losses, epochs * len(scenes) / SCENES, rate)
    head.eval()
    return curves


def box_error(xyxy: Tensor, true: Tensor) -> Tensor:
    """Return the generalised IoU loss plus a relative L1 loss (...), between boxes (..., 4) in cells."""
    distance = ((xyxy - true).abs() / (true[..., 2:] - true[..., :2] + 1).tile(2)).clamp(max=2)
    return 1 - generalised_iou(xyxy, true) + distance.mean(-1)


def _draw(targets: BoxTargets, view: Features, mirror: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Draw some cells, favouring small objects'. Return all patches, and their affinities, numbers and true boxes."""
    masks = targets.masks + 1e-9
    pairs = torch.multinomial((masks / masks.sum(1, keepdim=True) ** 0.7).flatten(), QUERIED_CELLS, replacement=True)
    queried, true, columns = pairs % masks.shape[1], targets.xyxy[pairs // masks.shape[1]], targets.shape[1]
    with mixed_precision(queried.device):
        patches, attention_affinity = view.patches, view.attention_affinity(queried)
    if mirror:
        attention_affinity = attention_affinity.unflatten(2, targets.shape).flip(3).flatten(2)
        patches, queried = patches.flip(1), queried + columns - 1 - 2 * (queried % columns)
        true = torch.stack([columns - true[:, 2], true[:, 1], columns - true[:, 0], true[:, 3]], 1)
    return patches, attention_affinity, queried, true
