"""CVAT for images: one XML file with an `<image>` element for each image."""

from itertools import accumulate
from pathlib import Path
from xml.etree.ElementTree import Element

from popout.io.labels.entry import Box
from popout.io.labels.names import split_named
from popout.io.labels.parsed import (
    ImageLabels,
    LabelFile,
    NoAreaError,
    Shape,
    class_name,
    ellipse,
    enclosing,
    rectangle,
    stated_size,
)


def parse_cvat(file: Path, root: Element) -> LabelFile:
    """Parse CVAT's XML. Tags on whole images are passed over, since they mark no object."""
    images = []
    for element in root.findall("image"):
        size, split = stated_size(element.get("width"), element.get("height")), split_named(element.get("subset", ""))
        images.append(image := ImageLabels(file, element.attrib["name"], size, split=split))
        for number, node in enumerate(element, 1):
            if node.tag != "tag":
                with image.row(f"shape {number} of {image.name}"):
                    image.shapes.append(_shape(node))
    # The points of a skeleton are listed as labels too, with the skeleton as their parent.
    labels = [label for label in root.findall("meta/*/labels/label") if not label.findtext("parent")]
    return LabelFile(images, {class_name(label.findtext("name")): number for number, label in enumerate(labels)})


def _shape(node: Element) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(node.attrib[name]) for name in names]

    label, rotation = class_name(node.get("label")), float(node.get("rotation", 0))
    match node.tag:
        case "box":
            x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
            return rectangle(label, (x0, y0, x1, y1), rotation)
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return ellipse(label, x, y, radius_x, radius_y, rotation)
        case "mask":
            x, y, width = numbers("left", "top", "width")
            x0, y0, x1, y1 = _mask_extent(node.attrib["rle"], int(width))
            return Shape(label, (x + x0, y + y0, x + x1, y + y1))
        case "polygon":
            return Shape(label, enclosing(point.split(",") for point in node.attrib["points"].split(";")))
        case "cuboid":
            corners = (f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12")
            return Shape(label, enclosing(numbers(f"x{corner}", f"y{corner}") for corner in corners), clip=True)
        case "skeleton":
            visible = [point for point in node.findall("points") if point.get("outside") != "1"]
            return Shape(label, enclosing(point.attrib["points"].split(",") for point in visible))
    raise NoAreaError(f"<{node.tag}>", label)


def _mask_extent(rle: str, width: int) -> Box:
    """Return the box around a mask, whose runs go along rows of `width` pixels and start with background."""
    ends, corners = list(accumulate(map(int, rle.split(",")))), []
    for start, end in (run for run in zip(ends[::2], ends[1::2], strict=False) if run[0] < run[1]):
        (top, left), (bottom, right) = divmod(start, width), divmod(end - 1, width)
        corners += [(left, top), (right + 1, bottom + 1)] if top == bottom else [(0, top), (width, bottom + 1)]
    return enclosing(corners)
