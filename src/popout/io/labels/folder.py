"""Reading a folder in whichever label format it holds."""

from collections.abc import Callable, Sequence
from pathlib import Path

from popout.errors import InputError
from popout.io.folders import images_in
from popout.io.labels.coco import coco_files, read_coco
from popout.io.labels.entry import Entry, Labels
from popout.io.labels.voc import read_voc
from popout.io.labels.yolo import names_file, read_yolo


def read_bare(folder: Path, elsewhere: Sequence[Path] = ()) -> Labels:
    return Labels([Entry(image) for image in images_in(folder)])


# Each takes a folder and, for labels that lie apart from their images, the images elsewhere that they may mean.
READERS: dict[str, Callable[[Path, Sequence[Path]], Labels]] = {
    "voc": read_voc,
    "coco": read_coco,
    "yolo": read_yolo,
    "none": read_bare,
}


def read_labels(folder: Path, format: str = "auto") -> Labels:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = formats_in(folder) if format == "auto" else [format]
    if len(found) > 1:
        raise InputError(f"{folder} may hold {' or '.join(found)} labels; say which with `ingest.format`")
    labels = READERS[found[0] if found else "none"](folder, ())
    if not labels.entries:
        raise InputError(f"there are no images in {folder}")
    labels.entries = _without_masks(labels.entries)
    return labels


def _without_masks(entries: list[Entry]) -> list[Entry]:
    """A PNG named after a labelled image, in a folder where nothing is labelled, is that image's mask."""
    labelled = [entry.image for entry in entries if entry.instances is not None]
    stems, folders = {image.stem for image in labelled}, {image.parent for image in labelled}
    return [e for e in entries if e.image.parent in folders or e.image.suffix != ".png" or e.image.stem not in stems]


def formats_in(folder: Path) -> list[str]:
    signs = {
        "voc": any(folder.rglob("[!.]*.xml")),
        "coco": bool(coco_files(folder)),
        "yolo": bool(names_file(folder)) or any(folder.glob("**/labels/**/*.txt")),
    }
    return [format for format, present in signs.items() if present]
