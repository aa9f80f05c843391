"""What an `--out` folder remembers between runs. It is stored as `job.json`."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any, TypedDict

from popout.io.exports.classes import ClassNumbers
from popout.io.options import MASK_FORMATS

VERSION = 2


class Written(TypedDict):
    """The record of one output file, from which a later run knows whether it may replace the file."""

    digests: list[str]  # What the file may hold: one digest, or the old and the new while it is being replaced.
    # For an image, what it was made from. A changed file that has a source is set aside, and doesn't stop the job.
    source: str | None


@dataclass
class JobState:
    """The options, inputs and outputs of earlier runs. Images are named by their keys."""

    formats: list[str] = field(default_factory=list)  # Every format so far. Each run keeps them all up to date.
    threshold: float = 0.5
    masks: bool = False
    rounds: int = 3
    links: bool = False
    every: str | None = None  # Which frames of videos to label, if the user has said.

    folder: str | None = None  # Where the images were.
    out: str | None = None  # Where this folder was.
    inputs: dict[str, str] = field(default_factory=dict)  # The absolute path of the "examples" or of the "tags".
    model: str | None = None  # An absolute path, or a name such as "accurate". None also means "fast".
    drawn: list[dict[str, Any]] = field(default_factory=list)  # The examples' boxes on the folder's own images.
    tags: list[dict[str, Any]] = field(default_factory=list)  # The `image`, `key` and `labels` of each tagged image.

    # What `popout label` last trained its model on: the number of `finished` images, and the time `at` which it began.
    learnt: dict[str, int] = field(default_factory=dict)
    # It tells this job's edits from others in the browser's storage.
    identity: str = field(default_factory=lambda: secrets.token_hex(8))

    sample: list[str] = field(default_factory=list)  # The images that the folder's statistics come from.
    splits: dict[str, str] = field(default_factory=dict)  # "train" or "val", by key and by appearance.
    class_numbers: ClassNumbers = field(default_factory=dict)
    exported_as: dict[str, str] = field(default_factory=dict)  # Each class's name in the last export, by its label.
    # The examples' own numbers when they were last read. None if the run that read them didn't record them.
    user_class_numbers: dict[str, int] | None = field(default_factory=dict)
    cluster_precisions: dict[str, list[str]] = field(default_factory=dict)  # By this machine's own at that time.

    labelled: int = 0  # The number of images in the outputs.
    finished: bool = False  # Whether the outputs cover the whole folder, not only a sample.
    written: dict[str, dict[str, Written]] = field(default_factory=dict)  # By subfolder ("" or "sample") and path.

    def remember(self, format: str | None = None, **options: float | str | None) -> None:
        """Take over the options that a run gives. Those that are None stay as they were."""
        for name, value in options.items():
            if value is not None:  # The conversion is for NumPy's numbers, which JSON can't hold.
                setattr(self, name, {"threshold": float, "rounds": int, "every": str}.get(name, bool)(value))
        masks_lack_a_place = options.get("masks") and set(MASK_FORMATS).isdisjoint(self.formats)
        format = format or ("coco" if masks_lack_a_place or not self.formats else None)
        self.formats = sorted({*self.formats, *filter(None, [format])})

    def to_bytes(self) -> bytes:
        """Serialise as JSON, with the format's version."""
        return json.dumps({"version": VERSION, **vars(self)}).encode()
