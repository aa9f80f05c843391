"""The files that name numbered classes, and which of them applies to a label file."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from popout.errors import InputError
from popout.io.labels.names import distinctive, split_named
from popout.io.labels.parsed import MALFORMED, class_name
from popout.io.labels.text import read_text

YAML_SUFFIXES = (".yaml", ".yml")
USUAL_NAMES = {"data.yaml", "data.yml", "dataset.yaml", "classes.txt", "_classes.txt", "obj.names", "_darknet.labels"}
OTHER_NAMES = {"predefined_classes.txt", "labels.txt", "labelmap.txt", "class_names.txt", "names.txt"}


@dataclass(frozen=True)
class ClassList:
    """The classes that one file names, by number. `settings` is the whole content of a YAML file, as text."""

    file: Path
    names: dict[int, str]
    settings: dict[str, Any] = field(default_factory=dict)
    keypoint_values: int | None = None  # How many values follow the box in a pose row.

    def name(self, number: float) -> str:
        """Return the name of the class with this number."""
        if not number.is_integer() or int(number) not in self.names:
            raise ValueError(f"class {number:g} has no name in {self.file.name}")
        return self.names[int(number)]


def is_class_list(file: Path) -> bool:
    """Tell from its name whether a file may list classes."""
    return file.name.lower() in USUAL_NAMES | OTHER_NAMES or file.suffix.lower() in (".names", *YAML_SUFFIXES)


class ClassLists:
    """The class lists among some `files` below `root`. A damaged one is an error only once labels need it."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self._root, self._by_folder = root, dict[Path, ClassList | None]()
        self.lists, self._errors = list[ClassList](), dict[Path, InputError]()
        for file in sorted(filter(is_class_list, files), key=lambda file: len(file.parts)):
            try:
                self.lists += filter(None, [_read(file)])
            except InputError as error:
                self._errors[file] = error

    def nearest(self, folder: Path) -> ClassList | None:
        """Return the list for the labels in `folder`: the one in it, or else in the nearest folder above it.

        Failing those, a list in a folder such as `images/` or `train/` counts as lying in that folder's parent.
        """
        if folder not in self._by_folder:
            parts = folder.relative_to(self._root).parts
            places = [(level, _place(parts[:n], level)) for level in range(3) for n in range(len(parts), -1, -1)]
            found = next(filter(None, map(self._by_place.get, places)), None)
            self._by_folder[folder] = self._agreed(found) if found else None
        return self._by_folder[folder]

    def required(self, file: Path) -> ClassList:
        """Return the list that names the classes of a label file, or raise an error that says how to add one."""
        if found := self.nearest(file.parent):
            return found
        raise next(iter(self._errors.values()), None) or InputError(
            f"nothing names the classes of {file}; put a data.yaml with `names`, or a classes.txt, in {self._root}"
        )

    @cached_property
    def _by_place(self) -> dict[tuple[int, tuple[str, ...]], list[ClassList | Path]]:
        places = defaultdict[tuple[int, tuple[str, ...]], list[ClassList | Path]](list)
        damaged = [file for file in self._errors if file.name.lower() in USUAL_NAMES]
        for found in [one for one in self.lists if one.names] + damaged:
            parts = (found if isinstance(found, Path) else found.file).parent.relative_to(self._root).parts
            for level in range(3):
                places[level, _place(parts, level)].append(found)
        return places

    def _agreed(self, found: list[ClassList | Path]) -> ClassList:
        """Choose among lists that lie equally near. LabelImg's lists grow, so a shorter one may agree with a longer."""
        if damaged := [file for file in found if isinstance(file, Path)]:
            raise self._errors[damaged[0]]
        lists = [one for one in found if isinstance(one, ClassList)]
        lists = [one for one in lists if one.file.name.lower() in USUAL_NAMES] or lists
        longest = max(lists, key=lambda one: (len(one.names), bool(one.settings)))
        if other := next((one for one in lists if not one.names.items() <= longest.names.items()), None):
            raise InputError(f"{longest.file} and {other.file} number the classes differently; remove the wrong one")
        return longest


def _place(parts: tuple[str, ...], level: int) -> tuple[str, ...]:
    """Return a folder's path: as it is at level 0, without generic names at 1, and also without splits at 2."""
    if not level:
        return parts
    return tuple(distinctive(part) for part in parts if distinctive(part) and not (level == 2 and split_named(part)))


def _read(file: Path) -> ClassList | None:
    """Read a class list. Returns None for a YAML file that gives neither `names` nor splits."""
    text = read_text(file)
    if file.suffix.lower() not in YAML_SUFFIXES:
        lines = [line.strip() for line in text.strip().split("\n")]
        if file.name.lower() == "labelmap.txt":  # CVAT writes name:colour::, after a comment and the background.
            lines = [line.split(":")[0] for line in lines if not line.startswith(("#", "background:"))]
        lines = [line for line in lines if line not in ("__ignore__", "_background_")]  # LabelMe's lists have these.
        return ClassList(file, _renumbered({i: class_name(name) for i, name in enumerate(lines) if name}, file))
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # This keeps every value as text, such as a class called `no`.
        if not isinstance(settings, dict) or not ("names" in settings or isinstance(settings.get("train"), str | list)):
            return None
        given = settings.get("names", [])
        numbered = enumerate(given) if isinstance(given, list) else given.items()
        names = {int(number): class_name(name) for number, name in numbered if name.strip()}
        count, dimensions = map(int, settings.get("kpt_shape") or (0, 0))
        return ClassList(file, names, settings, count * dimensions or None)
    except (yaml.YAMLError, *MALFORMED) as error:
        raise InputError(f"{file} must give the class names as a YAML list or map under `names`: {error}") from error


def _renumbered(names: dict[int, str], file: Path) -> dict[int, str]:
    """Take the numbers from Label Studio's notes.json, since its classes.txt hides gaps in a project's own numbers."""
    try:
        categories = json.loads(file.with_name("notes.json").read_bytes())["categories"]
        noted = {int(category["id"]): class_name(category["name"]) for category in categories}
    except (OSError, *MALFORMED):
        return names
    return noted if list(noted.values()) == list(names.values()) else names
