"""The summary that `annotate` returns and prints."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from popout.io.exports.export import LabelledImage
from popout.io.terminal import printable


@dataclass(frozen=True)
class Estimate:
    """The cost of the whole job, estimated from a sample."""

    images: int
    seconds: float  # The time still to go, on one machine like those that did the sample.
    disk: int  # Bytes in all.


@dataclass
class Summary:
    """What a run of `annotate`, or an export from the editor, did. It prints as a table."""

    out: Path  # The folder that holds the labels and the review page.
    source: Path | None = None  # The examples or tags.
    images: int = 0  # Images that were labelled.
    encoded: int = 0  # Images that the model searched in this run.
    empty: int = 0  # Labelled images with no box.
    untagged: int = 0  # Images that were left out because no tag names them.
    boxes: Counter[str] = field(default_factory=Counter)  # Boxes, by class.
    showing: Counter[str] = field(default_factory=Counter)  # Images with a box, by class.
    confirmed: Counter[str] = field(default_factory=Counter)  # Boxes that the user drew or confirmed, by class.
    faults: list[str] = field(default_factory=list)  # An error message for each input that was left out.
    estimate: Estimate | None = None  # Only after a run with `sample`.
    notes: list[str] = field(default_factory=list)  # What else the user should know about this run.

    def add(self, image: LabelledImage) -> None:
        """Count one more image and its boxes."""
        self.images, self.empty = self.images + 1, self.empty + (not image.labels)
        self.boxes.update(label.name for label in image.labels)
        self.showing.update({label.name for label in image.labels})
        self.confirmed.update(label.name for label in image.labels if label.confirmed)

    def __str__(self) -> str:
        width = max(len(printable(name)) for name in ("class", *self.boxes))
        rows: list[tuple] = [("class", "boxes", "images", "confirmed")]
        rows += [
            (printable(name), count, self.showing[name], self.confirmed[name]) for name, count in self.boxes.items()
        ]
        lines = [f"{name:<{width}}  {boxes:>7}  {images:>7}  {sure:>9}" for name, boxes, images, sure in rows]
        counts = {"Images": self.images, "with no box": self.empty, "newly encoded": self.encoded}
        counts |= {name: n for name, n in (("left out as untagged", self.untagged), ("errors", len(self.faults))) if n}
        lines.append(", ".join(f"{name}: {count}" for name, count in counts.items()))
        lines += [f"Labelled by {printable(self.source)}"] * bool(self.source)
        lines += map(printable, self.notes)
        if whole := self.estimate:
            time = timedelta(seconds=round(whole.seconds))
            lines.append(f"All {whole.images} images: about {time} more, and {whole.disk / 1e6:.1f} MB of disk")
        return "\n".join([*lines, f"Review: {printable(self.out / 'review.html')}"])
