"""YOLO and its relatives: text files with a row for each object, or in Keras's layout for each image."""

import re
from pathlib import Path

from popout.io.labels.class_lists import ClassList
from popout.io.labels.parsed import ImageLabels, LabelFile, Shape, centred, class_name, polygon
from popout.io.labels.text import read_text

# x1 y1 ... x4 y4 in pixels, the class's name, and whether the object is difficult.
DOTA_ROW = re.compile(r"((?:-?[\d.]+\s+){8})(\S.*?)(?:\s+([012]))?")
# An image's path, and then x0,y0,x1,y1,class for each of its boxes.
KERAS_ROW = re.compile(r"(.+?\.[A-Za-z]{3,4})((?:\s+-?\d\S*,\S+)*)")


def parse_yolo(file: Path, classes: ClassList) -> LabelFile:
    """Parse the boxes, polygons, oriented boxes or poses of one image, which are in fractions of its size."""
    image = ImageLabels(file, relative=True)
    rows = [(number, line.split()) for number, line in _lines(file)]
    # A row of six values may be a triangle, or a box with a confidence and a track. The other rows help to tell.
    tracked = any(len(cells) == 7 and cells[6].isdecimal() and cells[6] not in ("0", "1") for _, cells in rows)
    for number, cells in rows:
        with image.row(f"line {number}"):
            index, *values = map(float, cells)
            image.shapes.append(_shape(classes.name(index), values, classes.keypoint_values, tracked))
    return LabelFile([image])


def parse_keras(file: Path, classes: ClassList) -> LabelFile:
    """Parse `_annotations.txt`, which Roboflow calls YOLO Keras and YOLOv4 PyTorch. Its corners are in pixels."""
    parsed = LabelFile([])
    for number, line in _lines(file):
        if not (match := KERAS_ROW.fullmatch(line)):
            parsed.box_errors.append(f"{file}: line {number} is not an image's name followed by its boxes")
            continue
        parsed.images.append(image := ImageLabels(file, match[1]))
        for box in match[2].split():
            with image.row(f"line {number}"):
                x0, y0, x1, y1, index = map(float, box.split(","))
                image.shapes.append(Shape(classes.name(index), (x0, y0, x1, y1)))
    return parsed


def parse_dota(file: Path) -> LabelFile:
    """Parse the oriented boxes of one image in DOTA's layout, which Roboflow calls YOLOv5 OBB."""
    image = ImageLabels(file)
    for number, line in _lines(file):
        if not line.startswith(("imagesource:", "gsd:")):
            with image.row(f"line {number}"):
                if not (match := DOTA_ROW.fullmatch(line)):
                    raise ValueError(f"{line!r} is not four corners and a class")
                image.shapes.append(
                    Shape(class_name(match[2]), polygon(match[1].split()), match[3] in ("1", "2"), clip=True)
                )
    return LabelFile([image])


def _lines(file: Path) -> list[tuple[int, str]]:
    lines = enumerate(map(str.strip, read_text(file).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def _shape(label: str, values: list[float], keypoint_values: int | None, tracked: bool) -> Shape:
    """Tell what the values after the class are. A confidence, a track id or both may follow any kind of row."""
    if len(values) < 4:
        raise ValueError(f"a box has 4 values after its class, not {len(values)}")
    box, extra = Shape(label, centred(*values[:4])), values[4:]
    if len(extra) <= 1 or (len(extra) == 2 and tracked):
        return box
    if keypoint_values is not None:
        if not 0 <= len(extra) - keypoint_values <= 2:
            raise ValueError(f"`kpt_shape` asks for {keypoint_values} values after the box, not {len(extra)}")
        return box
    if len(extra) % 3 == 0:  # These may be keypoints as x, y and visibility, which Label Studio doesn't declare.
        visibility = set(extra[2::3])
        if visibility <= {0, 1, 2} and (2 in visibility or len(extra) % 2 or not any(extra)):
            return box
        if len(extra) % 2:
            raise ValueError("this may be a pose or a polygon with a confidence; for poses, give `kpt_shape`")
    if len(extra) == 2 and {0, 1} & set(extra) and min(box.xyxy) > -0.01 and max(box.xyxy) < 1.01:
        raise ValueError("this may be a triangle, or a box with a confidence and a track; remove those two columns")
    has_track = values[-1] > 1 and values[-1].is_integer()
    corners = values[: len(values) - (1 if len(values) % 2 else 2 * has_track)]
    return Shape(label, polygon(corners), clip=len(corners) == 8)  # An oriented box may overhang the image.
