"""Finding and parsing the label files in a folder, and passing over the files that only resemble them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from popout.errors import InputError
from popout.io.folders import ANNOTATE_WORK
from popout.io.labels.class_lists import ClassLists, is_class_list
from popout.io.labels.detection import (
    FORMATS,
    LABEL_SUFFIXES,
    NUMBER,
    Detected,
    damage_of,
    detect,
    file_start,
    parse,
)
from popout.io.labels.matching import ImageIndex
from popout.io.labels.names import split_named
from popout.io.labels.parsed import ImageLabels, LabelFile

ONE_FILE_PER_IMAGE = ("voc", "labelme", "yolo", "dota")
PIXEL_ROW = re.compile(rf"(?:\S+[ ,]+)?{NUMBER}(?:[ ,]+{NUMBER}){{3,}}(?:[ ,]+\S+)?[ \t\r]*(?:\n|\Z)")


@dataclass
class LabelFiles:
    """A folder's files, sorted by what they hold."""

    parsed: dict[Path, tuple[str, LabelFile]] = field(default_factory=dict)  # Each with its format.
    unread: dict[Path, str] = field(default_factory=dict)  # Each with the name of a format that popout doesn't read.
    other_texts: list[Path] = field(default_factory=list)  # These may list a split's images.


def candidate_files(folder: Path) -> list[Path]:
    """List the files below `folder` that may hold labels, without hidden ones and `annotate`'s output folders."""
    found, seen = [], set[Path]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen or (ANNOTATE_WORK in folders and seen):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [file for file in files if file.suffix.lower() in LABEL_SUFFIXES and file.is_file()]
    return found


def parse_files(root: Path, files: list[Path], format: str, class_lists: ClassLists, index: ImageIndex) -> LabelFiles:
    """Parse those `files` that hold labels in `format`, or with "auto" in any format.

    A damaged file that describes one image is recorded as that image's error. Any other is raised as an InputError.
    """
    result, undecided = LabelFiles(), []

    def has_place(file: Path) -> bool:
        return index.has_name(file.stem) or bool({"labels", "labelTxt"} & set(file.relative_to(root).parts[:-1]))

    def add(file: Path, found: Detected) -> None:
        if found.format == "yolo":
            class_lists.required(file)  # Without names no file can be read, so this error is not one image's.
        try:
            if found.damage:
                raise found.damage
            result.parsed[file] = str(found.format), parse(file, found, class_lists)
        except InputError as error:
            if found.format not in ONE_FILE_PER_IMAGE:
                raise
            cause = str(error).removeprefix(f"{file} ")
            result.parsed[file] = str(found.format), LabelFile([ImageLabels(file, unread_rows=[f"it {cause}"])])

    for file in _without_other_coco_tasks(files):
        found, suffix = detect(file), file.suffix.lower()
        if found.damage and suffix in (".json", ".xml") and index.has_name(file.stem):
            found = Detected("voc" if suffix == ".xml" else "labelme", damage=found.damage)
        if found.format == "yolo" and not has_place(file) and not class_lists.lists:
            continue  # These are some other numbers.
        if found.format or found.damage:
            if format in ("auto", found.format) or (not found.format and FORMATS[format] == suffix):
                add(file, found)
        elif found.unread:
            result.unread[file] = found.unread
        elif not is_class_list(file):
            undecided.append(file)

    # An empty or garbled file shows no format, so it takes that of the files around it.
    formats = {FORMATS[name]: name for name, _ in result.parsed.values() if name in ONE_FILE_PER_IMAGE}
    if class_lists.lists and format in ("auto", "yolo") and not result.parsed:
        formats[".txt"] = "yolo"
    for file in undecided:
        suffix = file.suffix.lower()
        is_own = index.has_name(file.stem) or (has_place(file) and not split_named(file.stem) and not file_start(file))
        if is_own and suffix == ".txt" and suffix in formats:
            add(file, Detected(formats[suffix]))
        elif (
            suffix == ".txt"
            and index.has_name(file.stem.removeprefix("gt_"))
            and PIXEL_ROW.match(file_start(file)[:1000])
        ):
            result.unread[file] = "text with boxes in an unknown layout"
        elif suffix == ".txt":
            result.other_texts.append(file)
        elif is_own and suffix in formats and (damage := damage_of(file)):
            add(file, Detected(formats[suffix], damage=damage))
    return result


def _without_other_coco_tasks(files: list[Path]) -> list[Path]:
    """Drop the files of keypoints, captions and so on that COCO's own download has beside `instances_*.json`."""
    tasks = ("person_keypoints", "captions", "panoptic", "stuff", "image_info", "labels")
    instances = [file for file in files if file.match("instances_*.json")]
    others = {file.with_name(file.name.replace("instances", task, 1)) for file in instances for task in tasks}
    return [file for file in files if file not in others]
