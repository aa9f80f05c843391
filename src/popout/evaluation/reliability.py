"""Whether `find`'s score means what it says."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from popout.evaluation.metrics import RankingAccumulator

PRESENT_SHARE = 1 / 8  # of the images asked about, as stage 2 is trained
EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


def reliability(tallies: list[RankingAccumulator]) -> list[tuple[float, float]]:
    """For each band of scores: their mean, and the share that were right, reweighted to `PRESENT_SHARE`."""
    scores, present = (
        np.concatenate([t.scores for t in tallies]),
        np.concatenate([t.right for t in tallies]).astype(bool),
    )
    weights = np.where(present, PRESENT_SHARE / max(present.sum(), 1), (1 - PRESENT_SHARE) / max((~present).sum(), 1))
    bands = np.digitize(scores, EDGES[1:-1])
    members = [bands == band for band in np.unique(bands)]
    return [(np.average(scores[m], weights=weights[m]), np.average(present[m], weights=weights[m])) for m in members]


def plot_reliability(rows: dict[str, list[RankingAccumulator]], path: Path) -> None:
    figure = Figure((4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, tallies in rows.items():
        axes.plot(*zip(*reliability(tallies), strict=True), marker="o", label=name)
    axes.set(xlabel="score", ylabel="share of images that have the concept", title="Reweighted to 1 image in 8")
    axes.legend(title="exemplars")
    figure.savefig(path)
