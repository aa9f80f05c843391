"""Writing labels in the YOLO format."""

import yaml

from popout.io.exports.export import Export
from popout.structures.saving import write_atomically


def write_yolo(export: Export) -> None:
    """Write `images/`, `labels/` and `data.yaml`. A row is a class index and a centre and size in 0..1 units."""
    numbers, splits = export.class_numbers["yolo"], set()
    for image, stem in export.with_stems():
        export.add_image(image, f"images/{image.split}/{stem}")
        (width, height), lines = image.size, []
        for label in image.labels:
            x0, y0, x1, y1 = label.xyxy
            shares = ((x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height)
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
