"""The data set as the pipeline keeps it: one JSON file of checked records that point at the user's images."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from popout.errors import InputError
from popout.io.labels.entry import Instance
from popout.structures.saving import write_atomically

VERSION = 1
MIN_CLASS_IMAGES = 3  # training images that must show a class for it to be trained on


@dataclass(frozen=True)
class Record:
    path: str
    key: str  # of the file's bytes; it names the image's features
    pixels: str  # of the decoded pixels, to catch one image saved twice
    width: int
    height: int
    split: str  # train, val, test, or corpus for an image that only discovery sees
    instances: list[Instance] | None  # None if unlabelled
    mask: str | None = None  # a picture of class numbers, for evaluation only


@dataclass
class IngestReport:
    """What reading a data set turned up, for the gate to judge. Each item names its files."""

    unreadable: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # faults of a whole image's labels
    boxes: list[str] = field(default_factory=list)
    empty_splits: list[str] = field(default_factory=list)  # given, but with no image
    near_duplicates: list[list[str]] = field(default_factory=list)  # groups that lie in several splits
    bridging: list[str] = field(default_factory=list)  # new images, left out for being near-duplicates of both sides


@dataclass(frozen=True)
class Dataset:
    name: str
    records: list[Record]
    faults: list[str]  # each names a file, and what was left out for it
    mask_classes: list[str]  # the class that each number from 1 stands for in masks
    held_out: list[str]  # classes that training never learns from, to measure how it does on unseen ones

    def labelled(self, split: str) -> list[Record]:
        return [record for record in self.records if record.split == split and record.instances is not None]

    def training(self) -> list[Record]:
        """The labelled training images, in which held-out classes are background, as all that no label names is."""
        return [
            replace(record, instances=[i for i in record.instances or [] if i.label not in self.held_out])
            for record in self.labelled("train")
        ]

    def corpus(self) -> list[Record]:
        """The images that discovery learns from, each once, in an order that no label or file name affects."""
        unique = {record.key: record for record in self.records if record.split in ("train", "corpus")}
        return [unique[key] for key in sorted(unique)]

    def moved(self, old: Path, new: Path) -> "Dataset":
        """For files that will lie under `new` rather than `old`."""

        def move(path: str) -> str:
            return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

        return replace(
            self, records=[replace(r, path=move(r.path), mask=r.mask and move(r.mask)) for r in self.records]
        )

    def fingerprint(self) -> str:
        """Of the images' bytes, their splits and their labels, wherever the files lie."""
        return hashlib.sha256(
            repr(sorted(repr((r.key, r.split, r.instances)) for r in self.records)).encode()
        ).hexdigest()

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps({"version": VERSION, **asdict(self)}).encode())

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        stored = json.loads(path.read_bytes())
        if stored.pop("version") != VERSION:
            raise InputError(f"{path} was written by a newer popout; upgrade, or run the ingest stage again")
        for record in stored["records"]:
            if record["instances"] is not None:
                record["instances"] = [Instance(**i | {"xyxy": tuple(i["xyxy"])}) for i in record["instances"]]
        return cls(**stored | {"records": [Record(**record) for record in stored["records"]]})
