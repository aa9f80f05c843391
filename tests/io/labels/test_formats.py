"""Each tool's export, read as `annotate --examples` and the pipeline read it."""

import base64
import json
import re
import shutil
import zipfile

import pytest

from popout import InputError
from popout.data.ingest import Splitting, ingest
from popout.io.examples import read_examples
from popout.io.labels.folder import read_labels
from tests.label_files import BOX, IMAGE, YOLO, coco, cvat, label_studio, labelme, noise, voc, write

ROBOFLOW = {"README.roboflow.txt": "Cats - v1\n=====\n", "README.dataset.txt": "# Cats\n", "train/a.jpg": IMAGE}
ULTRALYTICS = {"images/train/a.jpg": IMAGE, "data.yaml": "path: /content/cats\ntrain: images/train\nnames:\n  0: cat\n"}
NESTED = {"train/images/a.jpg": IMAGE, "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['cat']\n"}
CREATE_ML = [
    {"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 35, "y": 45, "width": 50, "height": 50}}]}
]
MINIMAL = {
    "x": 10,
    "y": 25,
    "width": 50,
    "height": 62.5,
    "rectanglelabels": ["cat"],
    "original_width": 100,
    "original_height": 80,
}
EXPORTS = {
    "CVAT YOLO 1.1": {
        "obj.names": "cat\n",
        "obj.data": "classes = 1\ntrain = data/train.txt\n",
        "train.txt": "data/obj_train_data/a.jpg\n",
        "obj_train_data/a.jpg": IMAGE,
        "obj_train_data/a.txt": YOLO,
    },
    "CVAT COCO": {"annotations/instances_default.json": coco(), "images/default/a.jpg": IMAGE},
    "CVAT mask": {"annotations/a.json": coco(iscrowd=1, attributes={"occluded": False}), "images/a.jpg": IMAGE},
    "CVAT XML": {"annotations.xml": cvat(), "images/a.jpg": IMAGE},
    "CVAT VOC": {
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\n",
        "ImageSets/Main/default.txt": "a\n",
        "Annotations/a.xml": voc(),
        "JPEGImages/a.jpg": IMAGE,
    },
    "Label Studio YOLO": {
        "classes.txt": "cat\n",
        "notes.json": {"categories": [{"id": 0, "name": "cat"}], "info": {}},
        "images/1a2b3c4d-a.jpg": IMAGE,
        "labels/1a2b3c4d-a.txt": YOLO,
    },
    "Label Studio COCO": {"result.json": coco("images\\1a2b3c4d-a.jpg"), "images/1a2b3c4d-a.jpg": IMAGE},
    "Label Studio JSON": {"project-3.json": label_studio(), "a.jpg": IMAGE},
    "Label Studio local files": {"p.json": label_studio("/data/local-files/?d=day%201/a.jpg"), "day 1/a.jpg": IMAGE},
    "Label Studio JSON-MIN": {"p.json": [{"image": "s3://bucket/a.jpg", "label": [MINIMAL]}], "a.jpg": IMAGE},
    "Roboflow COCO": ROBOFLOW | {"train/_annotations.coco.json": coco()},
    "Roboflow VOC": ROBOFLOW | {"train/a.xml": voc()},
    "Roboflow Darknet": ROBOFLOW | {"train/_darknet.labels": "cat", "train/a.txt": YOLO},
    "Roboflow Keras": ROBOFLOW | {"train/_classes.txt": "cat\n", "train/_annotations.txt": "a.jpg 10,20,60,70,0\n"},
    "Roboflow Create ML": ROBOFLOW | {"train/_annotations.createml.json": CREATE_ML},
    "Roboflow RetinaNet": ROBOFLOW | {"train/_annotations.csv": "\na.jpg,10,20,60,70,cat\n"},
    "Roboflow TensorFlow": ROBOFLOW
    | {"train/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.jpg,100,80,cat,10,20,60,70\n"},
    "Roboflow YOLOv8": NESTED | {"train/labels/a.txt": YOLO},
    "Roboflow YOLOv5 OBB": NESTED | {"train/labelTxt/a.txt": "10 20 60 20 60 70 10 70 cat 0\n"},
    "a spreadsheet's table": {
        "boxes.csv": "My boxes;;\n;;\nImage;Label;X min;Y min;X max;Y max\nA.JPG;cat ;10,0;20;60;70\n;;\n",
        "a.jpg": IMAGE,
    },
    "LabelMe": {"a.json": labelme(), "a.jpg": IMAGE},
    "LabelMe apart": {"labels/a.json": labelme(imagePath="..\\shots\\a.jpg"), "shots/a.jpg": IMAGE},
    "LabelMe embedded": {"a.json": labelme(imageData=base64.b64encode(noise("a.jpg")).decode())},
    "LabelImg VOC": {"a.xml": voc(), "a.jpg": IMAGE},
    "LabelImg YOLO": {"a.txt": YOLO, "classes.txt": "cat\ndog\n", "a.jpg": IMAGE},
    "LabelImg Create ML": {"a.json": CREATE_ML, "a.jpg": IMAGE},
    "Ultralytics": ULTRALYTICS | {"labels/train/a.txt": YOLO, "labels/train.cache": b"\x93NUMPY"},
    "Ultralytics OBB": ULTRALYTICS | {"labels/train/a.txt": "0 .35 .25 .6 .5 .35 .875 .1 .5"},
}


def as_windows_saves(files):
    """Return the files with a byte order mark and CRLF, among the files that operating systems leave."""
    texts = {name: json.dumps(c, indent=1) if isinstance(c, dict | list) else c for name, c in files.items()}
    saved = {name: "\ufeff" + c.replace("\n", "\r\n") if isinstance(c, str) else c for name, c in texts.items()}
    return saved | dict.fromkeys([".DS_Store", "Thumbs.db", "._a.xml", "._a.jpg", ".old/a.json"], b"\0\5\x16\7")


@pytest.mark.parametrize("form", ["folder", "windows", "zip", "zipped folder"])
@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_gives_its_box(tool, form, tmp_path):
    path = write(tmp_path / "all/set", as_windows_saves(EXPORTS[tool]) if form == "windows" else EXPORTS[tool])
    if "zip" in form:
        path = tmp_path / shutil.make_archive(tmp_path / "export", "zip", path if form == "zip" else path.parent)
    examples = read_examples(path, [], pytest.fail, tmp_path / "first")
    assert [(box.label, box.xyxy) for box in examples.drawn] == [("cat", pytest.approx(BOX))]
    dataset, _ = ingest("set", path, "auto", None, Splitting(), [], tmp_path / "second")
    ((instance,),) = [record.instances for record in dataset.records]
    assert (instance.label, instance.xyxy) == ("cat", pytest.approx(BOX)) and not dataset.errors


@pytest.mark.parametrize("tool", [tool for tool in EXPORTS if tool != "LabelMe embedded"])
def test_an_export_without_images_is_matched_with_the_images_to_label(tool, tmp_path):
    path = write(tmp_path / "set", {name: content for name, content in EXPORTS[tool].items() if content is not IMAGE})
    name = {"Label Studio local files": "day 1/a.jpg", "LabelMe apart": "shots/a.jpg"}.get(tool, "a.jpg")
    photos = write(tmp_path / "photos", {name: IMAGE, "b.jpg": IMAGE})
    examples = read_examples(path, [photos / name, photos / "b.jpg"], pytest.fail, tmp_path)
    assert [(box.image, box.xyxy) for box in examples.drawn] == [(photos / name, pytest.approx(BOX))]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("annotations.xml", '<annotations><track id="0" label="cat"><box/></track></annotations>', "CVAT for video"),
        ("a.xml", "<annotation><object><polygon><pt><x>1</x></pt></polygon></object></annotation>", "LabelMe 3.0"),
        ("default.json", {"categories": {"label": {}}, "items": []}, "Datumaro"),
        ("via.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}, "VGG Image Annotator"),
        ("a.jpg.json", {"objects": [{"classTitle": "cat"}]}, "Supervisely"),
        ("cats.tfrecord", b"\0\1", "TFRecord"),
        ("_annotations.jsonl", '{"image": "a.jpg", "suffix": "<loc0001><loc0002> cat"}', "PaliGemma"),
        ("_classes.csv", "Pixel Value, Class\n0, background\n", "semantic masks"),
        ("project.csv", 'image,label\na.jpg,"[{""x"": 1, ""original_width"": 9}]"', "Label Studio CSV"),
        ("a.txt", "Car 0 0 0 10 20 60 70 0 0 0 0 0 0 0\n", "KITTI"),
        ("gt_a.txt", "10.0 20.0 60.0 70.0\n", "unknown layout"),
        ("faces.txt", "a.jpg\n1\n10.0 20.0 50.0 50.0\n", "WIDER FACE"),
        ("gt.txt", "1,1,10,20,50,50,1,1,1.0\n", "MOT"),
        ("a.txt", "cat 10 20 60 70\n", "unknown layout"),
        ("mine.json", [{"file": "a.jpg", "bbox": [1, 2, 3, 4]}], "unknown layout"),
        ("mine.csv", "file,x_center,y_center,w,h\na.jpg,1,2,3,4\n", "unknown layout"),
        ("mine.csv", "file,x,y,width,height,label\na.jpg,1,2,3,4,cat\n", "unknown layout"),
        ("a.txt", YOLO, "nothing names the classes"),
        ("all.json", json.dumps(coco())[:-9], "not valid JSON"),
        ("all.json", json.dumps(coco("é.jpg"), ensure_ascii=False).encode("cp1252"), "not UTF-8"),
        ("../SegmentationClass/a.png", IMAGE, "masks without boxes"),
    ],
)
def test_labels_that_cannot_be_read_are_refused_and_not_taken_for_crops(name, content, reason, tmp_path):
    write(tmp_path, {"pets/a.jpg": IMAGE, f"pets/{name}": content})
    with pytest.raises(InputError, match=reason):
        read_examples(tmp_path, [], pytest.fail, tmp_path)
    with pytest.raises(InputError, match=reason):
        ingest("set", tmp_path, "auto", None, Splitting(), [])
    assert read_labels(tmp_path, "none").entries[0].instances is None


