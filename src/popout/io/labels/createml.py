"""Create ML, which LabelImg and Roboflow also write: a JSON list of images, with boxes by centre and size in pixels."""

from pathlib import Path
from typing import Any

from popout.io.labels.parsed import ImageLabels, LabelFile, Shape, centred, class_name


def parse_createml(file: Path, items: list[dict[str, Any]]) -> LabelFile:
    """Parse a Create ML file."""
    images = []
    for item in items:
        images.append(image := ImageLabels(file, (item.get("image") or item["imagefilename"]).strip()))
        for number, annotation in enumerate(item["annotations" if "annotations" in item else "annotation"], 1):
            with image.row(f"box {number} of {image.name}"):
                box = centred(*(float(annotation["coordinates"][key]) for key in ("x", "y", "width", "height")))
                image.shapes.append(Shape(class_name(annotation["label"]), box))
    return LabelFile(images)
