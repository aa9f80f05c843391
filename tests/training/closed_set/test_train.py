import pickle
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import popout
from popout.cli import main
from popout.inference.closed_set.head_search import HeadSearch
from popout.io.labels.entry import Entry, Instance
from popout.io.labels.folder import read_labels
from popout.io.manifest import Manifest
from popout.structures.boxes import iou
from popout.training.closed_set import fitting, job
from tests.models import reconfigured


@pytest.fixture(scope="module")
def trained(summary):
    return popout.load(summary.out, "cpu")


def test_it_learns_the_classes_their_margins_and_what_is_not_one(trained, arrows):
    assert trained.classes == ["right", "left"]  # In the order of the user's numbers.
    overlaps = []
    for image, boxes in map(arrows, range(100, 106)):
        found = trained.detect(image, threshold=0.3)
        assert found.counts == {"right": 1, "left": 1}
        overlaps += [iou(found.boxes.xyxy[found.boxes.labels == i], box[None]) for i, box in enumerate(boxes.values())]
    assert np.mean(overlaps) > 0.8  # A box without the margin would have 0.59.


def test_the_summary_has_the_held_out_scores_and_the_command(summary):
    assert (summary.images, summary.objects, summary.held_out.images, summary.retrained) == (10, 20, 2, True)
    assert f"popout detect IMAGES --model '{summary.out}'" in str(summary) and "Too few images" in str(summary)
    assert not (summary.out / job.WORK).exists()


def test_results_are_whole(trained, arrows):
    image, _boxes = arrows(100)
    found = pickle.loads(pickle.dumps(trained.detect(image, threshold=0.3)))
    x0, y0, x1, y1 = found.boxes.xyxy[0]
    assert found.score == found.boxes.scores[0] and found.point == pytest.approx(((x0 + x1) / 2, (y0 + y1) / 2))
    assert found.masks.shape == (2, 240, 240) and found.saliency[found.masks[0]].mean() > 0.3
    blank, bad, again = trained.detect_many([Image.new("RGB", (240, 240)), b"no image", image], threshold=0.3)
    assert len(blank.boxes) == blank.score == blank.saliency.max() == 0 and isinstance(bad, popout.InputError)
    assert again.to_dict() == found.to_dict()


def test_small_objects_in_a_large_image_are_found_once_each(trained, arrows):
    mosaic, wanted = Image.new("RGB", (720, 480)), []
    for i, (x, y) in enumerate((x, y) for x in (0, 240, 480) for y in (0, 240)):
        image, boxes = arrows(100 + i)
        mosaic.paste(image, (x, y))
        wanted += [np.add(box, (x, y, x, y)) for box in boxes.values()]
    closed_set = trained._method.closed_set
    zoomed = replace(closed_set.config, cell_share=24 / 500, max_image_side=500)
    head, scene = HeadSearch(closed_set._head._head, zoomed, trained.top_down), trained.encode(mosaic)
    (found,) = head([(scene, head.plan(scene))])
    assert ((iou(np.array(wanted), found.xyxy[: len(wanted)]) > 0.5).sum(1) == 1).sum() >= 11


def test_it_still_takes_new_concepts_also_beside_its_own(trained, small, arrows, photos, park):
    cat, (image, _boxes) = trained.concept([photos["chelsea"]], name="cat"), arrows(100)
    assert trained.detect(park, [cat]).to_dict() == small.detect(park, [cat]).to_dict()
    mixed, alone = (
        trained.detect(image, [cat, trained.class_concepts["left"]], 0.3),
        trained.detect(image, threshold=0.3),
    )
    assert mixed.names == ["cat", "left"] and mixed.boxes.labels[0] == 1
    assert (mixed.boxes.xyxy[0] == alone.boxes.xyxy[alone.boxes.labels == 1]).all()
    with pytest.raises(popout.InputError, match="no classes of its own"):
        small.detect(image)


def test_evaluate_leaves_out_what_it_was_trained_on(trained, write_arrows, tmp_path):
    scores = popout.evaluate(write_arrows(tmp_path / "mixed", [8, 9, 100, 101]), trained)
    assert scores.images == 2 and scores.ap50 == 100


