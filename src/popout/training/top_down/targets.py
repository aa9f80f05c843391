"""Labelled scenes on the patch grid, with rough masks worked out from their boxes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.data.dataset import Record
from popout.data.encoded import EncodedScenes
from popout.data.episodes import Episodes
from popout.io.progress import track
from popout.modeling.association import Association
from popout.structures.features import Features
from popout.structures.grid_boxes import cell_coverage
from popout.training.top_down.box_training import BoxTargets
from popout.training.top_down.probe import fit_probe

PROBE_SCENES, PROBE_CELLS, PROBE_ROUNDS = 2500, 128, 2


@dataclass(frozen=True)
class SceneTargets(BoxTargets):
    labels: list[str]
    difficult: Tensor


def _boxed(record: Record, scenes: EncodedScenes) -> SceneTargets:
    """With the whole of each box as its mask."""
    (rows, columns), instances = scenes[record.key].shape, record.instances or []
    xyxy = torch.tensor([instance.xyxy for instance in instances], device=scenes.device).view(-1, 4)
    xyxy = xyxy * torch.tensor([columns / record.width, rows / record.height] * 2, device=scenes.device)
    difficult = torch.tensor([instance.difficult for instance in instances], dtype=torch.bool, device=scenes.device)
    return SceneTargets(
        record.key, (rows, columns), xyxy, cell_coverage(xyxy, rows, columns), [i.label for i in instances], difficult
    )


def masked_lessons(records: list[Record], scenes: EncodedScenes) -> list[SceneTargets]:
    """Here the masks are known: each record has a picture of which instance, from 1, shows where."""
    lessons = []
    for record in records:
        lesson, owners = _boxed(record, scenes), np.asarray(Image.open(str(record.mask)))
        (rows, columns), (height, width), count = lesson.shape, owners.shape, 1 + len(lesson.labels)
        cells = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
        pixels = np.bincount((cells * count + owners).ravel(), minlength=rows * columns * count).reshape(-1, count)
        lessons.append(replace(lesson, masks=lesson.xyxy.new_tensor((pixels[:, 1:] / pixels.sum(1, keepdims=True)).T)))
    return lessons


def photograph_lessons(records: list[Record], episodes: Episodes, association: Association) -> list[SceneTargets]:
    """A cell in a box is kept as far as its own image, and then all the images together, say that it is the object.

    What all the images say is the known kinds' classifier of patches, so this fits that too.
    """
    scenes, base_classes = episodes.scenes, association.base_classes
    boxed, rough = [_boxed(record, scenes) for record in records], []
    samples: list[tuple[Tensor, Tensor]] = []
    for lesson in track(boxed, "Shaping boxes"):
        view = scenes[lesson.key]
        patches = association.unit_patches(view.patches).flatten(0, 1)
        rough.append(replace(lesson, masks=masks_from_boxes(patches, lesson.masks, lesson.labels)))
        if len(samples) < PROBE_SCENES:
            cells = torch.randperm(len(patches))[:PROBE_CELLS]
            samples.append((cells, _vectors(association, view)[cells].half()))
    vectors, lessons = torch.cat([sample for _, sample in samples]), rough
    for _ in range(PROBE_ROUNDS):
        shares = [_of_kinds(s, episodes)[:, cells] for s, (cells, _) in zip(lessons, samples, strict=False)]
        targets = torch.cat([F.normalize(share, 1, 0).T.half() for share in shares])
        base_classes.patch_probe.copy_(fit_probe(vectors, targets, 0.01))
        lessons = [
            _cleaned(whole, lesson, episodes, _vectors(association, scenes[lesson.key]), base_classes.patch_probe)
            for whole, lesson in zip(boxed, rough, strict=True)
        ]
    return lessons


def _vectors(association: Association, view: Features) -> Tensor:
    with mixed_precision(view.patches.device):
        return association.cells(view).transpose(0, 1).flatten(1)


def _slots(lesson: SceneTargets, episodes: Episodes) -> Tensor:
    """Each object's column in the classifier. A class too rare to be known has the background's."""
    return lesson.xyxy.new_tensor([1 + episodes.base_classes.get(label, -1) for label in lesson.labels]).long()


def _of_kinds(lesson: SceneTargets, episodes: Episodes) -> Tensor:
    """How much of each cell is background, and each known kind: (1 + KINDS, N)."""
    shares = lesson.masks.new_zeros(1 + episodes.config.association.max_base_classes, lesson.masks.shape[1])
    shares.index_add_(0, _slots(lesson, episodes), lesson.masks)
    shares[0] = (1 - shares[1:].sum(0)).clamp(min=0)
    return shares


def _cleaned(
    whole: SceneTargets, rough: SceneTargets, episodes: Episodes, vectors: Tensor, probe: Tensor
) -> SceneTargets:
    """Each cell chooses between background and the classes whose boxes it lies in."""
    allowed = _of_kinds(whole, episodes).clamp(max=1)
    allowed[0] = 1
    chance = ((vectors @ probe[:-1] + probe[-1]).T + (allowed + 1e-9).log()).softmax(0)[_slots(whole, episodes)]
    masks = chance**2 * (0.4 * whole.masks + 0.6 * rough.masks)
    masks = (1.1 * masks / masks.amax(1, keepdim=True).clamp(min=1e-6)).minimum(whole.masks)
    return replace(rough, masks=_behind_smaller(masks, whole.masks))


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
