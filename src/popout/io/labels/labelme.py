"""LabelMe: one JSON file for each image, which may also hold the image itself."""

import base64
import json
import math
from pathlib import Path
from typing import Any

from popout.io.labels.parsed import (
    MALFORMED,
    ImageLabels,
    LabelFile,
    NoAreaError,
    Shape,
    class_name,
    ellipse,
    enclosing,
    stated_size,
)

WITHOUT_AREA = ("point", "points", "line", "linestrip")


def parse_labelme(file: Path, content: dict[str, Any]) -> LabelFile:
    """Parse a LabelMe file. Shapes with one label and one `group_id` are the parts of one object."""
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    image = ImageLabels(file, size=size, hint=str(content.get("imagePath") or ""))
    groups_with_area = [s.get("group_id") for s in content["shapes"] if s.get("shape_type") not in WITHOUT_AREA]
    objects: dict[tuple[str, str], Shape] = {}
    for number, given in enumerate(content["shapes"], 1):
        group = given.get("group_id")
        if given.get("shape_type") in WITHOUT_AREA and group is not None and group in groups_with_area:
            continue  # This is a keypoint of an object that has a box.
        with image.row(f"shape {number}"):
            shape = _shape(given)
            key = shape.label, f"shape {number}" if group is None else f"group {group}"
            if key in objects:
                corners = [corner for box in (shape.xyxy, objects[key].xyxy) for corner in (box[:2], box[2:])]
                shape = Shape(shape.label, enclosing(corners), clip=shape.clip or objects[key].clip)
            objects[key] = shape
    image.shapes = list(objects.values())
    return LabelFile([image])


def extract_image(file: Path, target: Path) -> bool:
    """Write the image that a LabelMe file holds to `target`. Returns False if it holds none."""
    try:
        content = base64.b64decode(json.loads(file.read_bytes())["imageData"])
    except MALFORMED:
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return True


def _shape(shape: dict[str, Any]) -> Shape:
    label, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
    if kind in WITHOUT_AREA:
        raise NoAreaError(kind, label)
    if kind == "circle":
        (x, y), edge = shape["points"]
        return ellipse(label, x, y, radius := math.dist((x, y), edge), radius)
    x0, y0, x1, y1 = enclosing(shape["points"])  # A rectangle's two corners come in the order that they were drawn.
    if kind == "mask":  # Its points are its first and its last pixel.
        return Shape(label, (x0, y0, x1 + 1, y1 + 1))
    if kind not in ("rectangle", "polygon", "oriented_rectangle", "rotation"):
        raise ValueError(f"popout doesn't read the shape type {kind!r}")
    return Shape(label, (x0, y0, x1, y1), clip=kind in ("oriented_rectangle", "rotation"))
