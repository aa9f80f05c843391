"""What `annotate` writes, read by others' readers and by our own; and what it reads as examples."""

import json
import shutil

import numpy as np
import pytest
import yaml
from globox import AnnotationSet
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from popout import InputError
from popout.annotation.outputs import WRITERS
from popout.data.ingest import ingest_plain
from popout.io.examples import read_examples
from popout.io.exports.classes import with_classes
from popout.io.exports.export import Export, Label, LabelledImage, file_stems
from popout.structures.masks import Masks

NAMES = ["007", "no", "<a & 'é'>/\"b\""]
FILES = ["a.jpg", "a.png", "sub/a.jpg", "sub/A.JPG", "<é> & @.1.png"]
BOXES = [(0, 0, 30, 20), (10, 5, 64, 48), (7, 9, 11, 40)]


def exported(format, root, files=FILES):
    images = []
    for number, name in enumerate(files):
        (root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 48), (50 * number, 0, 0)).save(root / "in" / name)
        labels = [Label(label, box, 0.9) for label, box in zip(NAMES, BOXES, strict=True)][: 3 - number % 4]
        images.append(
            LabelledImage(root / "in" / name, name, f"f{number}", (64, 48), labels, "train" if number else "val")
        )
    (out := root / "out").mkdir()
    WRITERS[format](Export(out, out, lambda: iter(images), with_classes({}, NAMES)))
    return out, sorted([(label.name, *label.xyxy) for label in image.labels] for image in images)


@pytest.mark.parametrize("format", WRITERS)
def test_our_own_reader_moves_no_box_and_mixes_up_no_image(format, tmp_path):
    out, expected = exported(format, tmp_path)
    dataset = ingest_plain(out, keep_splits=True)
    assert sorted([(i.label, *np.round(i.xyxy, 3)) for i in r.instances] for r in dataset.records) == expected
    assert not dataset.errors and (format == "coco" or {r.split for r in dataset.records} == {"train", "val"})


@pytest.mark.parametrize("format", WRITERS)
def test_anothers_reader_agrees(format, tmp_path):
    out, expected = exported(format, tmp_path, ["a.png", "sub/a.png", "b.png", "é.png"])
    if format == "coco":
        read = list(AnnotationSet.from_coco(out / "annotations.json"))
    elif format == "voc":
        read = list(AnnotationSet.from_pascal_voc(out / "Annotations"))
        expected = [[(name, x0 + 1, y0 + 1, x1, y1) for name, x0, y0, x1, y1 in rows] for rows in expected]
    else:
        data, read = yaml.safe_load((out / "data.yaml").read_bytes()), []
        for images in (data["train"], data["val"]):
            found = AnnotationSet.from_yolo_v5(
                out / images.replace("images", "labels"), image_folder=out / images, image_extension=".png"
            )
            read += found.map_labels({str(number): name for number, name in enumerate(data["names"])})
    assert sorted([(box.label, *np.round(box.ltrb, 3)) for box in image.boxes] for image in read) == expected


