"""Writing labels in the COCO format."""

import json
from collections.abc import Iterable
from typing import Any

from popout.io.exports.export import Export, Label

IMAGES = "coco_images"  # Not `images`: a YOLO trainer would take a `train` folder in there for its own.


def write_coco(export: Export) -> None:
    """Write `annotations.json` and the images. Each `file_name` is a path below both the user's folder and IMAGES."""
    for image in export.images():
        export.add_image(image, f"{IMAGES}/{image.name.removesuffix(image.path.suffix)}", image.path.suffix)
    numbers = export.class_numbers["coco"]
    annotations = ((number, label) for number, image in enumerate(export.images(), 1) for label in image.labels)
    lists: dict[str, Iterable[dict[str, Any]]] = {
        "licenses": [{"id": 1, "name": "Unknown", "url": ""}],
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in numbers.items()],
        "images": (
            {"id": number, "file_name": image.name, "width": image.size[0], "height": image.size[1], "license": 1}
            | (vars(image.frame) if image.frame else {})
            for number, image in enumerate(export.images(), 1)
        ),
        "annotations": (
            {"id": number, "image_id": image, "category_id": numbers[label.name], **_shape(label, export.masks)}
            for number, (image, label) in enumerate(annotations, 1)
        ),
    }
    with (export.folder / "annotations.json").open("w", encoding="utf-8") as file:
        file.write('{"info": {"description": "Model-labelled by popout", "version": "1"}')
        for name, records in lists.items():
            file.write(f',\n"{name}": [')
            file.writelines(f"{',' * bool(i)}\n{json.dumps(record)}" for i, record in enumerate(records))
            file.write("\n]")
        file.write("}\n")


def _shape(label: Label, masks: bool) -> dict[str, Any]:
    """Return an annotation's geometry and score. A box with no outline is its own polygon."""
    x0, y0, x1, y1 = (round(value, 2) for value in label.xyxy)
    polygons = label.polygons(masks)
    return {
        "bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)],
        "area": round(sum(map(_area, polygons)), 2),
        "iscrowd": 0,
        "score": round(label.score, 4),
        **({"segmentation": polygons} if masks else {}),  # CVAT and Label Studio fail on an empty one.
    }


def _area(polygon: list[float]) -> float:
    xs, ys = polygon[::2], polygon[1::2]
    return abs(sum(xs[i - 1] * ys[i] - xs[i] * ys[i - 1] for i in range(len(xs)))) / 2
