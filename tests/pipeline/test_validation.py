"""From a folder to the result of data validation."""

import shutil

import pytest
from PIL import Image

from pipelines.expectations import check
from popout.data.ingest import Splitting, ingest
from popout.data.sample import write_sample


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    write_sample(folder := tmp_path_factory.mktemp("validation") / "set", 60)
    return folder


@pytest.fixture
def folder(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "set")


def validated(folder):
    return check(*ingest("test", folder, "auto", None, Splitting(0.2), []), max_fault_share=0.02)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new, 1))


def test_a_few_errors_a_tiny_class_and_a_near_duplicate_are_only_reported(folder):
    (folder / "JPEGImages/0001.jpg").write_bytes(b"")
    edit(folder / "Annotations/0002.xml", "<xmax>", "<xmax>99")
    edit(folder / "Annotations/0003.xml", "<name>", "<name>rare ")
    Image.open(folder / "JPEGImages/0004.jpg").save(folder / "JPEGImages/0005.jpg", quality=40)
    found = validated(folder)
    assert not found.failures and found.counts["faults"] == 2
    assert all(text in str(found.warnings) for text in ("0001.jpg", "0002.jpg", "'rare ", "0004.jpg (val)", "0005.jpg"))


def test_a_folder_without_labels_passes(folder):
    found = validated(folder / "JPEGImages")
    assert not found.failures and found.counts["unlabelled_images"] == 60


def unreadable(folder):
    for name in ("0001", "0002"):  # 3% of the images, though 1% of the images and boxes
        (folder / f"JPEGImages/{name}.jpg").write_bytes(b"junk")


def impossible(folder):
    for number in range(5):
        edit(folder / f"Annotations/000{number}.xml", "<xmin>", "<xmin>9999")


def without_training_labels(folder):
    for stem in (folder / "ImageSets/Main/train.txt").read_text().split():
        (folder / f"Annotations/{stem}.xml").unlink()


@pytest.mark.parametrize(
    ("spoil", "failure", "file"),
    [
        (unreadable, "2 of 60 images can't be read", "0002.jpg"),
        (impossible, "boxes are impossible", "0003.jpg"),
        (lambda f: [(f / f"Annotations/000{i}.xml").write_text("<") for i in (1, 2)], "labels have errors", "0001.xml"),
        (lambda f: (f / "ImageSets/Main/val.txt").write_text(""), "val split, but it is empty", ""),
        (lambda f: (f / "ImageSets/Main/train.txt").write_text("gone\n"), "train split, but it is empty", ""),
        (without_training_labels, "no class", ""),
        (lambda f: shutil.copy(f / "JPEGImages/0000.jpg", f / "JPEGImages/0001.jpg"), "more than one split", "0001"),
    ],
)
def test_validation_stops_and_names_the_files(folder, spoil, failure, file):
    spoil(folder)
    assert any(failure in found and file in str(files) for found, files in validated(folder).failures.items())
