"""The splits that a data set gives: by `data.yaml`, by lists of images, by label files or by folder names."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from popout.io.labels.class_lists import ClassList
from popout.io.labels.matching import ImageIndex
from popout.io.labels.names import folded, most_held_out, split_and_rest, split_named
from popout.io.labels.text import read_text

UNLISTED = "unlisted"  # The split of an image that the given splits leave out. Nothing is trained or measured on it.
Members = dict[str, set[Path]]  # The images of each split.


def given_splits(
    root: Path, stated: dict[Path, str | None], labelled: set[Path], listed: Members
) -> tuple[dict[Path, str | None], set[str]]:
    """Return the split of each image, and the names of all the splits that are given, even empty ones.

    `stated` has every image below `root`, with the split that its label file gives it, if any. `listed` comes from
    `listed_splits`, and overrides both that and the names of folders.
    """
    by_folder = _folder_splits(root, {image.parent for image in stated})
    splits: dict[Path, str | None] = {}
    for image, from_labels in stated.items():
        named = from_labels or by_folder[image.parent]
        if found := most_held_out(split for split, members in listed.items() if image in members):
            splits[image] = found
        else:
            splits[image] = UNLISTED if named in listed and named != "test" else named
    given = (listed.keys() | set(filter(None, splits.values()))) - {UNLISTED}
    if "train" in given:  # Otherwise the images that no split holds are the training images.
        left_out = [image for image, split in splits.items() if not split and (image in labelled or "train" in listed)]
        splits |= dict.fromkeys(left_out, UNLISTED)
    return splits, given


def listed_splits(
    root: Path, images: list[Path], texts: list[Path], class_lists: list[ClassList], index: ImageIndex
) -> Members:
    """Return the images of each split that a YAML file's keys, or a list among the text files `texts`, gives."""
    members, named_by_yaml = defaultdict[str, set[Path]](set), set()
    below = defaultdict[Path, set[Path]](set)
    for image in images:
        below[image.parent].add(image)
    for class_list in class_lists:
        own = defaultdict[str, set[Path]](set)
        for split, path in _yaml_paths(class_list, root):
            named_by_yaml.add(path)
            folders = (folder for folder in below if folder.is_relative_to(path))
            own[split].update(_list_members(path, index) if path.is_file() else (), *(below[f] for f in folders))
        # Trainers ask for these keys, so people repeat a path.
        for split, other in (("test", "val"), ("val", "train")):
            if split in own and own[split] == own.get(other):
                del own[split]
        for split, found in own.items():
            if found or split != "test":
                members[split] |= found
    for file in _split_lists([file for file in texts if file not in named_by_yaml]):
        if (found := _list_members(file, index)) or "ImageSets" in file.relative_to(root).parts:
            members[str(split_and_rest(file.stem)[0])] |= found
    return dict(members)


def _folder_splits(root: Path, folders: set[Path]) -> dict[Path, str | None]:
    """Return the split that each folder's path names. `cats_test` names one only if there is also a `cats_train`."""
    parts = {folder: folder.relative_to(root).parts for folder in folders}
    by_rest = defaultdict[str, set[str | None]](set)
    for split, rest in {split_and_rest(name) for names in parts.values() for name in names}:
        by_rest[rest] |= {split} - {None}
    return {
        folder: most_held_out(split for split, rest in map(split_and_rest, names) if not rest or len(by_rest[rest]) > 1)
        for folder, names in parts.items()
    }


def _yaml_paths(class_list: ClassList, root: Path) -> Iterator[tuple[str, Path]]:
    """Yield each split of a YAML file with each of its folders and lists.

    The paths often hold only on the machine that trained, so each stands for its longest ending that exists here.
    """
    for key, value in class_list.settings.items():
        paths = [path for path in (value if isinstance(value, list) else [value]) if path and isinstance(path, str)]
        for path in paths if (split := split_named(key)) else []:
            whole = PurePosixPath(str(class_list.settings.get("path", "")).replace("\\", "/"), path.replace("\\", "/"))
            parts = [part for part in whole.parts if part.strip("/") and part != ".."]
            # An ending keeps the name that tells the splits apart, or `val/images` would become `images`.
            last = max((i for i, part in enumerate(parts) if split_named(part)), default=max(len(parts) - 1, 0))
            last = last if len(parts) - last <= 2 else len(parts) - 1
            endings = (base.joinpath(*parts[i:]) for i in range(last + 1) for base in (class_list.file.parent, root))
            if split and (found := next(filter(os.path.exists, endings), None)):
                yield split, found


def _split_lists(texts: list[Path]) -> list[Path]:
    """Choose the lists that count. VOC's other tasks have lists of their own, and `trainval` repeats two lists."""
    plain = {file.parent for file in texts if split_named(file.stem)}  # Beside `val.txt`, `cat_val.txt` is a class's.
    lists = {f for f in texts if (split_named(f.stem) if f.parent in plain else split_and_rest(f.stem)[0])}
    with_main = {file.parent.parent for file in lists if file.parent.name == "Main"}
    with_train = {file.parent for file in lists if folded(file.stem) == "train"}
    return [
        file
        for file in sorted(lists)
        if (file.parent.name == "Main" or file.parent.parent not in with_main)
        and not (folded(file.stem) == "trainval" and file.parent in with_train)
    ]


def _list_members(file: Path, index: ImageIndex) -> set[Path]:
    """Return the images that a list names, one in each line. Anything after a name, such as a mask's, is ignored."""
    # VOC's lists lie in ImageSets/, but their names are relative to the folder above that.
    place = next((parent.parent / file.name for parent in file.parents[:2] if parent.name == "ImageSets"), file)
    lines = filter(None, (line.strip().strip('"') for line in read_text(file).split("\n")))
    return {image for line in lines for image in index.listed(place, line) or index.listed(place, line.split()[0])}
