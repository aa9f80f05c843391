"""Teaching a box head, from labelled boxes or from boxes that discovery made itself."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.box_head import BoxHead
from popout.training.loop import Curves, optimise

SCENES, ASKED = 4, 64  # a step's scenes, and the cells asked in each


@dataclass(frozen=True)
class BoxLesson:
    key: str  # of the scene
    shape: tuple[int, int]
    xyxy: Tensor  # (objects, 4) in cells
    masks: Tensor  # (objects, cells): how surely each cell shows each object


def train_box_head(
    name: str,
    head: BoxHead,
    lessons: list[BoxLesson],
    unit_patches: Callable[[str], Tensor],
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
        drawn = [_draw(lesson, unit_patches(lesson.key), random.random() < 0.5) for lesson in chosen]
        patches, asked, true = (torch.stack(column) for column in zip(*drawn, strict=True))
        rounds, quality = head(patches, asked)
        overlap, generalised = paired_iou(rounds, true)
        distance = ((rounds - true).abs() / (true[..., 2:] - true[..., :2] + 1).repeat(1, 1, 2)).clamp(max=2)
        return {
            "box": (1 - generalised).mean() + distance.mean(),
            "quality": F.binary_cross_entropy_with_logits(quality, overlap[-1].detach()),
        }

    head.train()
    curves = optimise(name, head.parameters(), losses, epochs * len(lessons) / SCENES, rate)
    head.eval()
    return curves


def _draw(lesson: BoxLesson, patches: Tensor, mirror: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Cells to ask, and their true boxes. A small object gets more of them than its share of the area."""
    masks = lesson.masks + 1e-9
    pairs = torch.multinomial((masks / masks.sum(1, keepdim=True) ** 0.7).flatten(), ASKED, replacement=True)
    asked, true, columns = pairs % masks.shape[1], lesson.xyxy[pairs // masks.shape[1]], lesson.shape[1]
    if mirror:
        patches, asked = patches.flip(1), asked + columns - 1 - 2 * (asked % columns)
        true = torch.stack([columns - true[:, 2], true[:, 1], columns - true[:, 0], true[:, 3]], 1)
    return patches, asked, true


def paired_iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU of xyxy boxes that broadcast together, and generalised IoU, which still has a slope when they are apart."""
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    hull = (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).prod(-1)
    return shared / union, shared / union - 1 + union / hull
