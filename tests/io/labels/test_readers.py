import json

import numpy as np
import pytest
from PIL import Image

from popout import InputError
from popout.data.ingest import Splitting, ingest

BOX = (10, 20, 60, 70)  # in a 100 x 80 image


def image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(list(path.name.encode())).integers(0, 255, (80, 100, 3), np.uint8)).save(path)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def read(folder, val_share=0.2, keep_splits=True, held_out=()):
    splitting = Splitting(val_share, keep_splits)
    dataset, _ = ingest("test", folder, "auto", folder.parent / "corpus", splitting, list(held_out))
    objects = {
        r.path.rpartition("/")[2]: r.instances
        and [(i.label, tuple(np.round(i.xyxy, 3)), i.difficult) for i in r.instances]
        for r in dataset.records
    }
    return objects, dataset


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "corpus").mkdir()
    return tmp_path / "set"


def voc_object(corners, more=""):
    box = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    )
    return f"<object><name> a &amp; b </name>{more}<bndbox>{box}</bndbox></object>"


def test_voc(folder):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = {
        "a": "<filename>stale</filename><size><width>0</width></size>" + voc_object((11, 21.0, 60, 70), part),
        "b": voc_object((0, 0, 100, 80), "<difficult>1</difficult>")
        + voc_object((5, 5, 5, 5))
        + voc_object((5, 5, 500, 50)),
        "empty": "",
        "orphan": "",
    }
    for name, text in files.items():
        write(folder / f"Annotations/{name}.xml", f"<annotation>{text}</annotation>")
    for name in ("a", "b", "empty", "bare"):
        image(folder / f"JPEGImages/{name}.jpg")
    write(folder / "ImageSets/Main/val.txt", "\ufeffb\r\n")
    objects, dataset = read(folder)
    assert objects == {
        "a.jpg": [("a & b", BOX, False)],
        "b.jpg": [("a & b", (0, 0, 100, 80), True)],
        "empty.jpg": [],
        "bare.jpg": None,
    }
    assert [record.path[-5:] for record in dataset.labelled("val")] == ["b.jpg"]
    assert len(dataset.errors) == 3 and all(
        word in str(dataset.errors) for word in ("orphan.xml", "no area", "outside")
    )


@pytest.mark.parametrize(
    ("file", "names"),
    [("data.yaml", "names: [x, no]"), ("data.yaml", "names: {0: x, 1: no}"), ("classes.txt", "\ufeffx\r\nno\r\n")],
)
@pytest.mark.parametrize(
    "line", ["1 .35 .5625 .5 .625", "1.0e+00\t.35 .5625 .5 .625 0.9\r\n\r\n", "1 .1 .25 .6 .25 .3 .875"]
)
def test_yolo(folder, file, names, line):
    write(folder / file, names)
    write(folder / "labels/valid/a.txt", line)
    image(folder / "images/valid/a.png")
    objects, dataset = read(folder)
    assert objects == {"a.png": [("no", BOX, False)]} and dataset.records[0].split == "val" and not dataset.errors


def test_a_yolo_file_with_a_bad_line_leaves_its_image_unlabelled(folder):
    write(folder / "classes.txt", "x")
    write(folder / "a.txt", "0 .5 .5 .2 .2\n7 .5 .5 .2 .2")
    image(folder / "a.png")
    objects, dataset = read(folder)
    assert objects == {"a.png": None} and "a.txt: line 2: class 7 has no name" in dataset.errors[0]


def test_coco(folder):
    coco = {
        "images": [
            {"id": "0", "file_name": "x\\a.jpg"},
            {"id": 7, "file_name": "b.jpg"},
            {"id": 8, "file_name": "lost.jpg"},
        ],
        "categories": [{"id": 0, "name": "é"}],
        "annotations": [{"image_id": 0, "category_id": "0", "bbox": [10, 20, 50, 50], "iscrowd": 1}, {"image_id": 99}],
    }
    write(folder / "annotations/instances_val2017.json", "\ufeff" + json.dumps(coco))
    for name in ("x/a.jpg", "b.jpg", "c.jpg"):
        image(folder / "images" / name)
    objects, dataset = read(folder)
    assert objects == {"a.jpg": [("é", BOX, True)], "b.jpg": [], "c.jpg": None}
    assert len(dataset.labelled("val")) == 2 and len(dataset.errors) == 2


@pytest.mark.parametrize("name", [None, " "])
def test_a_coco_category_needs_a_name(folder, name):
    write(folder / "a.json", json.dumps({"images": [], "annotations": [], "categories": [{"id": 3, "name": name}]}))
    with pytest.raises(InputError, match="category 3 has no name"):
        read(folder)


def test_more_images_move_none_between_splits(folder):
    write(folder / "classes.txt", "x")
    splits = []
    for count in (20, 40):
        for i in range(count):
            image(folder / f"{i}.png")
            write(folder / f"{i}.txt", "")
        splits.append({(record.path, record.split) for record in read(folder)[1].records})
    assert splits[0] < splits[1] and {split for _, split in splits[0]} == {"train", "val"}


def test_two_formats_at_once_are_not_guessed_between(folder):
    image(folder / "a.png")
    write(folder / "a.xml", "<annotation/>")
    write(folder / "classes.txt", "x")
    write(folder / "a.txt", "0 .5 .5 .2 .2")
    with pytest.raises(InputError, match="voc or yolo"):
        read(folder)


def test_masks_beside_a_coco_set_are_not_images(folder):
    for name in ("images/a.jpg", "images/b.png", "masks/a.png", "more/c.png"):
        image(folder / name)
    write(
        folder / "a.json",
        json.dumps({"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [], "categories": []}),
    )
    assert read(folder)[0] == {"a.jpg": [], "b.png": None, "c.png": None}
