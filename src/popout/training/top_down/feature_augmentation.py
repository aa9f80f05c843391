"""Augmentation of features for stage 2, which imitates novel objects and new domains."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.structures.grid_boxes import cell_coverage
from popout.training.top_down.targets import SceneTargets

SHIFTED_SHARE = 0.25  # The share of scenes that are moved to another domain.
MERGED_SHARE = 0.25  # The share of scenes in which the box head is made to miss small objects.
SMALL_CELLS = 60  # An object is small if its box covers fewer cells.


def domain_shift(like: Tensor, random: np.random.Generator) -> Tensor:
    """Return a random vector shaped `like` this one (C,), or mostly zeros, to add to scene and exemplars alike.

    To the encoder, everything under a microscope or on a conveyor looks much alike. Photographs never teach that.
    """
    length = random.uniform(0.4, 1.3) * (random.random() < SHIFTED_SHARE)
    return length * F.normalize(torch.randn_like(like, dtype=torch.float32), dim=0)


def merge_small_objects(predicted: Tensor, targets: SceneTargets, random: np.random.Generator) -> Tensor:
    """Return the box head's boxes (N, 4) in cells, at times with small objects merged into larger boxes.

    That is the mistake which the head makes on novel objects, so the refiner must learn to undo it.
    """
    if random.random() >= MERGED_SHARE:
        return predicted
    predicted, (rows, columns) = predicted.clone(), targets.shape
    for i in random.permutation(len(targets.xyxy))[:4]:
        box = targets.xyxy[i]
        if (sides := box[2:] - box[:2]).prod() < SMALL_CELLS:
            host = box + box.new_tensor(random.uniform(0, 1, 4) * random.uniform(1, 3) * [-1, -1, 1, 1]) * sides.tile(2)
            host = host.clamp(min=0).minimum(box.new_tensor([columns, rows] * 2))
            predicted[cell_coverage(host[None], rows, columns)[0] > 0.3] = host
    return predicted
