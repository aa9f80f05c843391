"""Labelled scenes on the patch grid, with rough masks worked out from their boxes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from popout.box_head import cover
from popout.progress import track
from popout.top_down.association import Association
from popout.training.box_training import BoxLesson
from popout.training.dataset import Record
from popout.training.feature_store import SceneStore
from popout.training.loop import optimise

PROBE_SCENES, PROBE_CELLS, PROBE_BATCH = 2500, 96, 2048


@dataclass(frozen=True)
class SceneLesson(BoxLesson):
    labels: list[str]
    difficult: Tensor


def _boxed(record: Record, scenes: SceneStore) -> SceneLesson:
    """With the whole of each box as its mask."""
    (rows, columns), instances = scenes[record.key].shape, record.instances or []
    xyxy = torch.tensor([instance.xyxy for instance in instances], device=scenes.device).view(-1, 4)
    xyxy = xyxy * torch.tensor([columns / record.width, rows / record.height] * 2, device=scenes.device)
    difficult = torch.tensor([instance.difficult for instance in instances], dtype=torch.bool, device=scenes.device)
    return SceneLesson(
        record.key, (rows, columns), xyxy, cover(xyxy, rows, columns), [i.label for i in instances], difficult
    )


def composed_lessons(records: list[Record], scenes: SceneStore) -> list[SceneLesson]:
    """Here the masks are known: they are the shapes that were pasted."""
    lessons = []
    for record in records:
        lesson, owners = _boxed(record, scenes), np.asarray(Image.open(str(record.mask)))
        (rows, columns), count = lesson.shape, 1 + len(lesson.labels)
        cells = (np.arange(record.height) * rows // record.height)[:, None] * columns + np.arange(
            record.width
        ) * columns // record.width
        pixels = np.bincount((cells * count + owners).ravel(), minlength=rows * columns * count).reshape(-1, count)
        lessons.append(replace(lesson, masks=lesson.xyxy.new_tensor((pixels[:, 1:] / pixels.sum(1, keepdims=True)).T)))
    return lessons


def photograph_lessons(records: list[Record], scenes: SceneStore, association: Association) -> list[SceneLesson]:
    """A cell in a box is kept as far as its own image, and then all the images together, say that it is the object."""

    def patches(lesson: SceneLesson) -> Tensor:
        return association.unit_patches(scenes[lesson.key].patches).flatten(0, 1)

    boxed = [_boxed(record, scenes) for record in records]
    rough = [replace(s, masks=masks_from_boxes(patches(s), s.masks, s.labels)) for s in track(boxed, "Shaping boxes")]
    numbers = {label: i for i, label in enumerate(sorted({label for s in boxed for label in s.labels}), 1)}
    samples, targets = [], []
    for lesson in rough[:PROBE_SCENES]:
        cells = torch.randperm(lesson.masks.shape[1])[:PROBE_CELLS]
        of_class = lesson.masks.new_zeros(1 + len(numbers), PROBE_CELLS)
        for label, mask in zip(lesson.labels, lesson.masks, strict=True):
            of_class[numbers[label]] += mask[cells]
        of_class[0] = (1 - of_class.sum(0)).clamp(min=0)
        samples.append(patches(lesson)[cells].half())
        targets.append((of_class / of_class.sum(0)).T)
    probe = _probe(torch.cat(samples), torch.cat(targets))
    lessons = []
    for whole, lesson in zip(boxed, rough, strict=True):
        # Each cell chooses between background and the classes whose boxes it lies in.
        logits = probe(patches(lesson)).T
        allowed = torch.zeros_like(logits).index_add_(
            0, own := logits.new_tensor([numbers[label] for label in lesson.labels]).long(), whole.masks
        )
        allowed[0] = 1
        chance = (logits + (allowed.clamp(max=1) + 1e-9).log()).softmax(0)[own]
        masks = whole.masks * chance * (0.4 + 0.6 * lesson.masks / whole.masks.clamp(min=1e-6))
        masks = (1.3 * masks / masks.amax(1, keepdim=True).clamp(min=1e-6)).minimum(whole.masks)
        lessons.append(replace(lesson, masks=_behind_smaller(masks, whole.masks)))
    return lessons


def masks_from_boxes(patches: Tensor, inside: Tensor, labels: list[str]) -> Tensor:
    """Which cells of each box show its object: (objects, N) from unit `patches` (N, C) and the boxes' `inside`.

    Background in a box looks like something outside it. A cell is kept as far as the cells most like it lie in boxes
    of the same class.
    """
    if not labels:
        return inside
    same = inside.new_tensor([[a == b for b in labels] for a in labels])
    kin = (12 * patches @ patches.T).fill_diagonal_(-torch.inf).softmax(1)
    of_class = (same @ inside).clamp(max=1) @ kin.T
    # Small objects have few cells, and so more kin outside: judge each against its own best cell.
    of_class = of_class / (of_class * (inside > 0)).amax(1, keepdim=True).clamp(min=1e-6)
    return _behind_smaller(inside * ((of_class - 0.6) / 0.3).clamp(0, 1), inside)


def _behind_smaller(masks: Tensor, inside: Tensor) -> Tensor:
    """Where objects overlap, the one with the smaller box is usually in front."""
    areas = inside.sum(1)
    return masks * (1 - 0.9 * ((areas[None] < areas[:, None]).float() @ masks).clamp(max=1))


def _probe(patches: Tensor, targets: Tensor) -> nn.Module:
    """A linear classifier of patches, which serves only to clean the masks and is no part of the model."""
    probe = nn.Linear(patches.shape[1], targets.shape[1], device=patches.device)

    def losses() -> dict[str, Tensor]:
        batch = torch.randint(len(patches), (PROBE_BATCH,))
        return {"class": F.cross_entropy(probe(patches[batch].float()), targets[batch])}

    optimise("masks", probe.parameters(), losses, 600, 0.2, decay=0.01)
    return probe.requires_grad_(False)
