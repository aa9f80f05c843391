"""Whatever a label file holds, the outcome is valid boxes, or an error that names the file."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from popout import InputError
from popout.data.ingest import ingest_plain
from popout.io.labels.tags import read_tags

COCO = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "categories": [{"id": 1, "name": "dog"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "iscrowd": 0}],
}
CORNERS = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
FOLDERS = [
    {"notes.json": json.dumps(COCO)},
    {
        "a.xml": f'<?xml version="1.0" encoding="utf-8"?><a><object><name>dog</name>{CORNERS}</object></a>',
        "ImageSets/Main/train.txt": "a\n",
    },
    {"a.txt": "0 0.5 0.5 0.2 0.2\n", "data.yaml": "names: [dog]\n"},
    {"a.txt": "0 0.1 0.1 0.5 0.1 0.3 0.6\n", "classes.txt": "dog\n"},
]
NASTY = [b"nan", b"inf", b"-", b"1e999", b"9" * 400, b"[" * 3000, b"\0", b"\xff\xfe", b"\n", b'"', b"&x;", b"*a", b"16"]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(NASTY) | st.binary(max_size=4)), max_size=3
)
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4) | st.sampled_from([0, 1, -1, 10**400, "", "a.png"]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["id", "name"]), inner),
    max_leaves=6,
)


def edited(text, changes):
    content = text.encode()
    for share, length, junk in changes:
        content = content[: (place := int(share * len(content)))] + junk + content[place + length :]
    return content


def check(files):
    with tempfile.TemporaryDirectory() as folder:
        Image.new("RGB", (20, 20)).save(Path(folder, "a.png"))
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        try:
            dataset = ingest_plain(Path(folder), keep_splits=True)
        except InputError as error:
            assert folder in str(error)
            return
        assert all(folder in error for error in dataset.errors)
        for x0, y0, x1, y1 in (instance.xyxy for record in dataset.records for instance in record.instances or []):
            assert 0 <= x0 < x1 <= 20 and 0 <= y0 < y1 <= 20


@settings(max_examples=400)
@given(st.sampled_from(FOLDERS), edits, edits)
@example({"notes.json": "[" * 5000}, [], [])
@example({"a.txt": "", "data.yaml": "[" * 5000}, [], [])
@example({"notes.json": json.dumps(COCO).replace("9]", "9" * 400 + "]")}, [], [])
def test_damaged_files(files, first, second):
    check({name: edited(text, changes) for (name, text), changes in zip(files.items(), (first, second), strict=False)})


@settings(max_examples=400)
@given(st.sampled_from([(part, key) for part in COCO for key in (None, *COCO[part][0])]), values)
@example(("annotations", "iscrowd"), float("inf"))
def test_any_value_in_any_coco_field(place, value):
    part, key = place
    check({"notes.json": json.dumps(COCO | {part: [COCO[part][0] | {key: value}] if key else value}).encode()})


@settings(max_examples=200)
@given(edits)
def test_damaged_tags(changes):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        Path(folder, "tags.csv").write_bytes(edited('image,label\na.png,dog\n"a.png","cat"\n', changes))
        assert read_tags(Path(folder, "tags.csv"), ["a.png"], []).keys() <= {"a.png"}
