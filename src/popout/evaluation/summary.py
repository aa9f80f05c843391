"""What `popout.evaluate` returns, as text and as plain values."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from popout.evaluation.metrics import Metrics
from popout.evaluation.scores import METRICS, Scores
from popout.io.terminal import printable

MIN_IMAGES = 20  # Fewer images than this are too few to tell, since the interval itself is then unreliable.
MAX_INTERVAL = 25  # So are those that leave the interval of the mean AP50 wider than this many points.
MIN_CLASS_IMAGES = 10  # A class that fewer images show is named as too rare to tell.
COLUMNS = ("ap50", "ap75", "ap", "precision", "recall")
SHOWN = 10  # The text names this many of the images that were left out for each reason.


@dataclass(frozen=True, repr=False)
class Evaluation(Scores):
    """A model's scores on labelled images. Its own metrics are means over the classes. It prints as a table."""

    classes: dict[str, Scores]
    model: str
    splits: list[str]  # The given splits that the images came from, if any.
    threshold: float  # Of `precision`, `recall` and `f1`.
    pascal: Metrics  # `box_ap50`, `box_ap75` and `box_f1` by PASCAL VOC's rules, as popout's docs give them.
    enough_images: bool  # Whether there were enough to tell how good the model is.
    warnings: list[str]
    left_out: dict[str, list[str]]  # The names of the images that were not scored, by the reason.
    errors: list[str]  # Each names a file that couldn't be used.

    def __repr__(self) -> str:
        lines = [self.title(), "", *scores_table(self.classes, self), "", *self.remarks(), *self.warnings]
        for reason, names in self.left_out.items():
            more = f", and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
            lines.append(f"{left_out_heading(reason, len(names))}: {', '.join(names[:SHOWN])}{more}.")
        if self.errors:
            lines.append(f"The data has {counted(len(self.errors), 'error')}. The first is: {self.errors[0]}")
        return "\n".join(map(printable, lines))

    def title(self) -> str:
        """Say which model was scored on how much."""
        source = f" ({' and '.join(self.splits)})" if self.splits else ""
        return f"Model {self.model} on {counted(self.images, 'image')}{source} with {counted(self.objects, 'object')}"

    def remarks(self) -> list[str]:
        """Return the sentences that explain the table, and that suggest a threshold."""
        suggestion = f"Suggested threshold: {self.suggested_threshold:g}, which gives an F1 of {self.suggested_f1:.1f}"
        if self.suggested_threshold != self.threshold:
            suggestion += f", against {self.f1:.1f} at {self.threshold:g}"
        return [
            f"Figures are in percent, with 95% intervals. Precision and recall are at threshold {self.threshold:g}.",
            f"{suggestion}." if self.suggested_f1 else "No threshold can be suggested, since none gives a right box.",
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return everything as plain values, as `--json` prints it. An undefined metric is None."""
        return _plain(asdict(self))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return (None if math.isnan(value) else round(value, 2)) if isinstance(value, float) else value


def counted(count: int, noun: str) -> str:
    """Return "1 image" or "2 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def left_out_heading(reason: str, count: int) -> str:
    """Say how many images were left out, and why."""
    return f"Left out {counted(count, 'image')} {reason}"


def score_rows(classes: Mapping[str, Scores], mean: Scores) -> list[list[str]]:
    """Return the cells of a table: a header, a row for each class, and one for the mean."""

    def cell(scores: Scores, metric: str) -> str:
        value, (low, high) = getattr(scores, metric), scores.intervals[metric]
        return "-" if math.isnan(value) else f"{value:.1f} ({low:.0f}-{high:.0f})"

    rows = [["class", "images", "objects", *(METRICS[metric] for metric in COLUMNS), "threshold"]]
    for name, scores in [*classes.items(), ("mean", mean)]:
        threshold = f"{scores.suggested_threshold:.2f}" if scores.suggested_f1 > 0 else "-"
        rows.append([name, str(scores.images), str(scores.objects), *(cell(scores, m) for m in COLUMNS), threshold])
    return rows


def scores_table(classes: Mapping[str, Scores], mean: Scores) -> list[str]:
    """Return the lines of that table, aligned for a terminal."""
    rows = [list(map(printable, row)) for row in score_rows(classes, mean)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows]


def enough_images(mean: Scores) -> bool:
    """Tell whether the scores of the mean over classes rest on enough images to say how good the model is."""
    low, high = mean.intervals["ap50"]
    return mean.images >= MIN_IMAGES and high - low <= MAX_INTERVAL


def too_few(classes: Mapping[str, Scores], mean: Scores) -> list[str]:
    """Return a warning if there are too few images to tell how good the model is, on the whole or on some classes."""
    low, high = mean.intervals["ap50"]
    if not enough_images(mean):
        # An interval narrows with the root of the number of images.
        needed = max(MIN_IMAGES, 10 * math.ceil(mean.images * ((high - low) / MAX_INTERVAL) ** 2 / 10))
        return [
            f"Too few images to tell how good the model is: on {counted(mean.images, 'image')}, its true AP50 may lie "
            f"anywhere from {low:.0f} to {high:.0f}. Score it on about {needed} or more."
        ]
    rare = [f"{name} ({scores.images})" for name, scores in classes.items() if scores.images < MIN_CLASS_IMAGES]
    return [f"Too few images to tell for some classes, which need {MIN_CLASS_IMAGES}: {', '.join(rare)}."] * bool(rare)
