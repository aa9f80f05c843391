"""From a user's folder to a `Dataset`: open every image, check every box, and settle the splits."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from popout.data import splits
from popout.data.dataset import Dataset, IngestReport, Record
from popout.errors import InputError
from popout.io.files import file_sha256
from popout.io.folders import images_in
from popout.io.images import read_image
from popout.io.labels.entry import Entry, in_pixels
from popout.io.labels.folder import read_labels
from popout.io.progress import track


@dataclass(frozen=True)
class Splitting:
    val_share: float = 0  # where no validation split is kept
    keep: bool = True  # the given one
    memory: Path | None = None  # a file of earlier draws, which later ones keep to


@dataclass
class _Read:
    records: list[Record] = field(default_factory=list)
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)  # by `Record.pixels`

    def of(self, records: list[Record]) -> tuple[np.ndarray, list[str]]:
        return np.array([self.thumbnails[r.pixels] for r in records]), [record.pixels for record in records]


def ingest(
    name: str, folder: Path, format: str, corpus: Path | None, splitting: Splitting, held_out: list[str]
) -> tuple[Dataset, IngestReport]:
    labels = read_labels(folder, format)
    extra = [Entry(image, split="corpus") for image in images_in(corpus)] if corpus else []
    given = labels.splits | {entry.split for entry in labels.entries if entry.split}
    intake = IngestReport(
        labels=[f for f in labels.faults if f not in labels.box_faults], boxes=sorted(labels.box_faults)
    )
    if splitting.keep:
        intake.empty_splits = sorted(given - {entry.split for entry in labels.entries})
    read = _read(labels.entries + extra, folder, intake)
    records = read.records if splitting.keep and "val" in given else _drawn(read, splitting, intake)
    reserved = {record.pixels for record in records if record.split in ("val", "test")}
    records = [record for record in records if record.split != "corpus" or record.pixels not in reserved]
    for group in splits.near_groups(*read.of(records)):
        if len({records[i].pixels for i in group}) > 1 and len({records[i].split for i in group}) > 1:
            intake.near_duplicates.append([f"{records[i].path} ({records[i].split})" for i in group])
    # VOC numbers the classes of its masks in alphabetical order.
    classes = sorted({instance.label for entry in labels.entries for instance in entry.instances or []})
    if unknown := sorted(set(held_out) - set(classes)):
        raise InputError(f"ingest.held_out names {unknown}, but the classes of {folder} are {classes}")
    return Dataset(name, records, intake.unreadable + intake.labels + intake.boxes, classes, held_out), intake


def ingest_plain(folder: Path, keep_splits: bool = False) -> Dataset:
    """A benchmark, of which no validation split is drawn."""
    return ingest(folder.name, folder, "auto", None, Splitting(keep=keep_splits), [])[0]


def _read(entries: list[Entry], folder: Path, intake: IngestReport) -> _Read:
    read = _Read()
    for entry in track(entries, "Reading images"):
        try:
            image = read_image(entry.image).rgb
        except InputError as error:
            intake.unreadable.append(str(error))
            continue
        pixels = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
        mask = folder / "SegmentationClass" / f"{entry.image.stem}.png"
        instances = None if entry.instances is None else in_pixels(entry, *image.size, intake.boxes)
        key, mask_path = file_sha256(entry.image)[:32], str(mask) if mask.is_file() else None
        split = entry.split or "train"
        read.records.append(Record(str(entry.image), key, pixels, *image.size, split, instances, mask_path))
        read.thumbnails[pixels] = splits.thumbnail(image)
    return read


def _drawn(read: _Read, splitting: Splitting, intake: IngestReport) -> list[Record]:
    pooled = [record for record in read.records if record.split in ("train", "val")]
    labelled = [record for record in pooled if record.instances is not None]
    earlier = splits.recall(splitting.memory) if splitting.memory else {}
    sides = splits.draw(*read.of(labelled), splitting.val_share, earlier)
    if splitting.memory:
        splits.remember(splitting.memory, earlier | sides)
    records = []
    for record in read.records:
        if record.split not in ("train", "val"):
            records.append(record)
        elif record.instances is None or record.pixels in sides:
            records.append(replace(record, split=sides.get(record.pixels, "train")))
        else:
            intake.bridging.append(record.path)
    return records
