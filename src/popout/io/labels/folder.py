"""Reading the labels of a folder or a file, in whichever format they are."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from popout.errors import InputError
from popout.io.folders import ANNOTATE_WORK, images_in
from popout.io.images import image_size, read_image
from popout.io.labels.class_lists import YAML_SUFFIXES, ClassLists, is_class_list
from popout.io.labels.entry import Entry, Instance, Labels
from popout.io.labels.files import ONE_FILE_PER_IMAGE, LabelFiles, candidate_files, parse_files
from popout.io.labels.given_splits import given_splits, listed_splits
from popout.io.labels.labelme import extract_image
from popout.io.labels.matching import ImageIndex
from popout.io.labels.names import most_held_out, split_and_rest, split_named
from popout.io.labels.parsed import ImageLabels
from popout.io.labels.pixels import in_pixels

MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}
MASK_SETS = ("SegmentationClass", "label_colors.txt", "gtFine")  # These mark VOC's, CamVid's and Cityscapes' masks.
SAME_BOX = 1.5  # Two files agree on a box if its edges differ by at most this many pixels.


@dataclass(frozen=True)
class _Claim:
    """A label file's record that was matched with an image. A lower rank is a surer match."""

    rank: int
    format: str
    record: ImageLabels
    split: str | None


def read_labels(
    path: Path, format: str = "auto", elsewhere: Sequence[Path] = (), scratch: Path | None = None
) -> Labels:
    """Read the labels in the folder or the file `path`, and check every box against its image.

    `format` is "auto", "none" or one of `detection.FORMATS`. Labels that come without their images are matched with
    the images `elsewhere`. Images that exist only inside LabelMe files are written below `scratch`. The result has an
    entry for each image of the folder, and for each labelled one elsewhere. An error that concerns one image or box
    is recorded in the result, and any other is raised as an InputError.
    """
    if not path.exists():
        raise InputError(f"{path} doesn't exist")
    lone = path.is_file() and path.suffix.lower() not in YAML_SUFFIXES
    root = path if path.is_dir() else path.parents[lone and path.parent.name.lower() == "annotations"]
    own = [image for image in images_in(root) if MASK_FOLDERS.isdisjoint(image.relative_to(root).parts)]
    index = ImageIndex(root, own, elsewhere, trust_own=not lone)
    files = [path, *filter(is_class_list, sorted(path.parent.glob("*.txt")))] if lone else candidate_files(root)
    if path.is_file() and not lone:  # The YAML file that the user named replaces the others.
        files = [file for file in files if file == path or not is_class_list(file)]
    class_lists = ClassLists(root, files)
    found = parse_files(root, files, format, class_lists, index) if format != "none" else LabelFiles()
    _check_formats(path, format, found)

    labels = Labels(formats={name for name, _ in found.parsed.values()})
    claims = _match(found, index, root, scratch, labels)
    if (root / ANNOTATE_WORK).exists() and not lone and len({i.relative_to(root).parts[0] for i in own}) > 1:
        first = _first_copies(sorted(own, key=lambda image: image not in claims))
        own = [image for image in own if first[image] == image]
        for copy in [image for image in claims if first.get(image, image) != image]:
            claims[first[copy]] += claims.pop(copy)
    entries = {image: _entry(image, some, labels) for image, some in claims.items()}
    labelled = {image for image, entry in entries.items() if entry and entry.instances is not None}
    images = _without_masks([] if lone else own, labelled)
    stated = {image: entry.split if (entry := entries.get(image)) else None for image in images}
    listed = listed_splits(root, images, found.other_texts, class_lists.lists, index)
    splits, labels.splits = given_splits(root, stated, labelled, listed)
    for image in dict.fromkeys([*images, *entries]):
        if entry := entries.get(image, Entry(image)):
            labels.entries.append(Entry(image, entry.instances, splits.get(image, entry.split), entry.complete))
    if not images or not labelled.issuperset(images):  # Otherwise these files only repeat the labels that were read.
        labels.label_errors += [_unread(file, name) for file, name in found.unread.items()]
    _number_classes(labels, found, class_lists)
    return labels


def _check_formats(path: Path, format: str, found: LabelFiles) -> None:
    """Refuse a folder whose only labels are of a kind that popout doesn't read, or lack the format that was named."""
    if found.parsed or format == "none":
        return
    if format != "auto":
        raise InputError(f"{path} holds no {format} labels; set `ingest.format` to auto")
    if found.unread:
        raise InputError(_unread(*next(iter(found.unread.items()))))
    if path.is_file() and path.suffix.lower() not in YAML_SUFFIXES:
        raise InputError(f"{path} is neither a folder, a zip file nor a label file")
    if any((path / name).exists() for name in MASK_SETS) or all((path / n).is_dir() for n in ("images", "masks")):
        raise InputError(_unread(path, "segmentation masks without boxes"))


def _unread(file: Path, name: str) -> str:
    if name == "zip":
        return f"{file} holds labels, but lies inside the folder; unpack it, or give the zip file itself"
    return f"{file} holds labels that popout doesn't read ({name}); export them as COCO, VOC or YOLO"


