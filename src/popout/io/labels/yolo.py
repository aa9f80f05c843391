"""YOLO: a text file an image, under `labels/` or beside it, with class names in `data.yaml` or `classes.txt`."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from popout.errors import InputError
from popout.io.folders import images_in
from popout.io.labels.entry import Entry, Instance, Labels, images_by, split_named_in


def names_file(folder: Path) -> Path | None:
    files = (file for name in ("data.yaml", "data.yml", "dataset.yaml", "classes.txt") for file in folder.rglob(name))
    return next(files, None)


def read_yolo(folder: Path, elsewhere: Sequence[Path] = ()) -> Labels:
    labels, names, used = Labels(), _class_names(folder), set()

    def add(image: Path, file: Path | None, split: str | None) -> None:
        instances = None
        if file:
            if file in used:
                raise InputError(f"{file} fits both {image.name} and another image of that name; rename one")
            used.add(file)
            try:
                instances = [
                    _instance(line, names) for line in file.read_text("utf-8-sig").splitlines() if line.strip()
                ]
            except ValueError as error:  # with a box missing, the image would teach that its object is background
                labels.faults.append(f"{file}: {error}")
        labels.entries.append(Entry(image, instances, split, relative=True))

    for image in images_in(folder):
        parts = list(image.relative_to(folder).parts)
        mirrored = folder.joinpath(*("labels" if part == "images" else part for part in parts))
        files = (file for file in (mirrored.with_suffix(".txt"), image.with_suffix(".txt")) if file.is_file())
        add(image, next(files, None), split_named_in(parts[:-1]))
    folders = [*folder.glob("images/*/"), *(images.parent for images in folder.glob("*/images/"))]
    labels.splits = {split for named in folders if (split := split_named_in([named.name]))}
    by_stem = images_by(lambda image: image.stem, (), elsewhere)
    for file in sorted(set(folder.rglob("[!.]*.txt")) - used):
        for image in by_stem[file.stem]:
            add(image, file, None)
        if file not in used and file.name != "classes.txt" and "labels" in file.relative_to(folder).parts:
            labels.faults.append(f"{file}: no images have this name")
    return labels


def _instance(line: str, names: dict[float, str]) -> Instance:
    number, *values = map(float, line.split())
    if number not in names:
        raise ValueError(f"class {number:g} has no name")
    if len(values) in (4, 5):  # a fifth is a confidence
        x, y, width, height = values[:4]
        return Instance(names[number], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"{line.strip()!r} is neither a box nor a polygon")
    return Instance(names[number], (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])))


def _class_names(folder: Path) -> dict[float, str]:
    file = names_file(folder)
    if file is None:
        raise InputError(f"{folder} has neither data.yaml nor classes.txt to name its YOLO classes")
    try:
        text = file.read_text("utf-8-sig")
        # BaseLoader keeps every value as text: a class called `no` or `007` stays that.
        names = text.strip().splitlines() if file.suffix == ".txt" else yaml.load(text, yaml.BaseLoader)["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return {float(number): name.strip() for number, name in numbered if name.strip()}
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file} must give the class names, in YAML as a list or map under `names`: {error}"
        ) from error
