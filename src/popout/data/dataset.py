"""The data set as the pipeline keeps it: one JSON file of checked records that point at the user's images."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from popout.errors import InputError
from popout.io.labels.entry import Entry, Instance
from popout.structures.saving import write_atomically

VERSION = 1
MIN_CLASS_IMAGES = (
    3  # The heads of `identify` and `find` are trained on a class only if this many training images show it.
)


@dataclass(frozen=True)
class Record:
    """One image of a data set. Its size and its boxes are in pixels of the upright image."""

    path: str
    key: str  # The hash of the file's bytes.
    pixels: str  # The hash of the decoded pixels, which reveals one image that was saved twice.
    width: int
    height: int
    split: str  # "train", "val", "test", "corpus" if only discovery sees it, or "unlisted" if nothing does.
    instances: list[Instance] | None  # None if the image is unlabelled.
    mask: str | None = None  # The path of a PNG of class numbers.

    def entry(self) -> Entry:
        """Return the image and its labels as `popout train` and `popout evaluate` read them."""
        return Entry(Path(self.path), self.instances, self.split)


@dataclass
class IngestReport:
    """What reading a data set turned up, for data validation to judge. Each item names its files."""

    unreadable: list[str] = field(default_factory=list)  # Images that can't be decoded.
    labels: list[str] = field(default_factory=list)  # Errors that cost an image its labels.
    boxes: list[str] = field(default_factory=list)  # Errors that cost one box.
    empty_splits: list[str] = field(default_factory=list)  # Splits that are given, but have no image.
    near_duplicates: list[list[str]] = field(default_factory=list)  # Groups that lie in several splits.
    bridging: list[str] = field(default_factory=list)  # New images that are near-duplicates of both train and val.
    unused_masks: list[str] = field(default_factory=list)  # Masks that can't be read as class numbers.


@dataclass(frozen=True)
class Dataset:
    """Checked images with their boxes and splits."""

    name: str
    records: list[Record]
    errors: list[str]  # Each names a file, and what was left out because of it.
    mask_classes: list[str]  # The class that each number from 1 stands for in masks, or "" for none.
    held_out: list[str]  # Classes that training skips, to measure how the model does on new ones.

    def labelled(self, split: str) -> list[Record]:
        """Return the images of a split that have labels, including those with no objects."""
        return [record for record in self.records if record.split == split and record.instances is not None]

    def training(self) -> list[Record]:
        """Return the labelled training images without the boxes of held-out classes, which become background."""
        return [
            replace(record, instances=[i for i in record.instances or [] if i.label not in self.held_out])
            for record in self.labelled("train")
        ]

    def corpus(self) -> list[Record]:
        """Return the images that discovery learns from, each once, in an order that no label or file name affects."""
        unique = {record.key: record for record in self.records if record.split in ("train", "corpus")}
        return [unique[key] for key in sorted(unique)]

    def moved(self, old: Path, new: Path) -> Dataset:
        """Return the data set with each path below the folder `old` moved below `new`."""

        def move(path: str) -> str:
            return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

        return replace(
            self, records=[replace(r, path=move(r.path), mask=r.mask and move(r.mask)) for r in self.records]
        )

    def fingerprint(self) -> str:
        """Return a hash of the images' bytes, splits and labels, which doesn't depend on where the files lie."""
        return hashlib.sha256(
            repr(sorted(repr((r.key, r.split, r.instances)) for r in self.records)).encode()
        ).hexdigest()

    def save(self, path: Path) -> None:
        """Write the data set as JSON."""
        stored = {"faults" if name == "errors" else name: value for name, value in asdict(self).items()}
        write_atomically(path, json.dumps({"version": VERSION, **stored}).encode())

    @classmethod
    def load(cls, path: Path) -> Dataset:
        """Read a data set that `save` wrote."""
        stored = json.loads(path.read_bytes())
        if stored.pop("version") != VERSION:
            raise InputError(f"{path} was written by a newer popout; upgrade, or run the ingest stage again")
        for record in stored["records"]:
            if record["instances"] is not None:
                record["instances"] = [Instance(**i | {"xyxy": tuple(i["xyxy"])}) for i in record["instances"]]
        stored["errors"] = stored.pop("faults")
        return cls(**stored | {"records": [Record(**record) for record in stored["records"]]})
