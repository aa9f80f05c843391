"""Training targets: labelled scenes on the patch grid, with masks that are estimated from their boxes."""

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

PROBE_SCENES, PROBE_CELLS = 2500, 128  # The patch classifier is fitted on this many cells of this many scenes.
PROBE_ROUNDS = 2  # Times that it is fitted, each time on masks that the last fit has cleaned.


@dataclass(frozen=True)
class SceneTargets(BoxTargets):
    """The objects of one scene, with their classes."""

    labels: list[str]  # Each object's class.
    difficult: Tensor  # (objects,) bool. Such an object counts neither as found nor as missed.


def _boxed(record: Record, scenes: EncodedScenes) -> SceneTargets:
    """Return a scene's targets, with the whole of each box as its mask."""
    (rows, columns), instances = scenes[record.key].shape, record.instances or []
    xyxy = torch.tensor([instance.xyxy for instance in instances], device=scenes.device).view(-1, 4)
    xyxy = xyxy * torch.tensor([columns / record.width, rows / record.height] * 2, device=scenes.device)
    difficult = torch.tensor([instance.difficult for instance in instances], dtype=torch.bool, device=scenes.device)
    return SceneTargets(
        record.key, (rows, columns), xyxy, cell_coverage(xyxy, rows, columns), [i.label for i in instances], difficult
    )


def targets_from_masks(records: list[Record], scenes: EncodedScenes) -> list[SceneTargets]:
    """Return the targets of records whose `mask` is a picture of which instance, from 1, shows at each pixel."""
    scene_targets = []
    for record in records:
        targets, owners = _boxed(record, scenes), np.asarray(Image.open(str(record.mask)))
        (rows, columns), (height, width), count = targets.shape, owners.shape, 1 + len(targets.labels)
        cells = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
        pixels = np.bincount((cells * count + owners).ravel(), minlength=rows * columns * count).reshape(-1, count)
        scene_targets.append(
            replace(targets, masks=targets.xyxy.new_tensor((pixels[:, 1:] / pixels.sum(1, keepdims=True)).T))
        )
    return scene_targets


def targets_from_boxes(records: list[Record], episodes: Episodes, association: Association) -> list[SceneTargets]:
    """Return the targets of records that have only boxes, and fit the base classes' classifier of patches.

    A cell in a box joins the mask as far as its own image, and then that classifier, say that it is the object.
    """
    scenes, base_classes = episodes.scenes, association.base_classes
    boxed, rough = [_boxed(record, scenes) for record in records], []
    samples: list[tuple[Tensor, Tensor]] = []
    for targets in track(boxed, "Shaping boxes"):
        view = scenes[targets.key]
        patches = association.unit_patches(view.patches).flatten(0, 1)
        rough.append(replace(targets, masks=masks_from_boxes(patches, targets.masks, targets.labels)))
        if len(samples) < PROBE_SCENES:
            cells = torch.randperm(len(patches))[:PROBE_CELLS]
            samples.append((cells, _vectors(association, view)[cells].half()))
    vectors, cleaned = torch.cat([sample for _, sample in samples]), rough
    for _ in range(PROBE_ROUNDS):
        shares = [_class_shares(s, episodes)[:, cells] for s, (cells, _) in zip(cleaned, samples, strict=False)]
        soft_labels = torch.cat([F.normalize(share, 1, 0).T.half() for share in shares])
        base_classes.patch_probe.copy_(fit_probe(vectors, soft_labels, 0.01))
        cleaned = [
            _cleaned(whole, targets, episodes, _vectors(association, scenes[targets.key]), base_classes.patch_probe)
            for whole, targets in zip(boxed, rough, strict=True)
        ]
    return cleaned


def _vectors(association: Association, view: Features) -> Tensor:
    with mixed_precision(view.patches.device):
        return association.cells(view).transpose(0, 1).flatten(1)


def _slots(targets: SceneTargets, episodes: Episodes) -> Tensor:
    """Return each object's column in the classifier. A class too rare to be a base class has the background's."""
    return targets.xyxy.new_tensor([1 + episodes.base_classes.get(label, -1) for label in targets.labels]).long()


def _class_shares(targets: SceneTargets, episodes: Episodes) -> Tensor:
    """Return the share of each cell that is background, and that is each base class: (1 + slots, N)."""
    shares = targets.masks.new_zeros(1 + episodes.config.association.max_base_classes, targets.masks.shape[1])
    shares.index_add_(0, _slots(targets, episodes), targets.masks)
    shares[0] = (1 - shares[1:].sum(0)).clamp(min=0)
    return shares


def _cleaned(
    whole: SceneTargets, rough: SceneTargets, episodes: Episodes, vectors: Tensor, probe: Tensor
) -> SceneTargets:
    """Refine the `rough` masks by letting each cell choose between background and the classes of its boxes."""
    allowed = _class_shares(whole, episodes).clamp(max=1)
    allowed[0] = 1
    posterior = ((vectors @ probe[:-1] + probe[-1]).T + (allowed + 1e-9).log()).softmax(0)[_slots(whole, episodes)]
    masks = posterior**2 * (0.4 * whole.masks + 0.6 * rough.masks)
    masks = (1.1 * masks / masks.amax(1, keepdim=True).clamp(min=1e-6)).minimum(whole.masks)
    return replace(rough, masks=_behind_smaller(masks, whole.masks))


def masks_from_boxes(patches: Tensor, inside: Tensor, labels: list[str]) -> Tensor:
    """Estimate masks (objects, N) from unit `patches` (N, C) and the share of each cell `inside` each box.

    Background in a box looks like something outside it. So a cell is kept as far as the cells most like it lie in boxes
    of the same class.
    """
    if not labels:
        return inside
    same = inside.new_tensor([[a == b for b in labels] for a in labels])
    neighbours = (12 * patches @ patches.T).fill_diagonal_(-torch.inf).softmax(1)
    of_class = (same @ inside).clamp(max=1) @ neighbours.T
    # Small objects have few cells, and so more neighbours outside, so each is compared with its own best cell.
    of_class = of_class / (of_class * (inside > 0)).amax(1, keepdim=True).clamp(min=1e-6)
    return _behind_smaller(inside * ((of_class - 0.6) / 0.3).clamp(0, 1), inside)


def _behind_smaller(masks: Tensor, inside: Tensor) -> Tensor:
    """Weaken each mask where an object with a smaller box overlaps it, since that one is usually in front."""
    areas = inside.sum(1)
    return masks * (1 - 0.9 * ((areas[None] < areas[:, None]).float() @ masks).clamp(max=1))
