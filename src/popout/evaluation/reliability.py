"""The reliability diagram, which shows how well `find`'s score is calibrated."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from popout.evaluation.metrics import RankingAccumulator

PRESENT_SHARE = 1 / 8  # Stage 2 is trained with the concept present in this share of the images.
EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)  # The edges of the bins of scores.


def reliability(accumulators: list[RankingAccumulator]) -> list[tuple[float, float]]:
    """Return each bin's mean score and its share of right predictions, reweighted to `PRESENT_SHARE`."""
    scores, present = (
        np.concatenate([t.scores for t in accumulators]),
        np.concatenate([t.right for t in accumulators]).astype(bool),
    )
    weights = np.where(present, PRESENT_SHARE / max(present.sum(), 1), (1 - PRESENT_SHARE) / max((~present).sum(), 1))
    bins = np.digitize(scores, EDGES[1:-1])
    members = [bins == one for one in np.unique(bins)]
    return [(np.average(scores[m], weights=weights[m]), np.average(present[m], weights=weights[m])) for m in members]


def plot_reliability(rows: dict[str, list[RankingAccumulator]], path: Path) -> None:
    """Save a reliability diagram with a curve for each named row."""
    figure = Figure((4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, accumulators in rows.items():
        axes.plot(*zip(*reliability(accumulators), strict=True), marker="o", label=name)
    axes.set(xlabel="score", ylabel="share of images that have the concept", title="Reweighted to 1 image in 8")
    axes.legend(title="exemplars")
    figure.savefig(path)
