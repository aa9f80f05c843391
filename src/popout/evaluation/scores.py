"""The metrics of each class and their mean, with intervals and the threshold that works best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from popout.evaluation.coco import Ranking, mean_over_classes

# The metrics, with their titles in tables.
METRICS = {"ap50": "AP50", "ap75": "AP75", "ap": "AP", "precision": "precision", "recall": "recall", "f1": "F1"}
RESAMPLES = 200
QUANTILE, Z = 0.975, 1.96  # The end of a 95% interval, as a quantile and in standard deviations.
THRESHOLDS = sorted(np.arange(5, 96) / 100, key=lambda threshold: abs(threshold - 0.5))  # Ties go to the most usual.


@dataclass(frozen=True)
class Scores:
    """The metrics of one class, or their means over classes. They are in percent, and NaN where undefined."""

    images: int  # Those that show the class. For the mean, all that were scored.
    objects: int
    ap50: float
    ap75: float
    ap: float  # COCO's: the mean over the IoUs from 0.5 to 0.95.
    precision: float  # This and the next two are at IoU 0.5, of the boxes that reach the evaluation's threshold.
    recall: float
    f1: float
    intervals: dict[str, tuple[float, float]]  # The 95% interval of each of the six metrics, by name.
    suggested_threshold: float  # The one with the highest F1,
    suggested_f1: float  # and that F1.


def score_classes(rankings: Sequence[Ranking], threshold: float) -> tuple[list[Scores], Scores]:
    """Return the scores of each class's ranking, and those of the mean over the classes.

    Intervals come from a bootstrap over whole images, since the objects of one image tend to fail together.
    """
    count, random = len(rankings[0].objects), np.random.default_rng(0)
    weights = [np.ones(count, np.int64), *random.multinomial(count, np.full(count, 1 / count), RESAMPLES)]
    samples = np.array(
        [[[metrics[m] for m in METRICS] for metrics in (r.metrics(threshold, w) for w in weights)] for r in rankings]
    )
    f1s = np.array([[ranking.at(one)["f1"] for one in THRESHOLDS] for ranking in rankings])
    objects = np.array([ranking.objects.sum() for ranking in rankings])
    kept = np.array([np.count_nonzero((r.right[0] | r.wrong[0]) & (r.scores >= threshold)) for r in rankings])
    each = [
        _scores(int(np.count_nonzero(ranking.objects)), int(found), int(boxes), sampled, f1)
        for ranking, found, boxes, sampled, f1 in zip(rankings, objects, kept, samples, f1s, strict=True)
    ]
    return each, _scores(count, objects.sum(), kept.sum(), mean_over_classes(samples), mean_over_classes(f1s))


def _scores(images: int, objects: int, boxes: int, samples: np.ndarray, f1s: np.ndarray) -> Scores:
    """`samples` has a row of METRICS for the images as they are, and then one for each resample."""
    values, intervals = {}, {}
    for name, (value, *resampled) in zip(METRICS, samples.T, strict=True):
        low, high = _interval(value, np.array(resampled), images, boxes if name == "precision" else objects)
        values[name], intervals[name] = 100 * float(value), (100 * low, 100 * high)
    best = int(f1s.argmax())
    return Scores(
        images,
        int(objects),
        **values,
        intervals=intervals,
        suggested_threshold=float(THRESHOLDS[best]),
        suggested_f1=100 * float(f1s[best]),
    )


def _interval(value: float, resampled: np.ndarray, images: int, trials: int) -> tuple[float, float]:
    """Return the span of Student's interval on the bootstrap's standard error, and Wilson's for a share of `trials`.

    The bootstrap alone would claim certainty after three objects that were all found.
    """
    if np.isnan(value):
        return np.nan, np.nan
    centre = (value * trials + Z**2 / 2) / (trials + Z**2)
    margin = Z * np.sqrt(value * (1 - value) * trials + Z**2 / 4) / (trials + Z**2)
    freedom = max(images - 1, 1)
    spread = stdtrit(freedom, QUANTILE) * np.nanstd(resampled) * np.sqrt((freedom + 1) / freedom)
    ends = np.clip([value - spread, value + spread, centre - margin, centre + margin], 0, 1)
    return float(ends.min()), float(ends.max())
