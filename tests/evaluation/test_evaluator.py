"""Evaluation of the bundled model on the built-in sample."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from popout.data.ingest import ingest_plain
from popout.data.sample import write_sample
from popout.evaluation.evaluator import evaluate
from popout.evaluation.protocol import Protocol
from popout.evaluation.seen_classes import bundled_classes, unseen
from popout.evaluation.tables import write_tables
from popout.io.manifest import BUNDLED


@pytest.fixture
def folder(tmp_path):
    write_sample(tmp_path / "set", 16)
    return tmp_path / "set"


def protocol(folder):
    return Protocol.draw(ingest_plain(folder, keep_splits=True), "val", 1, 1, 4)


def rewrite_masks(folder, change):
    for file in folder.glob("SegmentationClass/*.png"):
        Image.fromarray(change(np.asarray(Image.open(file))).astype(np.uint8)).save(file)


def test_pixel_metrics_do_not_depend_on_how_masks_number_the_classes(model, folder):
    before = evaluate(model, protocol(folder))
    rewrite_masks(folder, lambda mask: np.array([0, 12, 3, 20, 8])[mask])
    assert evaluate(model, protocol(folder)) == before and before["eer"] > 50


def test_void_pixels_are_neither_object_nor_background(model, folder):
    rewrite_masks(folder, lambda mask: np.where(mask == 0, 255, mask))
    assert evaluate(model, protocol(folder))["pixel_ap"] == 100
    rewrite_masks(folder, lambda mask: np.where(mask == 255, 0, 255))
    assert "pixel_ap" not in evaluate(model, protocol(folder))


def test_a_held_out_class_that_the_starting_weights_know_is_not_unseen(model, folder):
    drawn = replace(protocol(folder), held_out=["cat", "coin"])
    metrics = evaluate(model, drawn, bundled_classes())
    for prefix, label in (("pretrained_", "cat"), ("unseen_", "coin")):
        alone = replace(drawn, sets=[one for one in drawn.sets if one.label == label], held_out=[])
        assert metrics[f"{prefix}eer"] == pytest.approx(evaluate(model, alone)["eer"], abs=0.2)


def test_other_spellings_of_the_bundled_classes_are_not_unseen():
    assert unseen(["Cat", "dogs", "Potted_Plant", "airplane", "coin"], bundled_classes()) == {"coin"}
    data = json.loads((BUNDLED / "provenance.json").read_bytes())["data"]
    assert len(data["class_names"]) == data["classes"]


@pytest.mark.parametrize(
    ("pretrained", "title"), [(["cat"], "3 unseen"), (["cat", "coin", "cup", "face"], "4 pretrained")]
)
def test_a_benchmark_counts_only_new_classes_as_unseen(model, folder, pretrained, title, monkeypatch):
    monkeypatch.setattr("popout.evaluation.tables.MIN_IMAGES", 2)
    benchmark = ingest_plain(folder)
    write_tables(model, replace(benchmark, records=[]), benchmark, pretrained, 2, folder / "out")
    assert f"{title} classes" in (folder / "out/tables.md").read_text()
