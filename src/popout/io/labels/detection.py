"""Telling a file's label format from its content, and parsing it by that format."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from popout.errors import InputError
from popout.io.folders import SUFFIXES
from popout.io.labels.archive import member_suffixes
from popout.io.labels.class_lists import ClassLists, is_class_list
from popout.io.labels.coco import parse_coco
from popout.io.labels.createml import parse_createml
from popout.io.labels.cvat import parse_cvat
from popout.io.labels.label_studio import minimal_regions, parse_label_studio
from popout.io.labels.labelme import parse_labelme
from popout.io.labels.parsed import MALFORMED, LabelFile, reason
from popout.io.labels.tables import (
    column_names,
    is_box_header,
    is_box_row,
    names_image,
    parse_box_table,
    parse_class_table,
)
from popout.io.labels.text import read_table, read_text
from popout.io.labels.voc import parse_voc
from popout.io.labels.yolo import DOTA_ROW, KERAS_ROW, parse_dota, parse_keras, parse_yolo

# The formats that popout reads, each with the suffix of its files.
FORMATS = {
    **dict.fromkeys(["coco", "createml", "label_studio", "labelme"], ".json"),
    **dict.fromkeys(["voc", "cvat"], ".xml"),
    **dict.fromkeys(["yolo", "keras", "dota"], ".txt"),
    **dict.fromkeys(["csv", "classification"], ".csv"),
}
UNREAD_SUFFIXES = {".tfrecord": "TFRecord", ".tfrecords": "TFRecord", ".record": "TFRecord", ".parquet": "Parquet"}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest", ".labels")
# Label formats that popout doesn't read: the suffixes of their files, and a pattern near the start of each file.
UNREAD_FORMATS = [
    ("CVAT for video", (".xml",), r"<track\b[^>]*label="),
    ("LabelMe 3.0 XML", (".xml",), r"<pt>"),
    ("XML with boxes in an unknown layout", (".xml",), r"<(?:\w+:)?(?:b?box|bndbox|xmin)\b"),
    ("Datumaro", (".json",), r'"categories"\s*:\s*\{[\s\S]*"items"'),
    ("VGG Image Annotator", (".json", ".csv"), r"shape_attributes|_via_settings"),
    ("Supervisely", (".json",), r'"classTitle"'),
    ("VoTT", (".json",), r'"asset"\s*:[\s\S]*"regions"'),
    ("Labelbox", JSON_SUFFIXES, r'"(?:data_row|Labeled Data)"'),
    ("Edge Impulse", (".labels",), r'"boundingBoxes"'),
    ("PaliGemma JSON Lines", (".jsonl",), r"<loc\d+>"),
    ("Ultralytics NDJSON", (".ndjson",), r'"class_names"'),
    ("JSON Lines", (".jsonl", ".manifest"), r'"(?:suffix|messages|annotations)"\s*:'),
    (
        "JSON with boxes in an unknown layout",
        JSON_SUFFIXES,
        r'(?i)"(?:b?box(?:es|2d)?|bounding_?box(?:es)?|x_?min|polygons?|shapes|segmentation)"\s*:\s*[\[{\d]',
    ),
    ("Roboflow's semantic masks", (".csv",), r"Pixel Value, ?Class"),
    ("Label Studio CSV", (".csv", ".tsv"), r"original_width"),
    ("Open Images CSV", (".csv",), r"ImageID.*XMin"),
    ("CSV with boxes in an unknown layout", (".csv", ".tsv"), r"(?i)\A.*\b(?:x_?min|bbox\w*|x_?cent(?:er|re)|x1.y1)\b"),
    ("CSV with boxes in an unknown layout", (".csv", ".tsv"), r"(?i)\b(?:x\W+y|left\W+top)\W+(?:w|right)"),
    ("KITTI", (".txt",), r"\A[A-Za-z]\S*(?: -?[\d.]+){14}"),
    ("MOT or VisDrone", (".txt",), r"\A\d+(?:, ?-?[\d.]+){7,9},?\s*(?:\n|\Z)"),
    ("ICDAR", (".txt",), r'\A(?:[\d.]+[ ,]+){4,9}"'),
    ("WIDER FACE", (".txt",), r"\A\S+\.\w+\s+\d+(?:\s+[\d.]+){4}"),
]
LABEL_SUFFIXES = {*FORMATS.values(), *UNREAD_SUFFIXES, *JSON_SUFFIXES, ".tsv", ".names", ".yaml", ".yml", ".zip"}
# Words that show that a file which can't be parsed was meant to hold labels.
LABEL_WORDS = r'"(?:annotations|categories|file_name|shapes|imagePath|original_width)"|<annotations?\b|(?i:x_?min)'
START_BYTES = 2**16
NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Detected:
    """What a file turned out to be. With no field set, nothing in it looks like labels."""

    format: str | None = None  # One of FORMATS.
    content: Any = None  # The decoded JSON, XML or table, for `parse`.
    unread: str | None = None  # The name of a label format that popout doesn't read.
    damage: InputError | None = None  # Why a file that looks like labels can't be decoded.


def detect(file: Path) -> Detected:
    """Tell what a file holds."""
    suffix = file.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        return Detected(unread=UNREAD_SUFFIXES[suffix])
    if suffix == ".zip":
        return Detected(unread="zip" if member_suffixes(file) & set(FORMATS.values()) else None)
    start = file_start(file)
    try:
        if suffix == ".txt":
            found = Detected(_text_format(start))
        else:
            decode = {".json": _json, ".xml": _xml, ".csv": _table, ".tsv": _table}.get(suffix)
            found = decode(file) if decode else Detected()
    except InputError as error:
        if re.search(LABEL_WORDS, start) or (suffix == ".csv" and re.search(r"\.\w{3,4}(?:[,;][\d.]+){4}", start)):
            return Detected(damage=error)
        found = Detected()
    if found.format or found.unread or is_class_list(file):
        return found
    unread = (name for name, suffixes, pattern in UNREAD_FORMATS if suffix in suffixes and re.search(pattern, start))
    return Detected(unread=next(unread, None))


def parse(file: Path, found: Detected, class_lists: ClassLists) -> LabelFile:
    """Parse a file in the format that `detect` found. Raises an InputError if the file as a whole is malformed."""
    if found.format == "dota":
        return parse_dota(file)
    if found.format in ("yolo", "keras"):
        return (parse_yolo if found.format == "yolo" else parse_keras)(file, class_lists.required(file))
    parsers: dict[str | None, Any] = {
        "coco": parse_coco,
        "createml": parse_createml,
        "label_studio": parse_label_studio,
        "labelme": parse_labelme,
        "voc": parse_voc,
        "cvat": parse_cvat,
        "csv": parse_box_table,
        "classification": parse_class_table,
    }
    try:
        return parsers[found.format](file, found.content)
    except MALFORMED as error:
        raise InputError(f"{file} is not a valid {found.format} file: {reason(error)}") from error


def damage_of(file: Path) -> InputError | None:
    """Return why a JSON or XML file can't be decoded, or None if it can."""
    try:
        (_json if file.suffix.lower() == ".json" else _xml)(file)
    except InputError as error:
        return error
    return None


