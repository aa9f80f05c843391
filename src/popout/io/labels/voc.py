"""PASCAL VOC: one XML file for each image, in `Annotations/` or beside the image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from popout.io.labels.parsed import ImageLabels, LabelFile, Shape, class_name, rectangle, stated_size


def parse_voc(file: Path, root: Element) -> LabelFile:
    """Parse a VOC file. Its image is the one that it is named after, because `<filename>` is often stale."""
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    image = ImageLabels(file, size=size, hint=root.findtext("filename", "").strip())
    for number, node in enumerate(root.findall("object"), 1):
        with image.row(f"object {number}"):
            image.shapes.append(_shape(node))
    return LabelFile([image])


def _shape(node: Element) -> Shape:
    def text(tag: str) -> str:
        if value := node.findtext(tag, "").strip():
            return value
        raise ValueError(f"there is no <{tag}>")

    x0, y0, x1, y1 = (float(text(f"bndbox/{corner}")) for corner in ("xmin", "ymin", "xmax", "ymax"))
    if x0 != x1 and y0 != y1:  # A click without a drag stays empty, so that it is reported.
        x0, y0 = max(x0 - 1, 0), max(y0 - 1, 0)  # VOC counts from 1, and includes the far edge.
    difficult = node.findtext("difficult", "").strip().lower() in ("1", "true")
    rotation = float(node.findtext("attributes/attribute[name='rotation']/value") or 0)  # CVAT writes this.
    return rectangle(class_name(text("name")), (x0, y0, x1, y1), rotation, difficult=difficult)
