"""From a folder to a stored data set."""

import json

import numpy as np
import pytest
from PIL import Image

from popout import InputError
from popout.data.dataset import Dataset
from popout.data.ingest import Splitting, ingest
from popout.io.labels.entry import Instance
from tests.label_files import BOX, IMAGE, voc, voc_object
from tests.label_files import write as write_all


def image(path):
    write_all(path.parent, {path.name: IMAGE})


def write(path, text):
    write_all(path.parent, {path.name: text})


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


def test_voc(folder):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = {
        "a": "<filename>stale</filename><size><width>0</width></size>"
        + voc_object((11, 21.0, 60, 70), part, " a &amp; b "),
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
        "b.jpg": [("cat", (0, 0, 100, 80), True)],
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


def test_mask_numbers_are_those_of_the_whole_set_that_a_subset_came_from(folder):
    mask = np.zeros((80, 100), np.uint8)
    mask[18:72, 8:62], mask[20:70, 10:60], mask[30:50, 20:40], mask[:9, 80:] = 255, 13, 15, 2
    objects = voc_object(name="horse") + voc_object((21, 31, 40, 50), name="person")
    write_all(folder, {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": voc(objects), "SegmentationClass/a.png": b""})
    Image.fromarray(mask).save(folder / "SegmentationClass/a.png")
    names = read(folder)[1].mask_classes
    assert {number: name for number, name in enumerate(names, 1) if name} == {13: "horse", 15: "person"}


def test_a_mask_in_colour_is_reported_and_not_used(folder):
    write_all(folder, {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": voc(), "SegmentationClass/a.png": IMAGE})
    dataset, report = ingest("test", folder, "auto", None, Splitting(), [])
    assert [record.mask for record in dataset.records] == [None] and "grey or palette" in report.unused_masks[0]


def test_a_data_set_of_version_1_opens_and_is_saved_unchanged(tmp_path):
    record = {"path": "a.jpg", "key": "1", "pixels": "2", "width": 100, "height": 80, "split": "val", "mask": None}
    record["instances"] = [{"label": "cat", "xyxy": list(BOX), "difficult": False}]
    stored = {"version": 1, "name": "x", "records": [record], "faults": ["b"], "mask_classes": ["cat"], "held_out": []}
    dataset = Dataset.load(write_all(tmp_path, {"old.json": stored}) / "old.json")
    assert dataset.labelled("val")[0].instances == [Instance("cat", BOX)] and dataset.errors == ["b"]
    dataset.save(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_bytes()) == stored