def file_start(file: Path) -> str:
    """Return the ASCII characters at the start of a file, which are enough to tell its format in any encoding."""
    try:
        with file.open("rb") as stream:
            return stream.read(START_BYTES).decode("ascii", "ignore").replace("\0", "").strip()
    except OSError as error:
        raise InputError(f"{file} can't be read: {error.strerror}") from error


def _json(file: Path) -> Detected:
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        read_text(file)  # This raises a clearer error if the encoding is the cause.
        raise InputError(f"{file} is not valid JSON: {error}") from error
    items = [item for item in (content if isinstance(content, list) else [content]) if isinstance(item, dict)]
    if isinstance(content, dict):
        lists = {key for key, value in content.items() if isinstance(value, list)}
        if "shapes" in lists and content.keys() & {"imagePath", "imageData", "imageWidth"}:
            return Detected("labelme", content)
        if len(lists & {"images", "annotations", "categories"}) >= 2:
            first = content["annotations"][0] if "annotations" in lists and content["annotations"] else None
            if isinstance(first, dict) and "bbox" not in first and first.keys() & {"caption", "segments_info"}:
                return Detected(unread="COCO captions or panoptic segments")
            return Detected("coco", content)
    if any(_is_task(item) for item in items):
        return Detected("label_studio", items)
    if any(item.keys() & {"image", "imagefilename"} and _has_coordinates(item) for item in items):
        return Detected("createml", items)
    return Detected()


def _is_task(item: dict[str, Any]) -> bool:
    full = isinstance(item.get("data"), dict) and isinstance(item.get("annotations", item.get("completions")), list)
    return full or bool(minimal_regions(item))


def _has_coordinates(item: dict[str, Any]) -> bool:
    boxes = item.get("annotations", item.get("annotation"))
    return isinstance(boxes, list) and all(isinstance(box, dict) and "coordinates" in box for box in boxes[:1])


def _xml(file: Path) -> Detected:
    try:
        root = ElementTree.parse(file).getroot()  # Expat loads no external entity, and limits how far entities expand.
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        read_text(file)  # This raises a clearer error if the encoding is the cause.
        raise InputError(f"{file} is not valid XML: {error}") from error
    if root.find("object/bndbox") is not None or (root.tag == "annotation" and root.find("object//pt") is None):
        return Detected("voc", root)
    if root.tag == "annotations" and root.find("image") is not None and root.find("track") is None:
        return Detected("cvat", root)
    return Detected()


def _table(file: Path) -> Detected:
    if file.name.lower() == "_classes.csv":
        rows = read_table(file, lambda cells: len(cells) > 1 and "filename" in column_names(cells))
        return Detected("classification", rows) if rows else Detected()
    if rows := read_table(file, is_box_header):
        return Detected("csv", rows)
    rows = read_table(file, lambda cells: len(cells) >= 6 and (names_image(cells) or all(cells[:6])))
    if not any(is_box_row(cells) for _, cells in rows):
        return Detected()
    # Under any other header, the four numbers need not be corners.
    return Detected("csv", rows) if names_image(rows[0][1]) else Detected(unread="CSV with boxes in an unknown layout")


def _text_format(start: str) -> str | None:
    for line in map(str.strip, start.splitlines()[:20]):
        cells = line.split()
        if len(cells) >= 5 and all(re.fullmatch(NUMBER, cell) for cell in cells[:-1]):
            numbers = [float(cell) for cell in cells[:5] if re.fullmatch(NUMBER, cell)]
            if len(numbers) == 5 and numbers[0].is_integer() and all(-1 < value < 2 for value in numbers[1:]):
                return "yolo"
        if (row := DOTA_ROW.fullmatch(line)) and (not re.fullmatch(NUMBER, row[2].split()[0]) or len(cells) == 10):
            return "dota"
        if (row := KERAS_ROW.fullmatch(line)) and row[2] and Path(row[1]).suffix.lower() in SUFFIXES:
            return "keras"
    return None
