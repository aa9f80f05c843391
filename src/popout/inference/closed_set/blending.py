"""Joining the boxes of a trained head with those of the search from exemplars."""

import math
from dataclasses import replace

import numpy as np

from popout.config import ClosedSetConfig
from popout.structures.boxes import Boxes, iou, nms

BLOCK = 256  # Boxes of the head that are compared with the others at once.


def blend(trained: Boxes, searched: Boxes, own: np.ndarray, config: ClosedSetConfig, nms_iou: float) -> Boxes:
    """Return one box for each object, best first, from the head's `trained` boxes and the exemplars' `searched` ones.

    `own` (M,) says which labels are the model's classes. For those, a score is the weighted mean of the two sources',
    where one that misses the object gives 0. If both find it the head's box is kept, since it has learnt how the user
    draws. The boxes of other labels keep their scores.
    """
    share, known, agreed = config.head_share, own[searched.labels], np.zeros(len(trained), np.float32)
    for start in range(0, len(trained), BLOCK):
        some = trained[start : start + BLOCK]
        same = (iou(some.xyxy, searched.xyxy) >= config.same_box_iou) & (some.labels[:, None] == searched.labels)
        agreed[start : start + BLOCK] = (same * searched.scores).max(1, initial=0)
    parts = [replace(trained, scores=share * trained.scores + (1 - share) * agreed)] if share else []
    mixed = Boxes.join([*parts, replace(searched, scores=(1 - share) * searched.scores)[known]])
    raised = mixed.scores * math.exp(config.logit_shift)
    calibrated = replace(mixed, scores=raised / (raised + (1 - mixed.scores)))[mixed.scores > 0]
    boxes = Boxes.join([calibrated, searched[~known]])
    return boxes[nms(boxes, nms_iou, 0)]
