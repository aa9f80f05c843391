"""Labelled scenes on the patch grid, with rough masks worked out from their boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from popout.box_head import cover
from popout.progress import track
from popout.top_down.association import Association
from popout.training.box_training import BoxLesson
from popout.training.dataset import Record
from popout.training.feature_store import SceneStore


@dataclass(frozen=True)
class SceneLesson(BoxLesson):
    labels: list[str]
    difficult: Tensor


@torch.no_grad()
def scene_lessons(records: list[Record], scenes: SceneStore, association: Association) -> list[SceneLesson]:
    lessons = []
    for record in track(records, "Shaping boxes"):
        view, instances = scenes[record.key], record.instances or []
        patches, (rows, columns) = association.unit_patches(view.patches).flatten(0, 1), view.shape
        scale = patches.new_tensor([columns / record.width, rows / record.height] * 2)
        xyxy = patches.new_tensor([instance.xyxy for instance in instances]).view(-1, 4) * scale
        labels, difficult = [i.label for i in instances], patches.new_tensor([i.difficult for i in instances]).bool()
        masks = masks_from_boxes(patches, cover(xyxy, rows, columns), labels)
        lessons.append(SceneLesson(record.key, view.shape, xyxy, masks, labels, difficult))
    return lessons


def masks_from_boxes(patches: Tensor, inside: Tensor, labels: list[str]) -> Tensor:
    """Which cells of each box show its object: (objects, N) from unit `patches` (N, C) and the boxes' `inside`.

    Background in a box looks like something outside it, and an occluder like the content of a smaller box.
    A cell is kept as far as the cells most like it lie in boxes of the same class.
    """
    if not labels:
        return inside
    same = inside.new_tensor([[a == b for b in labels] for a in labels])
    kin = (12 * patches @ patches.T).fill_diagonal_(-torch.inf).softmax(1)
    of_class = (same @ inside).clamp(max=1) @ kin.T
    # Small objects have few cells, and so more kin outside: judge each against its own best cell.
    of_class = of_class / (of_class * (inside > 0)).amax(1, keepdim=True).clamp(min=1e-6)
    masks = inside * ((of_class - 0.6) / 0.3).clamp(0, 1)
    areas = inside.sum(1)
    in_front = ((areas[None] < areas[:, None]).float() @ masks).clamp(max=1)
    return masks * (1 - 0.9 * in_front)