def test_an_unread_format_beside_one_that_is_read_is_reported(tmp_path):
    write(tmp_path, {"a.jpg": IMAGE, "a.xml": voc(), "more/b.jpg": IMAGE, "more/via.json": {"_via_settings": {}}})
    assert "VGG Image Annotator" in read_labels(tmp_path).label_errors[0]


def test_a_zip_inside_a_folder_is_not_passed_over(tmp_path):
    with zipfile.ZipFile(write(tmp_path, {"a.jpg": IMAGE}) / "export.zip", "w") as archive:
        archive.writestr("a.xml", voc())
    with pytest.raises(InputError, match="give the zip file itself"):
        read_labels(tmp_path)


def test_a_zip_that_is_damaged_or_points_outside_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../a.xml", voc())
    (tmp_path / "b.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:50])
    for name, reason in (("a.zip", "outside its folder"), ("b.zip", "can't be unpacked")):
        with pytest.raises(InputError, match=reason):
            read_examples(tmp_path / name, [], pytest.fail, tmp_path / "scratch")
    assert not list(tmp_path.rglob("*.xml"))


@pytest.mark.parametrize(
    "files",
    [
        {f"{split}/{name}/1.jpg": IMAGE for split in ("train", "valid") for name in ("cat", "dog")},
        {
            "train/1.jpg": IMAGE,
            "train/2.jpg": IMAGE,
            "train/_classes.csv": "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 0, 1",
        },
    ],
)
def test_a_classification_set_gives_crops_but_no_training_boxes(files, tmp_path):
    assert list(read_examples(write(tmp_path, files), [], pytest.fail, tmp_path).concepts) == ["cat", "dog"]
    with pytest.raises(InputError, match="classification data set"):
        ingest("set", tmp_path, "auto", None, Splitting(), [])


def test_class_folders_may_have_notes_and_names_of_splits(tmp_path):
    write(tmp_path, {"train/1.jpg": IMAGE, "car/1.jpg": IMAGE, "car/1.txt": "A red car.", "info.json": {"by": "me"}})
    assert list(read_examples(tmp_path, [], pytest.fail, tmp_path).concepts) == ["car", "train"]


def test_an_export_that_lost_its_labels_is_no_class(tmp_path):
    with pytest.raises(InputError, match="not named after a class"):
        read_examples(write(tmp_path, {"images/a.jpg": IMAGE, "classes.txt": "cat"}), [], pytest.fail, tmp_path)


def test_a_class_of_only_crowds_is_reported(tmp_path):
    files = {"a.jpg": IMAGE, "a.json": coco(iscrowd=1), "b.jpg": IMAGE, "b.xml": re.sub("cat", "dog", voc())}
    examples = read_examples(write(tmp_path, files), [], (errors := []).append, tmp_path)
    assert list(examples.concepts) == ["dog"] and "every box of 'cat'" in str(errors[0])