def test_coco_has_what_labelling_tools_need(tmp_path):
    coco = json.loads((exported("coco", tmp_path)[0] / "annotations.json").read_bytes())
    assert (
        coco["info"]
        and coco["licenses"]
        and not any("segmentation" in annotation for annotation in coco["annotations"])
    )
    assert all([r["id"] for r in coco[part]] == [*range(1, 1 + len(coco[part]))] for part in coco.keys() - {"info"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_follow_the_objects(finished, world):
    coco, shared, either = COCO(finished / "annotations.json"), 0, 0
    for image in coco.imgs.values():
        ours = np.any([coco.annToMask(annotation) for annotation in coco.imgToAnns[image["id"]]], 0)
        true = np.asarray(Image.open(world.truth[image["file_name"]].mask)) > 0
        shared, either = shared + (ours & true).sum(), either + (ours | true).sum()
    assert shared / either > 0.8


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_mask_with_a_hole_and_two_parts_is_whole_in_coco_and_yolo(tmp_path):
    true = np.zeros((48, 64), bool)
    true[4:30, 4:30], true[10:20, 10:20], true[20:44, 40:60] = True, False, True
    masks = Masks.of([true], [0, 0, 64, 48], [4, 4, 60, 44], (64, 48))
    label = Label("ring", (4, 4, 60, 44), 0.9, [part.ravel().tolist() for part in masks.polygons(0)])
    Image.new("RGB", (64, 48)).save(tmp_path / "a.png")
    images = [LabelledImage(tmp_path / "a.png", "a.png", "a", (64, 48), [label])]
    for format in ("coco", "yolo"):
        WRITERS[format](Export(tmp_path, tmp_path, lambda: iter(images), with_classes({}, ["ring"]), masks=True))
    coco, (_, *row) = COCO(tmp_path / "annotations.json"), np.loadtxt(tmp_path / "labels/train/a.txt")
    from_yolo = coco.anns[1] | {"segmentation": [(np.reshape(row, (-1, 2)) * (64, 48)).ravel().tolist()]}
    assert coco.anns[1]["area"] == true.sum() and len(coco.anns[1]["segmentation"]) == 2
    assert (coco.annToMask(coco.anns[1]) == true).all() and (coco.annToMask(from_yolo) != true).sum() <= 3


@given(st.lists(st.text("aA_2/.\n é\udc80", min_size=1, max_size=4)))
def test_stems_differ_and_are_plain(names):
    stems = list(file_stems(names))
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(stem.isprintable() and "/" not in stem and stem == stem.strip(". ") != "" for stem in stems)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("apart", [False, True])
def test_examples_are_read_with_their_images_or_apart_from_them(format, apart, tmp_path):
    out, _ = exported(format, tmp_path, ["a.png", "b.png"])
    if apart:
        out = shutil.copytree(out, tmp_path / "labels only", ignore=shutil.ignore_patterns("*.png"))
    path = out / "annotations.json" if format == "coco" else out
    examples = read_examples(path, sorted((tmp_path / "in").glob("*.png")) if apart else [], pytest.fail, tmp_path)
    sizes = {name: [one.crop.rgb.size for one in concept.like] for name, concept in examples.concepts.items()}
    assert sizes == {NAMES[0]: [(30, 20)] * 2, NAMES[1]: [(54, 43)] * 2, NAMES[2]: [(4, 31)]}
    assert len(examples.drawn) == 5 and not any(concept.unlike for concept in examples.concepts.values())


def test_crops_and_saved_concepts_are_examples(world, finished, tmp_path):
    crops, saved = (
        read_examples(path, [], pytest.fail, tmp_path).concepts for path in (world.crops, finished / "concepts")
    )
    assert {name: one.to_bytes() for name, one in crops.items()} == {n: one.to_bytes() for n, one in saved.items()}
    for path, reason in ((world.images, "in no class's folder"), (tmp_path, "no usable"), (tmp_path / "x", "neither")):
        with pytest.raises(InputError, match=reason):
            read_examples(path, [], pytest.fail, tmp_path)


def test_a_lone_coco_file_never_takes_a_strangers_image_for_the_folders(tmp_path):
    out, _ = exported("coco", tmp_path, ["a.png", "b.png"])
    (tmp_path / "Downloads/other").mkdir(parents=True)
    file = shutil.copy(out / "annotations.json", tmp_path / "Downloads/labels.json")
    shutil.copy(tmp_path / "in/a.png", tmp_path / "Downloads/other/a.png")
    shutil.copy(tmp_path / "in/a.png", tmp_path / "Downloads/other/b.png")
    examples = read_examples(file, sorted(tmp_path.glob("in/*.png")), (errors := []).append, tmp_path)
    assert len(examples.drawn) == 3 and [str(error).partition(": ")[2] for error in errors] == [
        "2 images are named b.png"
    ]
