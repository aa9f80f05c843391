"""The splits that a data set gives are kept, and what they leave out is never trained on."""

from pathlib import Path

import pytest

from popout.data.ingest import Splitting, ingest
from tests.label_files import IMAGE, YOLO, coco, cvat, voc, write

GIVEN = {"a": "train", "b": "val", "c": "test"}
NAMES = "names: [cat]\n"


def splits(folder, files, keep=True):
    dataset, _ = ingest("set", write(folder, files), "auto", None, Splitting(keep=keep), [])
    assert not dataset.errors and all(record.instances for record in dataset.records)
    assert {record.split for record in dataset.corpus() + dataset.training()} == {"train"}
    return {Path(record.path).stem: record.split for record in dataset.records}


def yolo(*stems):
    return {f"images/{stem}.jpg": IMAGE for stem in stems} | {f"labels/{stem}.txt": YOLO for stem in stems}


def pascal(*stems):
    return {f"JPEGImages/{stem}.jpg": IMAGE for stem in stems} | {f"Annotations/{stem}.xml": voc() for stem in stems}


@pytest.mark.parametrize(
    "names",
    [
        ("train", "valid", "test"),
        ("Training", "Validation", "Testing"),
        ("train2017", "val2017", "test-dev2017"),
        ("train_set", "dev", "hold-out"),
        ("trainset", "valset", "testset"),
        ("TrainImages", "eval_images", "test data"),
        ("cats_train", "cats_val", "cats_test"),
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        lambda split, stem: yolo(f"{split}/{stem}") | {"data.yaml": NAMES},
        lambda split, stem: {f"{split}/{stem}.jpg": IMAGE, f"{split}/{stem}.xml": voc()},
        lambda split, stem: {f"{split}/{stem}.jpg": IMAGE, f"{split}/_annotations.coco.json": coco(f"{stem}.jpg")},
        lambda split, stem: {f"images/{stem}.jpg": IMAGE, f"annotations/instances_{split}.json": coco(f"{stem}.jpg")},
        lambda split, stem: yolo(stem) | {"classes.txt": "cat", f"{split}.txt": f"\ufeff.\\images\\{stem}.jpg\r\n"},
        lambda split, stem: pascal(stem) | {f"ImageSets/Main/{split}.txt": stem},
    ],
)
def test_every_usual_spelling_in_every_layout(names, layout, tmp_path):
    files = {name: content for pair in zip(names, "abc", strict=True) for name, content in layout(*pair).items()}
    assert splits(tmp_path, files) == GIVEN


@pytest.mark.parametrize(
    "files",
    [
        yolo("x/a", "y/b", "z/c", "w/d") | {"data.yaml": NAMES + "train: images/x\nval: [images/y]\ntest: images/z"},
        yolo("x/a", "y/b", "z/c", "w/d")
        | {"classes.txt": "cat", "my.yml": "path: D:\\sets\\my\ntrain: images\\x\nval: images\\y\ntest: images\\z"},
        yolo(*"abcd")
        | {"data.yaml": NAMES + "train: 1.txt\nval: 2.txt\ntest: 3.txt"}
        | {f"{number}.txt": f"/content/set/images/{stem}.jpg" for number, stem in enumerate("abc", 1)},
        yolo(*"abcd") | {"data.yaml": NAMES} | {f"autosplit_{s}.txt": f"./images/{n}.jpg" for n, s in GIVEN.items()},
        pascal(*"abcd")
        | {f"ImageSets/Main/{split}.txt": stem for stem, split in GIVEN.items()}
        | {
            "ImageSets/Main/trainval.txt": "a\nb",
            "ImageSets/Main/cat_test.txt": "a -1",
            "ImageSets/Layout/val.txt": "a",
        },
        yolo("train/a", "val/b", "test/c", "spare/d") | {"data.yaml": NAMES},
    ],
)
def test_an_image_that_the_splits_leave_out_is_not_trained_on(files, tmp_path):
    assert splits(tmp_path, files) == GIVEN | {"d": "unlisted"}
    assert splits(tmp_path, files, keep=False) == GIVEN | {"b": "train", "d": "unlisted"}


def test_cvat_subsets(tmp_path):
    files = {f"{n}.xml.xml": cvat(name=f"{n}.jpg", more=f'subset="{s.title()}"') for n, s in GIVEN.items()}
    assert splits(tmp_path, files | {f"images/{s.title()}/{n}.jpg": IMAGE for n, s in GIVEN.items()}) == GIVEN


def test_an_image_in_two_lists_goes_to_the_more_held_out(tmp_path):
    assert splits(tmp_path, pascal(*"ac") | {"train.txt": "a\nc", "test.txt": "c"}) == {"a": "train", "c": "test"}


def test_a_yaml_file_that_repeats_a_path_gives_no_validation_split(tmp_path):
    assert splits(tmp_path, yolo("a") | {"data.yaml": NAMES + "train: images\nval: images"}) == {"a": "train"}


def test_a_word_in_another_name_is_no_split(tmp_path):
    files = yolo("blood_test/a", "contest/b", "test_1") | {"data.yaml": NAMES}
    assert set(splits(tmp_path, files).values()) == {"train"}
