"""Images that are sorted into a folder for each class, which may lie below `train/`, `valid/` and `test/`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from popout.errors import InputError
from popout.io.labels.names import distinctive, folded, split_named

NO_CLASS = ("no_label", "Unlabeled")  # CVAT and Roboflow put the images that have no class in these.
IMAGE_FOLDERS = ("images", "img", "imgs", "jpegimages", "obj_train_data")  # Exports keep whole images in these.


def classes_by_folder(root: Path, images: Iterable[Path]) -> dict[Path, str]:
    """Return each image's class: the name of its top folder below `root`, or below its split's folder."""
    folders = {image: image.relative_to(root).parts[:-1] for image in images}
    for image in (image for image, parts in folders.items() if not parts):
        raise InputError(f"{image} is in no class's folder; put it in one, as in {root / 'dog' / image.name}")
    tops = {parts[0] for parts in folders.values()}
    for top in (top for top in tops if folded(top) in IMAGE_FOLDERS):
        raise InputError(f"{root / top} is not named after a class, and {root} has no labels for its images")
    # A lone folder `train` that holds images is a class: that of the vehicle.
    if not all(map(split_named, tops)) or (tops == {"train"} and ("train",) in folders.values()):
        return {image: parts[0] for image, parts in folders.items()}
    for image in (image for image, parts in folders.items() if len(parts) < 2 or not distinctive(parts[1])):
        raise InputError(f"{image} lies in a split's folder, but has neither labels nor a folder for its class")
    return {image: parts[1] for image, parts in folders.items() if parts[1] not in NO_CLASS}


def is_classification_set(root: Path, images: Iterable[Path]) -> bool:
    """Tell whether several splits' folders below `root` have the same class folders, two or more."""
    splits = defaultdict(set)
    for parts in {image.relative_to(root).parts[:-1] for image in images}:
        if len(parts) == 2 and split_named(parts[0]) and distinctive(parts[1]):
            splits[parts[1]].add(parts[0])
    return sum(len(some) > 1 for some in splits.values()) > 1
