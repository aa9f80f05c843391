"""From a user's folder to a `Dataset`: open every image, check every box, and settle the splits."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from popout.data import splits
from popout.data.dataset import Dataset, IngestReport, Record
from popout.data.masks import attach_masks
from popout.errors import InputError
from popout.io.files import file_sha256
from popout.io.folders import images_in
from popout.io.images import read_image
from popout.io.labels.archive import unpacked
from popout.io.labels.class_folders import is_classification_set
from popout.io.labels.entry import Entry, Labels
from popout.io.labels.folder import read_labels
from popout.io.labels.given_splits import UNLISTED
from popout.io.progress import track

Thumbnails = dict[str, np.ndarray]  # The result of `splits.thumbnail` for each image, by `Record.pixels`.


@dataclass(frozen=True)
class Splitting:
    """How `ingest` settles the validation split. A given test split is always kept."""

    val_share: float = 0  # The share of labelled images to draw for validation, where no given split is kept.
    keep: bool = True  # Whether a given validation split is kept, or pooled with the training images.
    memory: Path | None = None  # A file of earlier draws, which later ones keep to.


def ingest(
    name: str,
    source: Path,
    format: str,
    corpus: Path | None,
    splitting: Splitting,
    held_out: list[str],
    scratch: Path | None = None,
) -> tuple[Dataset, IngestReport]:
    """Read the data set in the folder, label file or zip file `source`, and report what had to be left out.

    `format` is as for `read_labels`. `corpus` is a folder of further unlabelled images, and `held_out` names classes
    that training skips. Zipped and embedded images need `scratch`, an empty folder that lasts as long as the data set.
    """
    labels = _labels(unpacked(source, scratch) if scratch else source, format, scratch)
    report = IngestReport(labels.image_errors, labels.label_errors, labels.box_errors)
    extra = [Entry(image, split="corpus") for image in images_in(corpus)] if corpus else []
    records, thumbnails = _read(labels.entries + extra, report)
    given = labels.splits | {entry.split for entry in labels.entries if entry.split}
    if splitting.keep:
        report.empty_splits = sorted(given - {entry.split for entry in labels.entries})
    if not splitting.keep or "val" not in given:
        records = _with_drawn_splits(records, thumbnails, splitting, report)
    reserved = {record.pixels for record in records if record.split in ("val", "test")}
    records = [record for record in records if record.split != "corpus" or record.pixels not in reserved]
    used = [record for record in records if record.split != UNLISTED]
    for group in splits.near_groups(*_stacked(used, thumbnails)):
        if len({used[i].pixels for i in group}) > 1 and len({used[i].split for i in group}) > 1:
            report.near_duplicates.append([f"{used[i].path} ({used[i].split})" for i in group])
    classes = sorted({instance.label for record in records for instance in record.instances or []})
    if unknown := sorted(set(held_out) - set(classes)):
        raise InputError(f"ingest.held_out names {unknown}, but the classes of {source} are {classes}")
    records, mask_classes = attach_masks(records, report.unused_masks)
    return Dataset(name, records, report.unreadable + report.labels + report.boxes, mask_classes, held_out), report


def ingest_plain(folder: Path, keep_splits: bool = False) -> Dataset:
    """Read a benchmark's folder, without drawing a validation split."""
    return ingest(folder.name, folder, "auto", None, Splitting(keep=keep_splits), [])[0]


def _labels(path: Path, format: str, scratch: Path | None) -> Labels:
    labels = read_labels(path, format, scratch=scratch)
    if not labels.entries:
        raise InputError(
            "; ".join([f"there are no images in {path}", *(labels.label_errors + labels.image_errors)[:1]])
        )
    sorted_by_class = not labels.formats and is_classification_set(path, (entry.image for entry in labels.entries))
    if format != "none" and (labels.formats == {"classification"} or sorted_by_class):
        raise InputError(
            f"{path} is a classification data set, but training needs boxes; "
            "to use its images without labels, set `ingest.format` to none"
        )
    return labels


def _read(entries: list[Entry], report: IngestReport) -> tuple[list[Record], Thumbnails]:
    records, thumbnails = [], {}
    for entry in track(entries, "Reading images"):
        try:
            image = read_image(entry.image).rgb
        except InputError as error:
            report.unreadable.append(str(error))
            continue
        key = file_sha256(entry.image)[:32]
        pixels = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
        # Training takes whatever has no box for background, so an image with an unread row counts as unlabelled.
        instances = entry.instances if entry.complete else None
        records.append(Record(str(entry.image), key, pixels, *image.size, entry.split or "train", instances))
        thumbnails[pixels] = splits.thumbnail(image)
    return records, thumbnails


def _stacked(records: list[Record], thumbnails: Thumbnails) -> tuple[np.ndarray, list[str]]:
    return np.array([thumbnails[record.pixels] for record in records]), [record.pixels for record in records]


def _with_drawn_splits(
    records: list[Record], thumbnails: Thumbnails, splitting: Splitting, report: IngestReport
) -> list[Record]:
    """Pool the training and validation images, and draw a validation split from the labelled ones."""
    labelled = [record for record in records if record.split in ("train", "val") and record.instances is not None]
    earlier = splits.load_splits(splitting.memory) if splitting.memory else {}
    drawn = splits.draw(*_stacked(labelled, thumbnails), splitting.val_share, earlier)
    if splitting.memory:
        splits.save_splits(splitting.memory, earlier | drawn)
    kept = []
    for record in records:
        if record.split not in ("train", "val"):
            kept.append(record)
        elif record.instances is None or record.pixels in drawn:
            kept.append(replace(record, split=drawn.get(record.pixels, "train")))
        else:
            report.bridging.append(record.path)
    return kept
