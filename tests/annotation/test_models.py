"""`annotate` with each kind of model: which one it takes, one class for each object, and masks."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image
from pycocotools.coco import COCO

import popout
from popout.annotation import predict, workers
from popout.io.limits import MAX_CLASSES
from popout.io.manifest import PAPER
from popout.io.model_source import model_folder
from popout.structures.boxes import Boxes, iou
from popout.structures.masks import Masks

CAT, CUP, DISC = (150, 100, 240, 160), (20, 20, 85, 95), (20, 125, 70, 175)


@pytest.fixture(autouse=True)
def project(park, photos, tmp_path, monkeypatch):
    """The working folder, with the picture `in/park.png`, and `crops` of its cat and its cup but not of its disc."""
    monkeypatch.chdir(tmp_path)
    pixels = np.array(park.resize((256, 192)))
    pixels[disc()] = (220, 30, 30)
    crops = {"crops/cat/1.png": photos["chelsea"], "crops/cup/1.png": photos["coffee"].crop((168, 16, 412, 300))}
    for name, image in (crops | {"in/park.png": Image.fromarray(pixels)}).items():
        Path(name).parent.mkdir(parents=True)
        image.save(name)


def disc():
    y, x = np.mgrid[:192, :256] + 0.5
    return np.hypot(x - 45, y - 150) < 25


def annotate(**options):
    return popout.annotate("in", "out", device="cpu", **options)


def remembered():
    return json.loads(Path("out/.popout-annotate.json").read_bytes())["model"]


def test_the_labels_are_those_of_detect(model, boxes):
    annotate(examples="crops", model="fast", threshold=0.05)
    concepts = [model.concept([f"crops/{name}/1.png"], name=name) for name in ("cat", "cup")]
    expected = model.detect("in/park.png", concepts, 0.05).to_dict()["boxes"]
    assert expected and [row[0] for row in boxes("out")["park.png"]] == [box["label"] for box in expected]
    assert np.allclose(
        [row[1:] for row in boxes("out")["park.png"]], [[*b["xyxy"], b["score"]] for b in expected], atol=0.02
    )
    assert annotate().encoded == 0 and remembered() == "fast"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_new_folder_takes_accurate_and_a_drawn_box_gets_its_own_mask(review, boxes, monkeypatch):
    shutil.copytree(PAPER, "accurate")  # The user never named this folder.
    monkeypatch.setattr(Masks, "full", pytest.fail)
    annotate(examples="crops", masks=True, threshold=0.1, review=review("in/park.png", ("disc", DISC, True, True)))
    best = {row[0]: row[1:5] for row in reversed(boxes("out")["park.png"])}
    assert (iou(np.array([best["cat"], best["cup"]]), np.array([CAT, CUP])).diagonal() > 0.4).all()
    coco = COCO("out/annotations.json")
    mask = coco.annToMask(coco.anns[1]) > 0
    assert (mask & disc()).sum() / (mask | disc()).sum() > 0.88  # The box itself would have 0.79.

    monkeypatch.setattr(workers, "load", pytest.fail)
    annotate(format="yolo")
    _, *row = map(float, Path("out/labels/train/park.txt").read_text().splitlines()[0].split())
    assert np.abs(np.hypot(*(np.reshape(row, (-1, 2)) * (256, 192) - (45, 150)).T) - 25).max() < 3
    assert remembered() == "accurate"


def test_only_exported_boxes_get_masks_and_only_once(monkeypatch):
    traced, trace = [], predict.trace
    monkeypatch.setattr(predict, "trace", lambda *given: traced.extend(given[2]) or trace(*given))
    first = annotate(model="fast", format="yolo", masks=True)
    assert len(traced) == first.boxes.total() and not Path("out/annotations.json").exists()
    more = annotate(threshold=0, masks=True)
    assert len(traced) == more.boxes.total() > first.boxes.total() and more.encoded == 0
    assert not Path("out/annotations.json").exists()


@mock.patch.dict(os.environ)  # a local cluster sets OMP_NUM_THREADS here, which later tests would inherit
def test_a_loaded_accurate_model_reaches_a_cluster_and_later_runs_by_its_name(boxes):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": 0}
    with LocalCluster(n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options) as cluster:
        annotate(model=popout.load("accurate", "cpu"), masks=True, threshold=0, scheduler=cluster.scheduler_address)
    annotations = json.loads(Path("out/annotations.json").read_bytes())["annotations"]
    assert any(len(annotation["segmentation"][0]) > 8 for annotation in annotations)
    temporary = model_folder("accurate").name.encode()
    assert not any(temporary in file.read_bytes() for file in Path("out").rglob("*") if file.is_file())
    assert remembered() == "accurate" and annotate().encoded == 0


def test_a_paper_model_gives_each_window_to_its_best_class():
    paper = mock.Mock(**{"manifest.method": "paper"})
    each = [Boxes.of([CAT, CUP], [0.9, 0.6]), Boxes.of([CUP, CAT], [0.8, 0.7])]
    paper.find_each.return_value = [mock.Mock(boxes=own) for own in each]
    found = predict._search_each(paper, None, [])
    assert found.labels.tolist() == [0, 1] and found.xyxy.tolist() == [list(CAT), list(CUP)]


def test_masks_from_a_paper_model_and_too_many_classes_are_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(workers, "load", pytest.fail)
    with pytest.raises(popout.ModelError, match="no instance masks; give --no-masks"):
        annotate(model="paper", masks=True)
    for number in range(MAX_CLASSES - 1):
        Path(f"crops/kind {number}").mkdir()
        Image.new("RGB", (16, 16), (number, 0, 0)).save(f"crops/kind {number}/1.png")
    with pytest.raises(popout.InputError, match=f"{MAX_CLASSES + 1} classes"):
        annotate(examples="crops")
    assert not Path("out").exists()
