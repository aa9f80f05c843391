"""Teaching the box head."""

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

SCENES, ASKED = 4, 64  # a step's scenes, and the cells asked in each


@dataclass(frozen=True)
class BoxTargets:
    key: str  # of the scene
    shape: tuple[int, int]
    xyxy: Tensor  # (objects, 4) in cells
    masks: Tensor  # (objects, cells): how surely each cell shows each object


def train_box_head(
    head: BoxHead,
    lessons: list[BoxTargets],
    views: Callable[[str], Features],
    unit_patches: Callable[[Tensor], Tensor],
    epochs: float,
    rate: float,
    random: np.random.Generator,
) -> Curves:
    lessons, by_shape = [lesson for lesson in lessons if len(lesson.xyxy)], defaultdict(list)
    for lesson in lessons:
        by_shape[lesson.shape].append(lesson)

    def losses() -> dict[str, Tensor]:
        alike = by_shape[lessons[random.integers(len(lessons))].shape]
        chosen = [alike[i] for i in random.choice(len(alike), min(SCENES, len(alike)), replace=False)]
        drawn = [_draw(lesson, views(lesson.key), random.random() < 0.5) for lesson in chosen]
        patches, attention_affinity, asked, true = (torch.stack(column) for column in zip(*drawn, strict=True))
        return {"box": box_error(head(unit_patches(patches), attention_affinity, asked), true).mean()}

    head.train()
    curves = optimise("boxes", head.parameters(), losses, epochs * len(lessons) / SCENES, rate)
    head.eval()
    return curves


def box_error(xyxy: Tensor, true: Tensor) -> Tensor:
    distance = ((xyxy - true).abs() / (true[..., 2:] - true[..., :2] + 1).tile(2)).clamp(max=2)
    return 1 - generalised_iou(xyxy, true) + distance.mean(-1)


def _draw(lesson: BoxTargets, view: Features, mirror: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Patches, and the binding, numbers and true boxes of cells to ask. A small object gets more than its share."""
    masks = lesson.masks + 1e-9
    pairs = torch.multinomial((masks / masks.sum(1, keepdim=True) ** 0.7).flatten(), ASKED, replacement=True)
    asked, true, columns = pairs % masks.shape[1], lesson.xyxy[pairs // masks.shape[1]], lesson.shape[1]
    with mixed_precision(asked.device):
        patches, attention_affinity = view.patches, view.attention_affinity(asked)
    if mirror:
        attention_affinity = attention_affinity.unflatten(2, lesson.shape).flip(3).flatten(2)
        patches, asked = patches.flip(1), asked + columns - 1 - 2 * (asked % columns)
        true = torch.stack([columns - true[:, 2], true[:, 1], columns - true[:, 0], true[:, 3]], 1)
    return patches, attention_affinity, asked, true
