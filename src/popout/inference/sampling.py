"""Choosing a ranked list from overlapping candidate boxes (Siva et al., section 4)."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from popout.structures.boxes import Boxes, groups


def sample_boxes(
    turns: Sequence[Boxes],
    top: int,
    threshold: float,
    overlap: float,
    describe: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Boxes:
    """Non-maximum suppression or, given `describe`, coherent sampling (Eq 10 and 11).

    Coherent sampling puts in each surviving box's place the one, of those that it blocks, whose description is
    nearest to their score-weighted mean. `describe` takes (N, 4) xyxy to (N, D). `turns` are as for `groups`.
    """
    chosen, scores = [], []
    for candidates, members in zip(cycle(turns), islice(groups(turns, overlap, threshold), top)):
        best = members[0]
        scores.append(candidates.scores[best])
        if describe and len(members) > 2:  # the mean of two is always nearer to the better one
            described, weights = describe(candidates.xyxy[members]), candidates.scores[members] + 1e-9
            best = members[np.linalg.norm(described - weights @ described / weights.sum(), axis=1).argmin()]
        chosen.append(best)
    return Boxes.of(turns[0].xyxy[chosen], np.minimum.accumulate(scores))
