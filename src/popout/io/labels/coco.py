"""COCO: JSON files that list images, annotations and categories. A file's name or folder gives its split."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from popout.errors import InputError
from popout.io.folders import ANNOTATE_WORK, images_in
from popout.io.labels.entry import Entry, Instance, Labels, images_by, split_named_in


def coco_files(folder: Path) -> list[Path]:
    """Label files: COCO's own download also holds captions and key points, for the same images."""
    files = sorted(file for file in folder.rglob("[!.]*.json") if ANNOTATE_WORK not in file.parts)
    return [file for file in files if file.name.startswith("instances")] or files


def read_coco(folder: Path, elsewhere: Sequence[Path] = ()) -> Labels:
    return _read(folder, coco_files(folder), images_by(lambda image: image.name, images_in(folder), elsewhere))


def read_coco_file(file: Path, elsewhere: Sequence[Path]) -> Labels:
    """It may lie among unrelated images, as in Downloads. So those near it have no better claim than the others."""
    folder = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    named = images_by(lambda image: image.name, dict.fromkeys([*images_in(folder), *elsewhere]), ())
    return _read(folder, [file], named, copies=True)


def _read(folder: Path, files: list[Path], by_name: dict[str, list[Path]], copies: bool = False) -> Labels:
    """With `copies`, images that have one name and the same bytes are one."""
    labels, listed = Labels(), {}
    for file in files:
        split = split_named_in(re.split(r"[\W_]+", str(file.relative_to(folder))))
        for name, instances in _read_file(file, split, labels):
            fitting = [image for image in by_name[name.name] if image.parts[-len(name.parts) :] == name.parts]
            beside = [image for image in fitting if image == file.parent / name]
            images = beside or fitting or by_name[name.name]
            if copies and len({image.read_bytes() for image in images}) == 1:
                images = images[:1]
            if len(images) != 1:
                labels.faults.append(f"{file}: {len(images) or 'no'} images are named {name}")
            elif images[0] in listed:
                labels.faults.append(f"{file}: {name} is listed a second time")
            else:
                listed[images[0]] = Entry(images[0], instances, split)
    labels.entries = [listed.get(image, Entry(image)) for images in by_name.values() for image in images]
    return labels


def _read_file(file: Path, split: str | None, labels: Labels) -> list[tuple[PurePosixPath, list[Instance]]]:
    try:
        coco = json.loads(file.read_bytes())
        if not isinstance(coco, dict) or not {"images", "annotations"} & coco.keys():
            return []  # some other JSON file
        names = {str(category["id"]): _name(category) for category in coco["categories"]}
        images: dict[str, Any] = {
            str(image["id"]): (PurePosixPath(image["file_name"].replace("\\", "/")), []) for image in coco["images"]
        }
        notes = list(coco["annotations"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{file} is not a COCO file: {_reason(error)}") from error
    if len(images) < len(coco["images"]):
        raise InputError(f"{file} gives several images one id, so their boxes can't be told apart")
    for number, note in enumerate(notes, 1):
        try:
            x, y, width, height = map(float, note["bbox"])
            crowd = bool(int(note.get("iscrowd") or 0))
            instance = Instance(names[str(note["category_id"])], (x, y, x + width, y + height), crowd)
            images[str(note["image_id"])][1].append(instance)
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            labels.faults.append(f"{file}: annotation {number}: {_reason(error)}")
            labels.box_faults.add(labels.faults[-1])
    labels.splits |= {split} if split else set()
    return list(images.values())


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not str(category["name"]).strip():
        raise ValueError(f"category {category['id']} has no name")
    return str(category["name"]).strip()


def _reason(error: Exception) -> str:
    return f"there is no field or id {error}" if isinstance(error, KeyError) else str(error)
