"""Writing labels in the YOLO format."""

import numpy as np
import yaml

from popout.io.exports.export import Export, Label
from popout.structures.polygons import bridged
from popout.structures.saving import write_atomically


def write_yolo(export: Export) -> None:
    """Write `images/`, `labels/` and `data.yaml`.

    A row is a class index, and then a box's centre and size or, with masks, a polygon's points, in 0..1 units.
    """
    numbers, splits = export.class_numbers["yolo"], set()
    for image, stem in export.with_stems():
        export.add_image(image, f"images/{image.split}/{stem}")
        lines = []
        for label in image.labels:
            shares = (_points(label, export.masks) / image.size).clip(0, 1).ravel()
            lines.append(f"{numbers[label.name]} {' '.join(f'{share:.6f}' for share in shares)}\n")
        write_atomically(export.folder / "labels" / image.split / f"{stem}.txt", "".join(lines).encode())
        splits.add(image.split)
    named = {number: name for name, number in numbers.items()}
    names = [named.get(number, f"unused_{number}") for number in range(max(named) + 1)]  # Trainers allow no gaps.
    # With no `path`, trainers look beside this file. They need a `val`, so if that split is empty, `train` stands in.
    data = {"train": "images/train", "val": f"images/{max(splits)}", "nc": len(names), "names": names}
    write_atomically(
        export.folder / "data.yaml", yaml.safe_dump(data, sort_keys=False, allow_unicode=True, encoding="utf-8")
    )


def _points(label: Label, masks: bool) -> np.ndarray:
    """Return a row's values as (K, 2), in pixels."""
    if masks:
        return bridged([np.reshape(polygon, (-1, 2)) for polygon in label.polygons(masks)])
    start, end = np.reshape(label.xyxy, (2, 2))
    return np.array([(start + end) / 2, end - start])
