"""From a user's folder to a `Dataset`: open every image, check every box, and settle the splits."""

import hashlib
from pathlib import Path

from popout.encoders.weights import file_sha256
from popout.errors import InputError
from popout.folders import images_in
from popout.images import read_image
from popout.labels.entry import Entry, in_pixels
from popout.labels.folder import read_labels
from popout.progress import track
from popout.training.dataset import Dataset, Record


def ingest(
    name: str, folder: Path, format: str, corpus: Path | None, val_share: float, keep_splits: bool, held_out: list[str]
) -> Dataset:
    labels = read_labels(folder, format)
    extra = [Entry(image, split="corpus") for image in images_in(corpus)] if corpus else []
    has_val = keep_splits and any(entry.split == "val" for entry in labels.entries)
    records, faults = [], list(labels.faults)
    for entry in track(labels.entries + extra, "Reading images"):
        try:
            image = read_image(entry.image).rgb
        except InputError as error:
            faults.append(str(error))
            continue
        pixels = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
        split = entry.split or "train"
        if split in ("train", "val") and not has_val:  # by content, so that adding images moves none
            split = "val" if entry.instances is not None and int(pixels[:8], 16) < val_share * 16**8 else "train"
        mask = folder / "SegmentationClass" / f"{entry.image.stem}.png"
        instances = None if entry.instances is None else in_pixels(entry, *image.size, faults)
        key, mask_path = file_sha256(entry.image)[:32], str(mask) if mask.is_file() else None
        records.append(Record(str(entry.image), key, pixels, *image.size, split, instances, mask_path))
    reserved = {record.pixels for record in records if record.split in ("val", "test")}
    records = [record for record in records if record.split != "corpus" or record.pixels not in reserved]
    # VOC numbers the classes of its masks in alphabetical order.
    classes = sorted({instance.label for entry in labels.entries for instance in entry.instances or []})
    if unknown := sorted(set(held_out) - set(classes)):
        raise InputError(f"ingest.held_out names {unknown}, but the classes of {folder} are {classes}")
    return Dataset(name, records, faults, classes, held_out)


def ingest_whole(folder: Path) -> Dataset:
    """A benchmark, whose splits don't matter."""
    return ingest(folder.name, folder, "auto", None, val_share=0, keep_splits=False, held_out=[])
