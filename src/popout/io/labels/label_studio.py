"""Label Studio's JSON and JSON-MIN exports: a list of tasks, whose regions are in percent of the image's size."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from popout.io.folders import SUFFIXES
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

Region = dict[str, Any]


def parse_label_studio(file: Path, tasks: list[dict[str, Any]]) -> LabelFile:
    """Parse an export. A task's newest annotation counts; predictions, drafts and skipped annotations don't."""
    images = []
    for task in tasks:
        full = isinstance(task.get("data"), dict)
        regions = _regions(task) if full else minimal_regions(task)
        images.append(image := ImageLabels(file, _image_name(task["data"] if full else task)))
        image.labelled = regions is not None if full else bool(regions or task.get("annotation_id"))
        for number, region in enumerate(regions or [], 1):
            if "x" in region and not region.keys() & {"height", "radiusX"} and region.get("parentID"):
                continue  # This is a keypoint of an object that has a box.
            with image.row(f"region {number} of {image.name}"):
                size = stated_size(region.get("original_width"), region.get("original_height"))
                if not size and region.get("rotation"):
                    raise ValueError("a rotated region needs `original_width` and `original_height`")
                width, height = size or (1, 1)
                image.size, image.relative = size, not size
                image.shapes += [_shape(region, label, width / 100, height / 100) for label in _labels(region)]
    return LabelFile(images)


def minimal_regions(task: dict[str, Any]) -> list[Region]:
    """Return the regions of a task in JSON-MIN, which lists them under the names of the project's own controls."""
    lists = (value for value in task.values() if isinstance(value, list))
    regions = [item for items in lists for item in items if isinstance(item, dict) and "original_width" in item]
    return [region for region in regions if _is_drawn(region)]


def _regions(task: dict[str, Any]) -> list[Region] | None:
    """Return the regions of a task in the full export, or None if nobody has annotated it."""
    given = task.get("annotations") or task.get("completions") or []
    done = [annotation for annotation in given if not annotation.get("was_cancelled") and not annotation.get("skipped")]
    if not done:
        return None
    newest = max(reversed(done), key=lambda annotation: str(annotation.get("created_at", "")))
    regions: dict[Any, Region] = defaultdict(dict)
    for number, result in enumerate(newest["result"]):  # A region's shape and its label may be two results with one id.
        regions[result.get("id") or number] |= result | result.get("value", {})
    return [region for region in regions.values() if _is_drawn(region)]


def _is_drawn(region: Region) -> bool:
    return bool(region.keys() & {"x", "points", "rle", "vertices", "imageDataURL"})


def _image_name(data: dict[str, Any]) -> str:
    """Find the image among a task's data, and turn its address into a path."""
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            address = urlsplit(value) if "://" in value or value.startswith("/data/") else None
            local = address and address.query.startswith("d=")  # As in /data/local-files/?d=day1/a.jpg.
            name = unquote(address.query[2:] if local else address.path) if address else value
            if PurePosixPath(name).suffix.lower() in SUFFIXES:
                return name
    raise ValueError("a task names no image file")


def _labels(region: Region) -> list[str]:
    labels = next((value for key, value in region.items() if key.endswith("labels") and value), None)
    if not isinstance(labels, list):
        raise ValueError("it has no label")
    return [class_name(label) for label in labels]


def _shape(region: Region, label: str, scale_x: float, scale_y: float) -> Shape:
    """Convert a region from percent. Rotation has to follow the scaling, because it is measured in pixels."""
    if "points" in region:
        return Shape(label, enclosing((x * scale_x, y * scale_y) for x, y in region["points"]))
    if "x" not in region:
        raise ValueError(f"popout doesn't read brush or vector regions, such as this one of {label!r}")
    x, y, rotation = region["x"] * scale_x, region["y"] * scale_y, region.get("rotation") or 0
    if "radiusX" in region:
        return ellipse(label, x, y, region["radiusX"] * scale_x, region["radiusY"] * scale_y, rotation)
    if "height" not in region:
        raise NoAreaError("keypoint", label)
    box = x, y, x + region["width"] * scale_x, y + region["height"] * scale_y
    return rectangle(label, box, rotation, pivot=(x, y))
