"""CSV tables: boxes, with a header (TensorFlow) or without (RetinaNet), and Roboflow's classes of whole images."""

import re
from pathlib import Path, PurePosixPath

from popout.io.folders import SUFFIXES
from popout.io.labels.parsed import ImageLabels, LabelFile, Shape, class_name, stated_size
from popout.io.labels.text import Row

CORNERS = ("xmin", "ymin", "xmax", "ymax")
NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
HEADERLESS = ["filename", *CORNERS, "class"]
ALIASES = {
    **dict.fromkeys(["image", "imagename", "imagepath", "file", "path"], "filename"),
    **dict.fromkeys(["label", "classname", "labelname", "category", "name"], "class"),
    **dict(zip(("x1", "y1", "x2", "y2"), CORNERS, strict=True)),
}


def column_names(header: list[str]) -> list[str]:
    """Return a header's cells in one spelling, without letter case, spaces or punctuation."""
    plain = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
    return [name if ALIASES.get(name) in plain else ALIASES.get(name, name) for name in plain]


def is_box_header(cells: list[str]) -> bool:
    """Tell whether a row names the columns of a table of boxes."""
    return set(HEADERLESS) <= set(column_names(cells))


def names_image(cells: list[str]) -> bool:
    """Tell whether a row starts with an image's name."""
    return PurePosixPath(cells[0]).suffix.lower() in SUFFIXES


def is_box_row(cells: list[str]) -> bool:
    """Tell whether a row has an image, four numbers and a class, and nothing else."""
    numeric = [bool(NUMBER.fullmatch(cell)) for cell in cells[1:6]]
    return names_image(cells) and numeric == [True] * 4 + [False] and not any(cells[6:])


def parse_box_table(file: Path, rows: list[Row]) -> LabelFile:
    """Parse a table with one box in each row, by its corners in pixels. A row with no box marks an empty image."""
    header = column_names(rows[0][1])
    columns, images = header if "filename" in header else HEADERLESS, dict[str, ImageLabels]()
    parsed = LabelFile([])
    for line, cells in (row for row in rows if column_names(row[1]) != columns):
        row = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        if not (name := row["filename"]):
            parsed.box_errors.append(f"{file}: line {line} names no image")
            continue
        image = images.setdefault(name, ImageLabels(file, name, stated_size(row.get("width"), row.get("height"))))
        with image.row(f"line {line}"):
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than the table has columns")
            if any(row[column] for column in HEADERLESS[1:]):
                x0, y0, x1, y1 = (_number(row[corner]) for corner in CORNERS)
                image.shapes.append(Shape(class_name(row["class"]), (x0, y0, x1, y1)))
    parsed.images = list(images.values())
    return parsed


def parse_class_table(file: Path, rows: list[Row]) -> LabelFile:
    """Parse Roboflow's `_classes.csv`, which has a column of 0 and 1 for each class. Each image is one class's crop."""
    header, images = rows[0][1], []
    name_column = header[column_names(header).index("filename")]
    table = {line: dict(zip(header, cells, strict=False)) for line, cells in rows if cells != header}
    classes = [
        label for label in header if label and any(NUMBER.fullmatch(row.get(label, "")) for row in table.values())
    ]
    for line, row in table.items():
        images.append(image := ImageLabels(file, name := row.get(name_column, ""), labelled=False))
        with image.row(f"line {line}"):
            shown = [class_name(label) for label in classes if _number(row.get(label) or "0")]
            if len(shown) > 1:
                raise ValueError(f"{name} has {len(shown)} classes, so it is no crop of one object")
            image.image_class = shown[0] if shown and shown != ["Unlabeled"] else None
    return LabelFile(images)


def _number(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError(f"the comma in {cell!r} may mark thousands or decimals; write the number without it")
    return float(cell.replace(",", "."))
