"""Which image a label goes to."""

import pytest

from popout.io.labels.folder import read_labels
from tests.label_files import IMAGE, YOLO, coco, cvat, label_studio, labelme, voc, write

TABLE = "filename,class,xmin,ymin,xmax,ymax\n{},cat,10,20,60,70"
BY_PATH = [
    lambda path: {"all.json": coco(path)},
    lambda path: {"all.xml": cvat(name=path)},
    lambda path: {"all.json": label_studio(f"/data/local-files/?d={path}")},
    lambda path: {"all.csv": TABLE.format(path)},
    lambda path: {"all.txt": f"{path} 10,20,60,70,0", "classes.txt": "cat"},
    lambda path: {f"labels/{path[:-4]}.txt": YOLO, "classes.txt": "cat"},
    lambda path: {f"obj_train_data/{path[:-4]}.txt": YOLO, "obj.names": "cat"},
    lambda path: {f"Annotations/{path[:-4]}.xml": voc()},
    lambda path: {"a.json": labelme(imagePath=path)},
]


def labelled(folder, files, images):
    """Return which of the `images` elsewhere get labels, and the errors."""
    photos = write(folder / "photos", dict.fromkeys(images, IMAGE))
    labels = read_labels(write(folder / "labels only", files), elsewhere=[photos / name for name in images])
    return [entry.image.relative_to(photos).as_posix() for entry in labels.entries], labels.label_errors


@pytest.mark.parametrize("files", BY_PATH)
def test_a_path_picks_its_image_among_namesakes(files, tmp_path):
    assert labelled(tmp_path, files("day2/a.jpg"), ["day1/a.jpg", "day2/a.jpg", "a.jpg"]) == (["day2/a.jpg"], [])


@pytest.mark.parametrize("files", BY_PATH)
def test_a_path_never_goes_to_another_folders_image(files, tmp_path):
    images, errors = labelled(tmp_path, files("day2/a.jpg"), ["day1/a.jpg"])
    assert not images and "no images are named" in errors[0]


@pytest.mark.parametrize("files", BY_PATH)
def test_a_name_that_fits_several_images_goes_to_none(files, tmp_path):
    images, errors = labelled(tmp_path, files("a.jpg"), ["day1/a.jpg", "day2/a.jpg"])
    assert not images and "2 images are named" in errors[0]


@pytest.mark.parametrize(
    ("stated", "images", "expected"),
    [
        ("/data/upload/1/1a2b3c4d-my_cat.jpg", ["x/my cat.jpg"], ["x/my cat.jpg"]),
        ("upload/1/1a2b3c4d-a.jpg", ["x/a.jpg", "y/a.jpg"], []),
        ("20240131-a.jpg", ["a.jpg"], []),
        ("C:\\Users\\me\\shoot\\day1\\A.JPG", ["day1/a.jpg", "day2/a.jpg"], ["day1/a.jpg"]),
        ("e\u0301.jpg", ["\xe9.jpg"], ["\xe9.jpg"]),
        ("a.png", ["a.jpg", "a.png"], ["a.png"]),
    ],
)
def test_paths_as_other_machines_write_them(stated, images, expected, tmp_path):
    assert labelled(tmp_path, {"all.json": coco(stated)}, images)[0] == expected


def test_labels_do_not_cross_to_a_namesake_in_another_split(tmp_path):
    files = {"classes.txt": "cat", "labels/train/a.txt": YOLO, "images/train/b.jpg": IMAGE, "images/test/a.jpg": IMAGE}
    labels = read_labels(write(tmp_path, files))
    assert [entry.instances for entry in labels.entries] == [None, None] and len(labels.label_errors) == 1
