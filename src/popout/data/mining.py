"""Classes that no label names, mined from the training images: faces, wheels, lamps, plates.

Labelled classes are all whole and prominent objects. Trained on those alone, `find` boxes the person for a hand.
A mined class is a cluster of patches that tends to form compact blobs, and each blob is an instance.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.data.dataset import Record
from popout.data.encoded import EncodedScenes
from popout.io.labels.entry import Instance
from popout.io.progress import track
from popout.modeling.clustering import cluster

SAMPLE_SCENES, STRIDE = 2000, 11  # The clustering reads every STRIDE-th patch of this many scenes.
SCENES_PER_CLUSTER, MAX_CLUSTERS = 4, 500
SAME_CLASS_COSINE = 0.8  # Clusters whose mean cosine is above this are one class.
MEMBER_COSINE = 0.55  # The least cosine of a patch to its cluster.
CELLS, FILL = (4, 120), 0.55  # A compact blob's range of areas, and the least share of its box that it fills.
COMPACT_SHARE = 0.5  # The share of a class's cells that must lie in compact blobs. Sky and grass fail this.
EXEMPLARS = 20  # The most exemplars of a class, each from another image.


def mine(records: list[Record], scenes: EncodedScenes, max_classes: int, folder: Path) -> list[Record]:
    """Return the images with the instances of up to `max_classes` mined classes in place of their labels.

    Each record's mask is written to `folder`. It gives the instance, from 1, that covers each cell.
    """
    records = sorted(records, key=lambda record: record.key)
    if not max_classes or len(records) < 2 * SCENES_PER_CLUSTER:
        return []
    sample = torch.cat([scenes[record.key].patches.flatten(0, 1)[::STRIDE] for record in records[:SAMPLE_SCENES]])
    centre = sample.float().mean(0)
    unit = F.normalize(sample - centre, dim=-1)[None]
    with mixed_precision(unit.device):
        count = min(len(records) // SCENES_PER_CLUSTER, MAX_CLUSTERS)
        centres = cluster(unit, torch.ones_like(unit[..., 0]), count, rounds=8)[0].float()
    classes = fcluster(linkage(centres.cpu().numpy(), "average", "cosine"), 1 - SAME_CLASS_COSINE, "distance")
    blobs = [_blobs(scenes[record.key].patches - centre, centres, classes) for record in track(records, "Mining")]
    cells: Counter[int] = Counter()
    compact: Counter[int] = Counter()
    for number, mask in (blob for found in blobs for blob in found):
        cells[number] += mask.sum()
        compact[number] += mask.sum() * _is_compact(mask)
    shares = Counter({number: compact[number] / cells[number] for number in cells})
    kept = {number for number, share in shares.most_common(max_classes) if share >= COMPACT_SHARE}
    blobs = [[blob for blob in found if blob[0] in kept] for found in blobs]
    return [_record(record, found, folder) for record, found in zip(records, blobs, strict=True) if found]


def exemplars(mined: list[Record]) -> list[Record]:
    """Return the records with only as many instances as episodes need, since each costs a pass of the encoder."""
    counts: dict[str, int] = defaultdict(int)
    few = []
    for record in mined:
        clear = {i.label: i for i in record.instances or [] if not i.difficult and counts[i.label] < EXEMPLARS}
        for label in clear:
            counts[label] += 1
        few += [replace(record, instances=list(clear.values()))] * bool(clear)
    return few


def _blobs(patches: Tensor, centres: Tensor, classes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    cosines, nearest = (values.cpu().numpy() for values in (F.normalize(patches, dim=-1) @ centres.T).max(-1))
    numbers, blobs = classes[nearest] * (cosines > MEMBER_COSINE), []
    for number in np.unique(numbers[numbers > 0]).tolist():
        regions, count = ndimage.label(numbers == number)
        blobs += [(number, regions == 1 + i) for i in range(count)]
    return blobs


def _is_compact(mask: np.ndarray) -> bool:
    return bool(CELLS[0] <= mask.sum() <= CELLS[1] and mask.sum() >= FILL * mask.any(0).sum() * mask.any(1).sum())


def _record(record: Record, blobs: list[tuple[int, np.ndarray]], folder: Path) -> Record:
    owners, instances = np.zeros(blobs[0][1].shape, np.uint16), []
    scale = np.array([record.width, record.height] * 2) / np.tile(owners.shape[::-1], 2)
    for number, mask in blobs:
        y, x = mask.nonzero()
        xyxy = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) * scale
        instances.append(Instance(str(number), tuple(xyxy.tolist()), not _is_compact(mask)))
        owners[mask] = len(instances)
    Image.fromarray(owners).save(path := folder / f"{record.key}.png")
    return replace(record, instances=instances, mask=str(path))
