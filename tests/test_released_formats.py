"""What release 0.2.0 stored still opens, and gives the same results.

The files here are spelled out as that release wrote them, and the expected values were computed by it. Nothing in
them may be produced by today's writers, or a changed format would go unnoticed.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from skimage import data

import popout
from popout.data.dataset import Dataset
from popout.data.splits import load_splits
from popout.io.manifest import BUNDLED
from popout.serving.capacity import Capacity
from popout.serving.launcher import serving
from popout.structures.boxes import iou
from popout.structures.result import png_bytes

COFFEE = data.coffee()[::4, ::4]
# `overlap` is not the default, so the boxes below show that the stored value is used.
PAPER_JSON = (
    '{"neighbours": 4, "sift_weight": 0.4, "salient": 0.75, "segment_scale": 40.0, "words": 64, "overlap": 0.2, '
    '"windows": "sliding", "proposals": 300}'
)
PAPER_FINGERPRINT = "8e050b8e527dbc30f7324c600af93a6dcd2cdf88712b58ab64ddf04b9f6b9901"
PAPER_BOXES = [[22.5, 10.28, 127.5, 95.33], [52.5, 44.86, 97.5, 80.37], [45.0, 25.23, 97.5, 55.14]]


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def seal_as_format_2(folder, method, encoder):
    files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(folder.iterdir())}
    manifest = {"format": "popout-model", "version": 2, "method": method, "encoder": encoder, "files": files}
    write_json(folder / "manifest.json", manifest)
    return folder


def assert_released_boxes(result):
    assert np.allclose([box["xyxy"] for box in result["boxes"][:3]], PAPER_BOXES, atol=0.02)


@pytest.fixture
def paper_model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/paper.json").write_text(PAPER_JSON)
    return seal_as_format_2(tmp_path / "model", "paper", None)


def test_a_paper_model(paper_model):
    model = popout.load(paper_model)
    assert model.manifest.fingerprint == PAPER_FINGERPRINT
    assert_released_boxes(model.discover(COFFEE, 3, 0).to_dict())


def test_a_fast_model_with_no_configuration_file(park, cat, coins, tmp_path):
    for name in ("top_down", "bottom_up", "corpus", "fixtures"):
        shutil.copy(BUNDLED / f"{name}.safetensors", tmp_path)
    shutil.copy(BUNDLED / "corpus.faiss", tmp_path)
    encoder = json.loads((BUNDLED / "manifest.json").read_bytes())["encoder"]
    model = popout.load(seal_as_format_2(tmp_path, "fast", {k: encoder[k] for k in ("repository", "sha256")}), "cpu")
    cat_and_cup = np.array([[300, 200, 480, 320], [40, 40, 170, 190]])
    assert iou(model.find(park, cat).boxes.xyxy[:1], cat_and_cup[:1]).max() > 0.5
    assert iou(model.discover(park).boxes.xyxy[:1], cat_and_cup).max() > 0.5
    # It takes the bundled region heads, so its boxes differ, but must be about as good. The release gave 24 boxes, and
    # found all 20 of the other coins with a mean IoU of 0.858.
    true, drawn = coins[0], np.arange(24) % 7 == 0
    found = model.find(data.coins(), model.concept([(data.coins(), box) for box in true[drawn]])).boxes.xyxy
    overlaps = iou(true[~drawn], found).max(1)
    assert len(found) <= 25 and overlaps.min() > 0.5 and overlaps.mean() > 0.83


def test_a_concept(request):
    y, x = np.mgrid[:12, :16]
    ramp = np.dstack([x * 16, y * 20, x + y])
    concept = popout.Concept.load(request.path.parent / "released/ramp.concept")
    (boxed, bare), (unlike,) = concept.like, concept.unlike
    for exemplar, pixels in ((boxed, ramp[2:8, 4:12]), (bare, ramp[:4, :6]), (unlike, ramp[6:, 8:])):
        assert np.array_equal(exemplar.crop.rgb, pixels)
    assert concept.name == "ramp" and bare.context is None and np.array_equal(boxed.context.view.rgb, ramp)
    assert boxed.context.shares == pytest.approx([4 / 16, 2 / 12, 12 / 16, 8 / 12])
    assert (boxed.context.box_side, boxed.context.image_side) == pytest.approx((48**0.5, 192**0.5))


def test_a_data_set_and_its_splits(tmp_path):
    image = {"path": "a.jpg", "key": "d5b0", "pixels": "a8e4", "width": 400, "height": 300, "split": "val"}
    labels = {"instances": [{"label": "cup", "xyxy": [1.0, 2.0, 30.0, 40.0], "difficult": True}], "mask": "a.png"}
    lists = {"records": [image | labels], "faults": ["b.jpg is empty"], "mask_classes": ["cup"], "held_out": ["cat"]}
    write_json(tmp_path / "dataset.json", {"version": 1, "name": "sample", **lists})
    write_json(tmp_path / "splits.json", {"sides": {"a8e4": "val"}, "version": 1})
    dataset = Dataset.load(tmp_path / "dataset.json")
    (record,) = dataset.labelled("val")
    assert image.items() <= vars(record).items() and record.mask == "a.png"
    assert [(box.label, box.xyxy, box.difficult) for box in record.instances] == [("cup", (1, 2, 30, 40), True)]
    assert (dataset.errors, dataset.mask_classes, dataset.held_out) == (["b.jpg is empty"], ["cup"], ["cat"])
    assert load_splits(tmp_path / "splits.json") == {"a8e4": "val"}


def test_archives_whose_handler_imports_modules_that_have_moved(paper_model, tmp_path):
    with zipfile.ZipFile(tmp_path / "proposals.mar", "w") as archive:
        archive.writestr("handler.py", "from popout.files import write_whole\n")
        archive.writestr("origin.txt", "popout-sample-paper/1")
        for file in paper_model.iterdir():
            archive.write(file, file.name)
    with serving(tmp_path, tmp_path / "server", 0, packed=True, capacity=Capacity.of("cpu", 1)) as server:
        result = popout.Client(server.url, server.key).discover(COFFEE, 3, 0)
    assert result["model"] == f"popout-sample-paper/1+{PAPER_FINGERPRINT[:12]}"
    assert_released_boxes(result)


def test_a_registrys_history_is_restored_rolled_back_and_loaded(paper_model, tmp_path):
    name, versions = "popout-sample-paper", []
    origin = dict.fromkeys(("data_sha256", "protocol_sha256", "git_commit", "code_sha256", "precision"), "same")
    for seed, aliases in enumerate(([], ["champion"])):
        parameters = {"method": "paper", "start.weights": "bundled", "seed": seed}
        key = hashlib.sha256(repr((PAPER_FINGERPRINT, "same", parameters)).encode()).hexdigest()
        run = {"name": name, "parameters": parameters, "origin": origin, "counts": {"train_images": 9}}
        run |= {"figures": {"val": {"corloc": 50.0 + seed}}, "curves": {"loss": [[1, 0.5]]}}
        folder = tmp_path / "mlflow.history" / name / key
        write_json(folder / "trial.json", {"version": 1, "content": run})
        write_json(folder / "report/empty.json", {})
        shutil.copytree(paper_model, folder / "model")
        versions.append({"tags": origin | {"trial": key, "was_champion": "yes"}, "aliases": aliases})
    write_json(folder.with_name("versions.json"), {"version": 1, "content": versions})
    script = f"""
import json, sys, mlflow, popout
from popout.tracking.champion import roll_back
from popout.tracking.tracker import Tracker
(tracker := Tracker()).restore()
assert tracker.client.get_run(tracker.client.get_model_version("{name}", 2).run_id).data.metrics["val/corloc"] == 51
assert roll_back("{name}", None).version == 1
model, image = popout.load("models:/{name}@champion"), sys.stdin.buffer.read()
assert mlflow.pyfunc.load_model("models:/{name}/1").predict([image]) == [json.dumps(model.discover(image).to_dict())]
print(json.dumps(model.discover(image, 3, 0).to_dict()))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    image = png_bytes(Image.fromarray(COFFEE))
    printed = subprocess.check_output([sys.executable, "-c", script], input=image, cwd=tmp_path, env=environment)
    assert_released_boxes(json.loads(printed))