def test_a_killed_run_resumes_to_the_same_model_and_spares_the_earlier_one(data, small, summary, tmp_path, monkeypatch):
    out, calls, losses = shutil.copytree(summary.out, tmp_path / "m"), [], fitting._losses
    (out / "notes.txt").write_text("mine")
    monkeypatch.setattr(fitting, "BUFFER", 3)  # Views then replace each other, as with a large data set.
    monkeypatch.setattr(fitting, "REFILL", 1)
    monkeypatch.setattr(fitting, "SAVE_SECONDS", 0)
    popout.train(data, tmp_path / "straight", small, effort=0.03)

    def killed_at_the_fifth(*arguments):
        calls.append("step")
        if len(calls) == 5:
            raise KeyboardInterrupt
        return losses(*arguments)

    monkeypatch.setattr(fitting, "_losses", killed_at_the_fifth)
    with pytest.raises(KeyboardInterrupt):
        popout.train(data, out, small, effort=0.03)
    assert Manifest.read(out) == Manifest.read(summary.out)
    resumed = popout.train(data, out, small, effort=0.03)
    assert Manifest.read(out) == Manifest.read(tmp_path / "straight") and (out / "notes.txt").read_text() == "mine"
    assert len(calls) == 1 + sum(curve[-1][0] for name, curve in resumed.curves.items() if name.endswith("/scores"))


def test_the_segmenter_is_kept_only_beside_exemplars(data, small, tmp_path, monkeypatch):
    start = reconfigured(small.folder, tmp_path / "start", segmenter={"enabled": True})
    monkeypatch.setattr("popout.training.closed_set.selection.EXCELLENT", 0)
    for effort, enabled in ((0.02, False), (0, True)):
        popout.train(data, tmp_path / "out", start, effort=effort)
        assert (manifest := Manifest.read(tmp_path / "out")).config(tmp_path / "out").segmenter.enabled == enabled
        assert {file.name for file in (tmp_path / "out").iterdir()} == {*manifest.files, "manifest.json"}


def test_given_splits_are_honoured(data):
    entries = read_labels(data).entries
    splits = ["train"] * 5 + ["val"] * 2 + ["test", "test", "unlisted"]
    chosen, _ = job._training_set(
        [Entry(e.image, e.instances, s) for e, s in zip(entries, splits, strict=True)], (), None
    )
    assert {image.path for image in chosen.training} == {entry.image for entry in entries[:5]}
    assert {image.path for image in chosen.held_out} == {entry.image for entry in entries[5:7]} and chosen.given


def test_a_class_that_only_validation_has_is_named_and_not_scored(data, small, tmp_path):
    *entries, last = read_labels(data).entries[:4]
    odd = Entry(last.image, [last.instances[0], replace(last.instances[1], label="up")], "val")
    done = job.train_on([*entries, odd], tmp_path, small, effort=0.02)
    assert (
        done.classes == ["left", "right"] and done.held_out.objects == 1 and "no usable training box: up" in str(done)
    )


def test_drawn_boxes_alone_give_a_model_of_exemplars(data, small, tmp_path):
    entry = Entry(data / "0.png", [Instance("thing", (20, 20, 90, 90))], complete=False)
    done = job.train_on([entry, Entry(data / "1.png")], tmp_path, small)
    assert done.head_share == 0 and "untested" in str(done) and "Left out 1 image without labels" in str(done)


def test_refusals_lose_nothing(data, small, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    (tmp_path / "photos").mkdir()
    shutil.copy(data / "0.png", tmp_path / "photos")
    for arguments, options, message in [
        ((data, tmp_path, small), {}, "didn't write"),
        ((data, small.folder, small), {}, "didn't write"),
        ((data, tmp_path / "config.json", small), {}, "is a file"),
        ((tmp_path / "photos", tmp_path / "out", small), {}, "no images with labelled boxes"),
        ((tmp_path / "missing", tmp_path / "out", small), {}, "doesn't exist"),
        ((data, tmp_path / "out", "paper"), {}, "can't start from"),
        ((data, tmp_path / "out", small), {"effort": float("nan")}, "effort must be"),
    ]:
        with pytest.raises(popout.PopoutError, match=message):
            popout.train(*arguments, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "photos"]
    with FileLock(tmp_path / "busy" / job.WORK / "lock"), pytest.raises(popout.InputError, match="another"):
        popout.train(data, tmp_path / "busy", small)


def test_the_command_names_a_bad_file_and_trains_on_the_rest(data, small, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(data, tmp_path / "data")
    (folder / "3.png").write_bytes((data / "3.png").read_bytes()[:300])
    command = [
        "popout",
        "train",
        str(folder),
        "--out",
        str(folder / "m"),
        "--model",
        str(small.folder),
        "--effort",
        "0",
    ]
    monkeypatch.setattr(sys, "argv", command)
    for _ in range(2):  # The second run meets the first one's model among the labels.
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == 1 and "Trained on 9 images" in printed.out
        assert printed.err.count("popout:") == printed.err.count("3.png") == 1
