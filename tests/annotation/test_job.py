"""Whole runs of `annotate`: from examples, tags and nothing, interrupted, reviewed and on a cluster."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image

import popout
from popout.annotation import prediction_cache
from popout.annotation.corrections import Correction, corrections_to_bytes, read_corrections
from popout.annotation.out_folder import claimed
from popout.io.exemplars import load_concepts
from popout.structures.boxes import iou


def hits(found, world):
    """The true objects that have a box of their class, all true objects, and all boxes."""
    right = [
        any(label == true.label and iou(np.array([box]), np.array([true.xyxy])) > 0.5 for label, *box, _ in found[name])
        for name, record in world.truth.items()
        for true in record.instances
    ]
    return sum(right), len(right), sum(map(len, found.values()))


def have_same_labels(a, b):
    assert {name: [row[0] for row in rows] for name, rows in a.items()} == {
        n: [r[0] for r in rs] for n, rs in b.items()
    }
    return all(np.allclose([row[1:] for row in a[name]], [row[1:] for row in b[name]], atol=0.3) for name in a)


def test_examples_give_every_instance_and_concepts_for_find(finished, world, boxes, model):
    right, true, made = hits(boxes(finished), world)
    assert right >= 0.9 * true and made <= 1.2 * true
    concepts = load_concepts(finished / "concepts")
    assert list(concepts) == ["cat", "coin", "cup", "face"]
    assert model.identify(next((world.crops / "cup").iterdir()), concepts["cup"]) > 0.5


def test_nothing_gives_discovers_boxes_and_tags_then_encode_nothing(world, model, boxes, tmp_path):
    popout.annotate(world.images, tmp_path / "out", model=model, device="cpu")
    for name, rows in list(boxes(tmp_path / "out").items())[:3]:
        expected = model.discover(world.images / name).to_dict()["boxes"]
        assert rows == [("object", *box["xyxy"], box["score"]) for box in expected]
    rows = [f"{name},{i.label}" for name, record in list(world.truth.items())[:-1] for i in record.instances]
    (tmp_path / "tags.csv").write_text("\n".join(["image,label", *rows]))
    summary = popout.annotate(world.images, tmp_path / "out", tags=tmp_path / "tags.csv")
    found = boxes(tmp_path / "out")
    assert (summary.encoded, summary.untagged) == (0, 1)
    assert sorted(f"{name},{row[0]}" for name in found for row in found[name]) == sorted(set(rows))


def test_tags_never_touch_a_head_trained_on_boxes(world, tmp_path, monkeypatch):
    from popout.inference.top_down.search import Searcher

    monkeypatch.setattr(Searcher, "prepare", pytest.fail)
    (tmp_path / "tags.csv").write_text("image,label\n0000.jpg,thing")
    drawn = Correction("0000.jpg", world.truth["0000.jpg"].key, "other", (5, 5, 50, 50), True, True)
    (tmp_path / "answers.json").write_bytes(corrections_to_bytes([drawn]))
    for model in ("fast", "paper"):
        summary = popout.annotate(
            world.images, tmp_path / "out", tags=tmp_path / "tags.csv", review=tmp_path / "answers.json", model=model
        )
        assert summary.boxes == {"thing": 1, "other": 1}


def test_only_new_or_changed_things_are_encoded(job, world, boxes, tmp_path):
    before = boxes(tmp_path / "out")
    assert job(threshold=0.02).encoded == 0 and sum(map(len, boxes(tmp_path / "out").values())) > hits(before, world)[2]
    (tmp_path / "in/0001.jpg").rename(tmp_path / "in/renamed.jpg")
    shutil.copy(world.voc / "JPEGImages/0019.jpg", tmp_path / "in/0002.jpg")
    (tmp_path / "in/broken.jpg").write_bytes(b"no image")
    summary, after = job(threshold=0.5), boxes(tmp_path / "out")
    assert (summary.encoded, summary.images, len(summary.faults)) == (1, 8, 1) and "broken.jpg" in summary.faults[0]
    assert after["renamed.jpg"] == before["0001.jpg"] and after["0002.jpg"] != before["0002.jpg"]
    assert after["0003.jpg"] == before["0003.jpg"]
    crops = shutil.copytree(world.crops, tmp_path / "crops")
    assert job(examples=crops).encoded == 0
    next((crops / "cat").iterdir()).unlink()
    assert job(sample=2).encoded in (1, 2)


def test_a_killed_or_starved_run_goes_on_and_ends_the_same(world, finished, boxes, tmp_path, monkeypatch):
    out, command = tmp_path / "out", [sys.executable, "-m", "popout", "annotate", world.images, "--device", "cpu"]
    trial = popout.annotate(world.images, out, examples=world.crops, sample=2, model="fast", device="cpu")
    assert (
        (trial.images, trial.estimate.images) == (2, 8) and trial.estimate.seconds > 0 and "All 8 images" in str(trial)
    )
    tried = (out / "annotations.json").read_bytes()
    with subprocess.Popen([*command, "--out", out]) as process:
        while len(list((out / "thumbnails").glob("*.jpg"))) < 4:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("popout.annotation.exporting.write_page", full)
        popout.annotate(world.images, out, device="cpu")
    assert (out / "annotations.json").read_bytes() == tried
    assert popout.annotate(world.images, out).encoded == 0 and boxes(out) == boxes(finished)


def test_a_second_run_on_one_folder_is_refused(job, tmp_path):
    with claimed(tmp_path / "out", pytest.fail), pytest.raises(popout.InputError, match="another `popout annotate`"):
        job()


def test_nothing_of_the_users_is_overwritten_or_read_as_input(job, tmp_path):
    with pytest.raises(popout.InputError, match="didn't write"):
        popout.annotate(tmp_path / "in", tmp_path / "in")
    job(format="yolo")
    assert b"segmentation" in (tmp_path / "out/annotations.json").read_bytes()
    (tmp_path / "out/labels/train.cache").touch()
    inside = (tmp_path / "out").rename(tmp_path / "in/out")
    assert popout.annotate(tmp_path / "in", inside).images == 8
    for file in (next((inside / "labels/train").iterdir()), inside / "annotations.json"):
        file.write_text("corrected")
        with pytest.raises(popout.InputError, match="has been changed"):
            popout.annotate(tmp_path / "in", inside)
        assert file.read_text() == "corrected"


def test_corrections_are_kept_through_later_runs(job, world, boxes, tmp_path):
    best = [(name, rows[0]) for name, rows in boxes(tmp_path / "out").items() if rows]
    (first, (label, *box, _)), (second, (other, *wrong, _)) = best[:2]
    corrections = [
        Correction(first, world.truth[first].key, label, tuple(box), False),
        Correction(second, world.truth[second].key, other, tuple(wrong), False),
        Correction("gone.jpg", "0" * 32, label, (1, 1, 9, 9), True),
    ]
    (tmp_path / "answers.json").write_bytes(corrections_to_bytes(corrections))
    summary = job(review=tmp_path / "answers.json")
    assert summary.encoded == 0 and "gone.jpg has changed or left" in summary.faults[0]
    (tmp_path / "answers.json").write_bytes(
        corrections_to_bytes([Correction(first, world.truth[first].key, label, tuple(box), True)])
    )
    job(review=tmp_path / "answers.json")
    summary, after = job(threshold=0.02), boxes(tmp_path / "out")
    assert after[first][0] == (label, *box, 1.0) and not [row for row in after[second] if row[:5] == (other, *wrong)]
    assert (
        sum(not one.withdrawn for one in read_corrections(tmp_path / "out/reviewed.json")) == 3 and not summary.faults
    )


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("{", "not a file of corrections"),
        ('{"images": []}', "not a file of corrections"),
        ('{"format": "popout-answers", "version": 3}', "newer popout"),
        (corrections_to_bytes([Correction("a.jpg", "0", "cat", (9, 9, 1, 1), True)]).decode(), "is not a box"),
    ],
)
def test_bad_corrections_are_refused_before_any_work(content, reason, tmp_path):
    (tmp_path / "answers.json").write_text(content)
    with pytest.raises(popout.InputError, match=reason):
        popout.annotate(tmp_path, tmp_path / "out", review=tmp_path / "answers.json")
    assert not (tmp_path / "out").exists()


def test_a_rotated_photograph_is_labelled_upright(job, world, boxes, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(world.images / "0000.jpg").rotate(90, expand=True).save(tmp_path / "in/turned.png", exif=exif)
    job()
    assert boxes(tmp_path / "out")["turned.png"] == boxes(tmp_path / "out")["0000.jpg"]
    assert json.loads((tmp_path / "out/annotations.json").read_bytes())["images"][-1]["width"] == 400


@mock.patch.dict(os.environ)  # a local cluster sets OMP_NUM_THREADS here, which later tests would inherit
def test_a_cluster_gives_the_same_labels_though_a_worker_is_killed(world, finished, boxes, tmp_path, monkeypatch):
    monkeypatch.setattr("popout.annotation.workers.CLUSTER_BATCH", 1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": 0}
    with LocalCluster(n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options) as cluster:
        victims, write = [cluster.workers[0].process.process._process], prediction_cache.write_atomically
        monkeypatch.setattr(
            prediction_cache, "write_atomically", lambda *given: (victims and victims.pop().kill(), write(*given))
        )
        summary = popout.annotate(
            world.images,
            tmp_path / "out",
            examples=world.crops,
            scheduler=cluster.scheduler_address,
            model="fast",
            device="cpu",
        )
    assert summary.encoded == 8 and not victims and have_same_labels(boxes(tmp_path / "out"), boxes(finished))
