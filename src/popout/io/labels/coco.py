"""COCO: a JSON file that lists images, annotations and categories."""

from pathlib import Path
from typing import Any

from popout.io.labels.parsed import (
    MALFORMED,
    ImageLabels,
    LabelFile,
    Shape,
    class_name,
    polygon,
    reason,
    rectangle,
    stated_size,
)


def parse_coco(file: Path, coco: dict[str, Any]) -> LabelFile:
    """Parse a COCO file. One that has no `annotations`, as for a test split, leaves its images unlabelled."""
    names = {str(category["id"]): _name(category) for category in coco.get("categories", [])}
    # Label Studio states the size of the stored pixels, although its boxes are drawn on the upright image.
    upright = isinstance(coco.get("info"), dict) and coco["info"].get("contributor") == "Label Studio"
    images = {
        str(image["id"]): ImageLabels(
            file,
            image["file_name"].strip(),
            stated_size(image.get("width"), image.get("height")),
            labelled="annotations" in coco,
            upright=upright,
        )
        for image in coco["images"]
    }
    if len(images) < len(coco["images"]):
        raise ValueError("several images have one id, so their boxes can't be told apart")
    parsed = LabelFile(list(images.values()))
    for number, annotation in enumerate(coco.get("annotations", []), 1):
        try:
            image = images[str(annotation["image_id"])]
        except MALFORMED as error:
            parsed.box_errors.append(f"{file}: annotation {number}: {reason(error)}")
            continue
        with image.row(f"annotation {number}"):
            image.shapes.append(_shape(annotation, names[str(annotation["category_id"])]))
    used = {shape.label for image in parsed.images for shape in image.shapes}
    for category in coco.get("categories", []):
        number_text = str(category["id"])
        if number_text.isdecimal() and not _is_placeholder(category, coco["categories"], used):
            parsed.classes.setdefault(names[number_text], int(number_text))
    return parsed


def _shape(annotation: dict[str, Any], label: str) -> Shape:
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    # CVAT, which gives every shape the attribute `occluded`, sets `iscrowd` on each mask of a single object.
    crowd = bool(int(annotation.get("iscrowd") or 0)) and "occluded" not in attributes
    if not annotation.get("bbox") and isinstance(parts := annotation.get("segmentation"), list) and parts:
        return Shape(label, polygon([value for part in parts for value in part]), crowd)
    if not isinstance(annotation["bbox"], list) or len(annotation["bbox"]) != 4:
        raise ValueError("`bbox` is not a list of x, y, width and height")
    x, y, width, height = map(float, annotation["bbox"])
    return rectangle(label, (x, y, x + width, y + height), float(attributes.get("rotation") or 0), difficult=crowd)


def _name(category: dict[str, Any]) -> str:
    try:
        return class_name(category["name"])
    except ValueError:
        raise ValueError(f"category {category['id']} has no name") from None


def _is_placeholder(category: dict[str, Any], categories: list[dict[str, Any]], used: set[str]) -> bool:
    """Tell whether this is the category 0 that Roboflow names after the project. A real class may share its name."""
    if str(category["id"]) != "0" or category.get("supercategory") != "none":
        return False
    others = [other for other in categories if other is not category]
    is_parent = any(other.get("supercategory") == category["name"] for other in others)
    return is_parent and (_name(category) not in used or _name(category) in map(_name, others))
