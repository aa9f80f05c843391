"""Choosing a ranked list from overlapping candidate boxes (Siva et al., section 4)."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from popout.structures.boxes import Boxes, nms_groups


def sample_boxes(
    scorings: Sequence[Boxes],
    top: int,
    threshold: float,
    max_iou: float,
    describe: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Boxes:
    """Choose up to `top` boxes by non-maximum suppression or, given `describe`, by coherent sampling (Eq 10 and 11).

    Coherent sampling replaces each surviving box by the member of its group whose description is nearest to the group's
    score-weighted mean. `describe` maps (N, 4) xyxy to (N, D). The other arguments are as for `nms_groups`.
    """
    chosen, scores = [], []
    for candidates, members in zip(cycle(scorings), islice(nms_groups(scorings, max_iou, threshold), top)):
        best = members[0]
        scores.append(candidates.scores[best])
        if describe and len(members) > 2:  # the mean of two is always nearer to the better one
            described, weights = describe(candidates.xyxy[members]), candidates.scores[members] + 1e-9
            best = members[np.linalg.norm(described - weights @ described / weights.sum(), axis=1).argmin()]
        chosen.append(best)
    return Boxes.of(scorings[0].xyxy[chosen], np.minimum.accumulate(scores))
