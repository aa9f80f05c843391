"""From a file's shapes and stated size to boxes on the upright image, and from class numbers to names."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from popout import InputError
from popout.io.labels.folder import read_labels
from popout.io.labels.parsed import rectangle
from tests.label_files import BOX, IMAGE, YOLO, coco, cvat, label_studio, labelme, noise, voc, voc_object, write

CLASSES = {"classes.txt": "cat"}
ROTATED = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
UPRIGHT = (40, 10, 60, 70)  # The box (20, 30, 80, 50) after a quarter turn about its centre.


def read(folder, files):
    """Return the boxes of a.jpg, and all the errors as one text."""
    labels = read_labels(write(folder, {"a.jpg": IMAGE} | files))
    return [i.xyxy for i in labels.entries[0].instances or []], " ".join(labels.label_errors + labels.box_errors)


@pytest.mark.parametrize(
    ("files", "box"),
    [
        (CLASSES | {"a.txt": f"{YOLO} 0.91"}, BOX),
        (CLASSES | {"a.txt": f"{YOLO} 17"}, BOX),
        (CLASSES | {"a.txt": f"{YOLO} 0.91 17"}, BOX),
        (CLASSES | {"a.txt": "0 .1 .25 .6 .25 .6 .5 .3 .875 0.91"}, BOX),
        (CLASSES | {"a.txt": f"{YOLO} .2 .3 2 0 0 0"}, BOX),
        (CLASSES | {"a.txt": f"{YOLO} .2 .3 1"}, BOX),
        ({"pose.yml": "names: [cat]\nkpt_shape: [2, 2]", "a.txt": f"{YOLO} .2 .3 .4 .5"}, BOX),
        ({"pose.yml": "names: [cat]\nkpt_shape: [1, 3]", "a.txt": f"{YOLO} .2 .3 .97 0.91"}, BOX),
        ({"a.json": coco(bbox=(20, 30, 60, 20), attributes={"rotation": 90})}, UPRIGHT),
        ({"a.xml": voc(voc_object((21, 31, 80, 50), ROTATED))}, UPRIGHT),
        ({"all.xml": cvat('<box label="cat" xtl="20" ytl="30" xbr="80" ybr="50" rotation="270"/>')}, UPRIGHT),
        ({"all.xml": cvat('<ellipse label="cat" cx="50" cy="40" rx="30" ry="10" rotation="90"/>')}, UPRIGHT),
        ({"all.xml": cvat('<polygon label="cat" points="10,20;60,30;30,70"/><tag label="day"/>')}, BOX),
        ({"all.xml": cvat('<mask label="cat" rle="0, 2500" left="10" top="20" width="50" height="50"/>')}, BOX),
        ({"all.xml": cvat('<mask label="cat" rle="12, 3, 8, 4" left="5" top="5" width="10"/>')}, (7, 6, 12, 8)),
        ({"instances_a.json": coco(), "image_info_a.json": coco() | {"annotations": []}}, BOX),
        ({"all.json": label_studio(x=60, y=12.5, width=60, height=25, rotation=90)}, UPRIGHT),
        ({"all.json": label_studio(points=[[10, 25], [60, 25], [30, 87.5]])}, BOX),
        ({"a.json": labelme([(35, 45), (50, 65)], "circle")}, BOX),
        ({"a.json": coco(bbox=(), segmentation=[[10, 20, 60, 20, 30, 70]])}, BOX),
        ({"a.json": coco(size=(50, 40), bbox=(5, 10, 25, 25))}, BOX),
        ({"a.xml": voc(voc_object((21, 41, 120, 140)), (200, 160))}, BOX),
        ({"a.json": labelme([(20, 40), (120, 140)], imageWidth=200, imageHeight=160)}, BOX),
    ],
)
def test_a_shape_gives_its_true_box(files, box, tmp_path):
    assert read(tmp_path, files) == ([pytest.approx(box)], "")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a.json": coco(size=(64, 64))}, "for a 64 x 64 image, but"),
        ({"a.xml": voc(size=(80, 100))}, "is 100 x 80"),
        ({"a.json": coco(bbox=(0.1, 0.2, 0.5, 0.5))}, "fractions"),
        ({"a.json": labelme([(5, 5)], "point")}, "no area"),
        ({"all.json": label_studio(rle=[1, 2])}, "brush"),
        (CLASSES | {"a.txt": f"{YOLO} .2 .3 .97"}, "kpt_shape"),
        (CLASSES | {"a.txt": f"{YOLO} 0.91 0"}, "triangle"),
        (CLASSES | {"a.txt": "0 35 45 50 50"}, "outside"),
        (CLASSES | {"a.txt": YOLO.encode("utf-16")}, "not UTF-8"),
    ],
)
def test_an_unclear_shape_gives_an_error_and_no_box(files, reason, tmp_path):
    boxes, errors = read(tmp_path, files)
    assert not boxes and reason in errors


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_stored_pixels_turn_with_the_image(orientation, tmp_path):
    stored = Image.new("L", (100, 80))
    stored.paste(255, (10, 20, 40, 70))
    stored.getexif()[274] = orientation
    stored.save(file := io.BytesIO(), "PNG", exif=stored.getexif())
    files = {"a.jpg": noise("a.jpg", orientation=orientation), "a.json": coco(bbox=(10, 20, 30, 50))}
    assert read(tmp_path, files) == ([ImageOps.exif_transpose(Image.open(file)).getbbox()], "")


def test_label_studio_states_the_stored_size_but_draws_upright(tmp_path):
    labels = coco() | {"info": {"contributor": "Label Studio"}}
    assert read(tmp_path, {"a.jpg": noise("a.jpg", orientation=6), "result.json": labels}) == ([BOX], "")


@given(st.floats(1, 99), st.floats(1, 99), st.floats(-720, 720))
def test_a_rotated_box_has_the_size_that_trigonometry_gives(width, height, degrees):
    x0, y0, x1, y1 = rectangle("cat", (0, 0, width, height), degrees).xyxy
    cos, sin = abs(np.cos(np.radians(degrees))), abs(np.sin(np.radians(degrees)))
    expected = (width * cos + height * sin, width * sin + height * cos, width, height)
    assert (x1 - x0, y1 - y0, x0 + x1, y0 + y1) == pytest.approx(expected)


def test_each_class_list_names_the_labels_that_it_lies_with(tmp_path):
    files = {"one/classes.txt": "cat\ndog", "two/classes.txt": "dog\nrug", "classes.txt": "cow"}
    for folder in ("one", "two", "three"):
        files |= {f"{folder}/a.jpg": IMAGE, f"{folder}/a.txt": YOLO}
    labels = read_labels(write(tmp_path, files))
    names = {entry.image.parent.name: entry.instances[0].label for entry in labels.entries}
    assert names == {"one": "cat", "two": "dog", "three": "cow"}
    assert labels.class_numbers == {"cat": 0, "dog": 1, "cow": 2, "rug": 3}


def test_a_bad_first_row_does_not_hide_a_table_without_a_header(tmp_path):
    boxes, errors = read(tmp_path, {"all.csv": "a.jpg,n/a,2,3,4,cat\na.jpg,1.0E+01,20,60,70,cat"})
    assert boxes == [BOX] and "line 1" in errors


def test_accents_make_one_class_however_they_are_encoded(tmp_path):
    files = {"a.jpg": IMAGE, "a.xml": voc(voc_object(name="e\u0301") + voc_object(name="\xe9"))}
    assert [i.label for i in read_labels(write(tmp_path, files)).entries[0].instances] == ["\xe9"] * 2


def test_class_lists_that_disagree_are_refused(tmp_path):
    with pytest.raises(InputError, match="number the classes differently"):
        read(tmp_path, {"classes.txt": "cat\ndog", "data.yaml": "names: [dog, cat]", "a.txt": YOLO})


def test_the_users_class_numbers_are_kept_without_roboflows_placeholder(tmp_path):
    categories = [(0, "pets", "none"), (1, "cat", "pets"), (7, "bee", "pets")]
    labels = coco() | {
        "categories": [{"id": i, "name": name, "supercategory": parent} for i, name, parent in categories]
    }
    found = read_labels(write(tmp_path, {"a.jpg": IMAGE, "all.json": labels}))
    assert (found.class_numbers, found.class_numbers_format) == ({"cat": 1, "bee": 7}, "coco")
