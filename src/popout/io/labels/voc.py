"""PASCAL VOC: an XML file an image, in `Annotations/` or beside the image, and splits in `ImageSets/Main/`."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from popout.errors import InputError
from popout.io.folders import images_in
from popout.io.labels.entry import Entry, Instance, Labels, images_by


def read_voc(folder: Path, elsewhere: Sequence[Path] = ()) -> Labels:
    """Labels are matched to images by the XML file's own name, since `<filename>` is often stale."""
    photographs = folder / "JPEGImages"  # the folders beside it hold masks
    own = images_in(photographs if photographs.is_dir() else folder)
    labels, by_stem = Labels(), images_by(lambda image: image.stem, own, elsewhere)
    instances = {}
    for file in sorted(folder.rglob("[!.]*.xml")):
        images = [image for image in by_stem[file.stem] if image.parent == file.parent] or by_stem[file.stem]
        if len(images) != 1:
            labels.faults.append(f"{file}: {len(images) or 'no'} images have this name")
            continue
        try:
            instances[images[0]] = [_instance(node) for node in ElementTree.parse(file).findall("object")]
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            labels.faults.append(f"{file}: {error}")
    lists = {split: folder / f"ImageSets/Main/{split}.txt" for split in ("train", "val", "test")}
    labels.splits = {split for split, file in lists.items() if file.is_file()}
    splits = {stem: split for split, file in lists.items() if split in labels.splits for stem in _stems(file)}
    for stem, images in by_stem.items():
        labels.entries += [Entry(image, instances.get(image), splits.get(stem)) for image in images]
    return labels


def _instance(node: ElementTree.Element) -> Instance:
    def text(tag: str) -> str:
        if value := node.findtext(tag, "").strip():
            return value
        raise ValueError(f"an object has no <{tag}>")

    x0, y0, x1, y1 = (float(text(f"bndbox/{corner}")) for corner in ("xmin", "ymin", "xmax", "ymax"))
    difficult = node.findtext("difficult", "").strip().lower() in ("1", "true")
    if x0 == x1 or y0 == y1:  # a click rather than a drag: keep it empty, so that it is reported
        return Instance(text("name"), (x0, y0, x1, y1), difficult)
    return Instance(text("name"), (max(x0 - 1, 0), max(y0 - 1, 0), x1, y1), difficult)  # VOC counts from 1


def _stems(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines()]
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as that") from None
