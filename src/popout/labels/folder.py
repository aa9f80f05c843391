"""Reading a folder in whichever label format it holds."""

from pathlib import Path

from popout.errors import InputError
from popout.folders import images_in
from popout.labels.coco import coco_files, read_coco
from popout.labels.entry import Entry, Labels
from popout.labels.voc import read_voc
from popout.labels.yolo import names_file, read_yolo


def read_bare(folder: Path) -> Labels:
    return Labels([Entry(image) for image in images_in(folder)])


READERS = {"voc": read_voc, "coco": read_coco, "yolo": read_yolo, "none": read_bare}


def read_labels(folder: Path, format: str = "auto") -> Labels:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    labels = READERS[_format_of(folder) if format == "auto" else format](folder)
    if not labels.entries:
        raise InputError(f"there are no images in {folder}")
    return labels


def _format_of(folder: Path) -> str:
    signs = {
        "voc": any(folder.rglob("[!.]*.xml")),
        "coco": bool(coco_files(folder)),
        "yolo": bool(names_file(folder)) or any(folder.glob("**/labels/**/*.txt")),
    }
    found = [format for format, present in signs.items() if present]
    if len(found) > 1:
        raise InputError(f"{folder} may hold {' or '.join(found)} labels; say which with `ingest.format`")
    return found[0] if found else "none"
