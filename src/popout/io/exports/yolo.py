"""Writing labels in the YOLO format."""

import yaml

from popout.io.exports.export import Export
from popout.structures.saving import write_atomically


def write_yolo(export: Export) -> None:
    numbers, splits = {name: number for number, name in enumerate(export.names)}, set()
    for image, stem, split in export.placed():
        export.link(image, f"images/{split}/{stem}{image.path.suffix.lower()}")
        (width, height), lines = image.size, []
        for label in image.labels:
            x0, y0, x1, y1 = label.xyxy
            shares = ((x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height)
            lines.append(f"{numbers[label.name]} {' '.join(f'{share:.6f}' for share in shares)}\n")
        write_atomically(export.folder / "labels" / split / f"{stem}.txt", "".join(lines).encode())
        splits.add(split)
    # No `path`: trainers then look beside this file. A lone image has to serve both splits.
    data = {"train": "images/train", "val": f"images/{max(splits)}", "nc": len(numbers), "names": export.names}
    write_atomically(
        export.folder / "data.yaml", yaml.safe_dump(data, sort_keys=False, allow_unicode=True, encoding="utf-8")
    )