def _match(
    found: LabelFiles, index: ImageIndex, root: Path, scratch: Path | None, labels: Labels
) -> dict[Path, list[_Claim]]:
    """Find each record's image. A record that fits no image, or several, becomes an error in `labels`."""
    claims = defaultdict(list)
    shared = Path(os.path.commonpath([file.parent for file in found.parsed] or [root]))
    for file, (format, parsed) in found.parsed.items():
        labels.box_errors += parsed.box_errors
        by_folder = most_held_out(map(split_named, file.relative_to(root).parts[:-1]))
        # The name of a file that belongs to one image, such as test_1.json, is that image's and not a split's.
        by_name = None if format in ONE_FILE_PER_IMAGE or index.has_name(file.stem) else split_and_rest(file.stem)[0]
        for record in parsed.images:
            split = record.split or by_name or by_folder
            if record.name is not None:
                rank, images = index.named(file, record.name, split)
            else:
                rank, images = index.beside(file, record.hint, shared)
                if format == "labelme" and record.hint and (rank or not images):
                    rank, images = index.named(file, record.hint)
                if format == "labelme" and scratch and len(images) != 1:
                    target = scratch / "labelme" / file.relative_to(root).with_suffix(".jpg")
                    images = [target] if extract_image(file, target) else images
            if len(images) == 1:
                claims[images[0]].append(_Claim(rank, format, record, split))
            else:
                name = record.name or (record.hint if format == "labelme" else "") or file.stem
                labels.label_errors.append(f"{file}: {len(images) or 'no'} images are named {name}")
    return claims


def _first_copies(images: list[Path]) -> dict[Path, Path]:
    """Map each image to the first one with the same pixels. `annotate` writes a copy for each format."""
    by_pixels, first = dict[object, Path](), {}
    for image in images:
        try:
            pixels = hashlib.sha256(read_image(image, draft=True).preview.tobytes()).digest()
            first[image] = by_pixels.setdefault(pixels, image)
        except InputError:  # The caller reports this image when it comes to it.
            first[image] = image
    return first


def _entry(image: Path, claims: list[_Claim], labels: Labels) -> Entry | None:
    """Settle an image's boxes from the records that mean it. Returns None if the image can't be opened."""
    # Within one format, a looser match than another is meant for a namesake that is missing.
    best = {claim.format: claim.rank for claim in sorted(claims, key=lambda claim: -claim.rank)}
    for record in (claim.record for claim in claims if claim.rank > best[claim.format]):
        labels.label_errors.append(f"{record.file}: no images are named {record.name or record.file.stem}")
    claims = [claim for claim in claims if claim.rank == best[claim.format]]
    split = most_held_out(claim.split for claim in claims)
    versions, complete = list[tuple[_Claim, list[Instance]]](), True
    for claim in claims:
        record = claim.record
        if record.image_class:
            labels.image_classes[image] = record.image_class
        if record.unread_rows:
            labels.label_errors.append(f"{record.file}: {'; '.join(record.unread_rows)}")
            complete = False
        if record.labelled:
            try:
                errors = list(record.box_errors)
                instances = in_pixels(record, image, image_size(image), errors) if record.shapes else []
            except InputError as error:
                labels.image_errors.append(str(error))
                return None
            except ValueError as error:
                labels.label_errors.append(f"{record.file}: {error}")
                return Entry(image, None, split)
            labels.box_errors += [] if versions else errors
            versions.append((claim, instances))
    if not versions:
        return Entry(image, None, split)
    first, instances = versions[0]
    for other, _ in (version for version in versions if not _agree(instances, version[1])):
        conflict = f"{first.record.file} and {other.record.file} give {image.name} different labels"
        if other.format != first.format:
            raise InputError(
                f"{conflict}, as {' or '.join(sorted({first.format, other.format}))}; "
                "keep one format, or in the pipeline name one in `ingest.format`"
            )
        labels.label_errors.append(f"{conflict}; keep one of them")
        return Entry(image, None, split)
    return Entry(image, instances, split, complete)


def _agree(first: list[Instance], second: list[Instance]) -> bool:
    """Tell whether two files give an image the same boxes, as one that was converted from the other does."""

    def matches(one: Instance, other: Instance) -> bool:
        gaps = (abs(a - b) for a, b in zip(one.xyxy, other.xyxy, strict=True))
        return one.label == other.label and max(gaps) <= SAME_BOX

    return first is second or (len(first) == len(second) and all(any(matches(a, b) for b in second) for a in first))


def _without_masks(images: list[Path], labelled: set[Path]) -> list[Path]:
    """Drop each PNG that is named after a labelled image and lies in a folder where nothing is labelled."""
    stems, folders = {image.stem for image in labelled}, {image.parent for image in labelled}
    return [image for image in images if image.parent in folders or image.suffix != ".png" or image.stem not in stems]


def _number_classes(labels: Labels, found: LabelFiles, class_lists: ClassLists) -> None:
    """Fill in the user's class numbers. Where lists disagree, the first stands and new classes follow its last."""
    numberings: dict[Path, list[tuple[str, int]]] = {}
    for file, (format, parsed) in found.parsed.items():
        if parsed.classes:
            numberings[file] = list(parsed.classes.items())
        else:
            with suppress(InputError):  # Formats that name their classes don't depend on a list.
                if (listed := class_lists.nearest(file.parent)) and listed.file not in numberings:
                    numberings[listed.file] = [(name, number) for number, name in listed.names.items()]
        if numberings and not labels.class_numbers_format:
            labels.class_numbers_format = "coco" if format == "coco" and parsed.classes else "yolo"
    numbers, taken = labels.class_numbers, set[int]()
    for name, number in (pair for pairs in numberings.values() for pair in pairs):
        if name not in numbers:
            numbers[name] = max(taken) + 1 if number in taken else number
            taken.add(numbers[name])
