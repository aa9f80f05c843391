"""What new objects and new domains do to a scene, imitated on its features for stage 2 to learn from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.structures.grid_boxes import cell_coverage
from popout.training.top_down.targets import SceneTargets

STRANGE_SHARE = 0.25  # of scenes that are moved to another domain
SWALLOWED_SHARE = 0.25  # of scenes in which the box head is made to miss the small objects
SMALL = 60  # cells


def strange_domain(like: Tensor, random: np.random.Generator) -> Tensor:
    """Often zero, or else a vector for scene and exemplars to share.

    To the encoder, everything under a microscope or on a conveyor looks much alike. Photographs never teach that.
    """
    length = random.uniform(0.4, 1.3) * (random.random() < STRANGE_SHARE)
    return length * F.normalize(torch.randn_like(like, dtype=torch.float32), dim=0)


def swallowed(predicted: Tensor, lesson: SceneTargets, random: np.random.Generator) -> Tensor:
    """Now and then, the box head's boxes as though small objects were parts of larger ones, as new ones are to it."""
    if random.random() >= SWALLOWED_SHARE:
        return predicted
    predicted, (rows, columns) = predicted.clone(), lesson.shape
    for i in random.permutation(len(lesson.xyxy))[:4]:
        box = lesson.xyxy[i]
        if (sides := box[2:] - box[:2]).prod() < SMALL:
            host = box + box.new_tensor(random.uniform(0, 1, 4) * random.uniform(1, 3) * [-1, -1, 1, 1]) * sides.tile(2)
            host = host.clamp(min=0).minimum(box.new_tensor([columns, rows] * 2))
            predicted[cell_coverage(host[None], rows, columns)[0] > 0.3] = host
    return predicted
