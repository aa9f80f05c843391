"""Working out a folder's state from its outputs, where `job.json` is of version 1 or is lost.

Version 1 recorded one digest for each top-level output, and neither the threshold, the class numbers nor the splits.
The review page and the labels still hold them.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from popout.annotation.corrections import Correction
from popout.annotation.outputs import CONCEPTS, IMAGE_FOLDERS, OUTPUTS, output_names
from popout.annotation.publishing import digest
from popout.annotation.review import read_page
from popout.annotation.state import JobState, Written
from popout.io.exports.classes import ClassNumbers, from_user
from popout.io.exports.export import LabelledImage, file_stems
from popout.io.files import files_sha256
from popout.io.folders import SUFFIXES


def state_from_outputs(out: Path, stored: dict[str, Any] | None) -> JobState:
    """Return the state of the folder `out`, given its `job.json` of version 1, or None if that is lost."""
    facts, images = read_page(out)
    stems = dict(zip(file_stems(image.name.rpartition(".")[0] for image in images), images, strict=True))
    state = JobState(class_numbers=_class_numbers(out), user_class_numbers=None, labelled=len(images))
    state.threshold, state.splits = facts.get("threshold", state.threshold), _splits(out, stems)
    if stored is None:
        state.formats = [format for format, names in OUTPUTS.items() if (out / names[0]).exists()]
        state.inputs = {"examples": ""} if any((out / CONCEPTS).glob("*")) else {}
        state.finished = bool(state.formats)
        state.model = "fast" if state.formats else "accurate"  # A folder with no outputs is new.
    else:
        state.formats, state.masks = stored.get("formats", []), stored.get("masks", False)
        state.inputs, state.model = stored.get("asked", {}), stored.get("model")
        state.sample, state.finished = stored.get("sample", []), "sample" in stored
    _recover_inputs(state, images, [one for one in facts.get("applied", []) if "xyxy" in one])
    # Without the page, any file of a type that popout writes may be popout's.
    names = {*stems, *file_stems(facts["names"]), "train", "val", "trainval"} if facts else None
    paths = {image.name for image in images}
    state.written[""] = {}
    for name in output_names(list(OUTPUTS)):
        if stored is None or f"/{name}" in stored:
            files = [out / name] if (out / name).is_file() else list(_files_below(out / name, names, paths))
            state.written[""] |= _records(out, name, files, stored[f"/{name}"] if stored else None)
    return state


def _files_below(folder: Path, stems: set[str] | None, paths: set[str]) -> Iterator[Path]:
    """Yield the files of an output folder that popout may have written, going by their names."""
    suffixes = SUFFIXES if folder.name in IMAGE_FOLDERS else {".txt", ".xml", ".concept"}
    for file in folder.rglob("[!.]*"):
        expected = stems is None or file.stem in stems or file.relative_to(folder).as_posix() in paths
        if expected and file.suffix.lower() in suffixes and not file.is_dir():
            yield file


def _records(out: Path, name: str, files: list[Path], digests: list[str] | None) -> dict[str, Written]:
    """Record the `files` of the output `name` as popout's own, if together they have one of version 1's `digests`.

    Otherwise they count as changed. Changed images, and all files when the digests are lost, will be set aside.
    """
    intact, images = digests and files_sha256(out / name, files) in digests, name in IMAGE_FOLDERS
    return {
        file.relative_to(out).as_posix(): Written(
            digests=[digest(file)] if intact or (images and file.is_symlink()) else [],
            source="" if images or digests is None else None,
        )
        for file in files
    }


def _class_numbers(out: Path) -> ClassNumbers:
    """Read the class numbers of whichever exports are there."""
    numbers: ClassNumbers = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        categories = json.loads((out / "annotations.json").read_bytes())["categories"]
        numbers = from_user({category["name"]: category["id"] for category in categories}, "coco")
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        indices = {name: i for i, name in enumerate(yaml.safe_load((out / "data.yaml").read_bytes())["names"])}
        numbers = (numbers or from_user(indices, "yolo")) | {"yolo": indices}
    return numbers


def _splits(out: Path, stems: dict[str, LabelledImage]) -> dict[str, str]:
    """Read each image's split from the VOC or YOLO export."""
    splits: dict[str, str] = {}
    for split in ("val", "train"):
        listed = {file.stem for file in (out / "labels" / split).glob("*.txt")}
        with suppress(OSError, ValueError):
            listed |= set((out / f"ImageSets/Main/{split}.txt").read_text("utf-8").splitlines())
        splits |= {stems[stem].key: split for stem in listed & stems.keys()}
    return splits


def _recover_inputs(state: JobState, images: list[LabelledImage], applied: list[dict[str, Any]]) -> None:
    """Fill in the tags or the examples' boxes from the page's labels, in case their own files are gone."""
    corrected = {
        (one["key"], one["label"], *(round(v, 2) for v in one["xyxy"])): one.get("new", False) for one in applied
    }
    for image in images:
        # Each label, and whether the user drew or named it on the page. None if no correction is about it.
        labels = [(label, corrected.get((image.key, label.name, *label.xyxy))) for label in image.labels]
        if "tags" in state.inputs:
            tags = sorted({label.name for label, new in labels if not new})
            state.tags += [{"image": image.name, "key": image.key, "labels": tags}] * bool(tags)
        elif state.inputs:
            drawn = (label for label, new in labels if label.confirmed and new is None)
            state.drawn += [asdict(Correction(image.name, image.key, one.name, one.xyxy, True, True)) for one in drawn]
