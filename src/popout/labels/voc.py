"""PASCAL VOC: an XML file an image, in `Annotations/` or beside the image, and splits in `ImageSets/Main/`."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from popout.folders import images_in
from popout.labels.entry import Entry, Instance, Labels


def read_voc(folder: Path) -> Labels:
    """Labels are matched to images by the XML file's own name, since `<filename>` is often stale."""
    labels, by_stem = Labels(), defaultdict(list)
    photographs = folder / "JPEGImages"  # the folders beside it hold masks
    for image in images_in(photographs if photographs.is_dir() else folder):
        by_stem[image.stem].append(image)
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
    splits = _splits(folder / "ImageSets" / "Main")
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


def _splits(folder: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in ("train", "val", "test"):
        if (file := folder / f"{split}.txt").is_file():
            splits |= dict.fromkeys((line.strip() for line in file.read_text("utf-8-sig").splitlines()), split)
    return splits
