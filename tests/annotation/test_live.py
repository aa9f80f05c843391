"""`popout label` without a browser: its server, its model's work, loading labels, videos, and sharing a folder."""

import json
import shutil
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import popout
from popout.annotation.corrections import ClassName, Correction, Finished, as_json
from popout.annotation.journal import read_edits
from popout.annotation.live import training
from popout.annotation.live.app import opened
from popout.annotation.live.assistant import Assistant
from popout.annotation.live.export import ExportOptions, export
from popout.annotation.live.pointing import Pointer
from popout.io.labels.folder import read_labels
from popout.structures.boxes import iou
from tests.blocks import blocks, write_images
from tests.videos import write_video

CLOCK = count(2)


def open_folder(folder="in", **options):
    return opened(Path(folder), Path("out"), "fast", **options)


def draw(session, index, label, xyxy):
    image, at = session.identify(index), next(CLOCK)
    session.apply([Correction(image.name, image.key, label, xyxy, True, True, id=f"u{at}", at=at)])


def finish(session, index, boxes):
    image, at = session.identify(index), next(CLOCK)
    edits = [Correction(image.name, image.key, *box, True, id=f"u{i}", at=at) for i, box in enumerate(boxes)]
    session.apply([*edits, Finished(image.name, image.key, True, at)])


def settle(assistant, idle=True):
    for _ in range(100):
        if not assistant.step(idle):
            return
    pytest.fail("the model never comes to rest")


def shown(session, index):
    return [(label.name, label.xyxy) for label in session.labels(session.identify(index))]


def test_only_the_page_itself_gets_answers_and_only_the_folders_images(label):
    Path("in/secret.txt").write_text("secret")
    Path("in/text.png").write_text("secret")
    with label() as app:
        root = f"http://127.0.0.1:{app.port}"
        assert requests.get(app.url + "images/1/picture").content == Path("in/1.png").read_bytes()
        refused = [
            requests.get(root),
            requests.get(f"{root}/wrong/images/1/picture"),
            requests.get(app.url, headers={"Host": f"localhost.example:{app.port}"}),
            requests.post(app.url + "edits", json=[], headers={"Origin": "http://localhost:1"}),
            requests.post(app.url + "edits", json=[], headers={"Origin": "null"}),
        ]
        assert {answer.status_code for answer in refused} == {403}
        for name in ("4", "5", "-1", "secret.txt", "..%2Fsecret.txt"):
            answer = requests.get(f"{app.url}images/{name}/picture")
            assert answer.status_code in (404, 422) and answer.content != b"secret"
        key = requests.post(app.url + "images/0?show=true").json()[1]
        good, outside = (Correction("0.png", key, "a", (0, 0, x, 9), True, id="a", at=5) for x in (9, 900))
        answer = requests.post(app.url + "edits", json=[as_json(good), as_json(outside)])
        assert answer.status_code == 422 and "400 x 300" in answer.text and not read_edits(Path("out"))
        with pytest.raises(popout.InputError, match="`popout label` is writing"):
            popout.annotate("in", "out")


def test_an_edit_that_was_acknowledged_survives_kill_9(colours):
    command = [sys.executable, "-m", "popout", "label", "in", "--out", "out", "--port", "0", "--no-browser"]
    with subprocess.Popen([*command, "--model", "fast"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            key = requests.post(url + "images/0?show=true").json()[1]
            edit = Correction("0.png", key, "red", blocks(0)[0], True, True, id="a", at=5)
            assert requests.post(url + "edits", json=[as_json(edit)]).status_code == 204
        finally:
            process.kill()
    with pytest.raises(popout.InputError):  # A refused run in between takes nothing away.
        popout.annotate("in", "out", examples="missing")
    with open_folder() as session:
        assert shown(session, 0) == [("red", blocks(0)[0])]


def test_the_editor_opens_without_importing_pytorch():
    script = "import sys, popout.cli, popout.annotation.live.app; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_suggestions_spread_learn_and_hold_still_under_the_users_hands(colours):
    with open_folder() as session:
        assistant = Assistant(session, "cpu")
        session.open(0)
        draw(session, 0, "red", blocks(0)[0])
        settle(assistant, idle=False)
        assert len(shown(session, 0)) == 3 and len(session.suggestions) == 2  # The open image and the next.
        settle(assistant)
        assert [len(shown(session, index)) for index in range(4)] == [3] * 4
        for index in (0, 1):
            finish(session, index, [("red", box) for box in blocks(index)[:2]])
        session.open(2)
        settle(assistant)
        assert shown(session, 2) == [("red", box) for box in blocks(2)[:2]]  # The pink block is background now.
        before = {index: shown(session, index) for index in range(4)}
    with open_folder() as session:
        assert {index: shown(session, index) for index in range(4)} == before


def test_annotate_and_the_editor_go_on_from_each_other(colours, boxes):
    with open_folder() as session:
        finish(session, 0, [("red", blocks(0)[0]), ("blue", blocks(0)[2])])
        finish(session, 1, [])
        session.apply([ClassName("red", "rot", next(CLOCK))])
    (exif := Image.Exif())[0x0112] = 3
    with open_folder() as session:
        session.library.thumbnail(session.identify(0))
    Image.open("in/0.png").save("in/0.png", exif=exif)
    turned = [("rot", (320, 210, 380, 270)), ("blue", (310, 70, 380, 130))]
    with open_folder() as session:
        assert shown(session, 0) == turned
    popout.annotate("in", "out", threshold=0.05, device="cpu")
    exported = {name: [(row[0], row[1:5]) for row in rows] for name, rows in boxes("out").items()}
    assert exported["0.png"] == turned and exported["1.png"] == [] and len(exported["2.png"]) >= 3
    with open_folder() as session:  # It shows what was exported before any model has loaded.
        assert [shown(session, index) for index in range(4)] == list(exported.values())


def test_an_export_has_masks_or_only_the_finished_images(colours, boxes):
    with open_folder() as session:
        assistant = Assistant(session, "cpu")
        with pytest.raises(popout.InputError, match="no image is finished"):
            export(session, assistant, ExportOptions(finished_only=True), print)
        finish(session, 0, [("red", blocks(0)[0])])
        assert export(session, assistant, ExportOptions("yolo", masks=True), print).images == 4
        assert all(len(file.read_text().split("\n")[0].split()) > 5 for file in Path("out/labels").rglob("*.txt"))
        export(session, None, ExportOptions("voc", finished_only=True), print)
    (entry,) = read_labels(Path("out")).entries
    assert [(one.label, one.xyxy) for one in entry.instances] == [("red", blocks(0)[0])]


@pytest.mark.parametrize("finished", [False, True])
def test_loaded_labels_keep_their_numbers_and_never_replace_edits(finished, colours):
    images = [{"id": i, "file_name": f"{i}.png"} for i in range(3)]
    annotations = [{"id": i, "image_id": i, "category_id": 7, "bbox": [5, 5, 20, 20]} for i in range(2)]
    labels = {"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "spot"}]}
    Path("labels").mkdir()
    Path("labels/coco.json").write_text(json.dumps(labels))
    with open_folder() as session:
        draw(session, 0, "spot", (1, 1, 9, 9))
    for _ in range(2):
        with open_folder(labels=Path("labels/coco.json"), finished=finished) as session:
            assert [shown(session, i) for i in range(3)] == [[("spot", (1, 1, 9, 9))], [("spot", (5, 5, 25, 25))], []]
            assert [session.edits.is_finished(session.identify(i).key) for i in range(3)] == [False, finished, finished]
            assert session.out.state.class_numbers["coco"] == {"spot": 7}


def test_the_frames_of_one_video_share_a_split(colours):
    Path("clips").mkdir()
    random = np.random.default_rng(0)
    for number in range(6):
        frames = [random.integers(0, 255, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1) for _ in range(6)]
        write_video(Path(f"clips/{number}.mp4"), frames)
    Path("clips/broken.mp4").write_text("no video")
    summary = popout.annotate("clips", "out", every=2, format="yolo", model="fast", device="cpu")
    assert summary.images == 18 and ["broken.mp4" in fault for fault in summary.faults] == [True]
    splits = {(file.name[0], file.parent.name) for file in Path("out/labels").rglob("*.txt")}
    assert len(splits) == 6 and {split for _, split in splits} == {"train", "val"}
    with open_folder("clips", on_error=print) as session:
        assert [image.name for image in session.library.images[:2]] == ["0.mp4_000000.jpg", "0.mp4_000002.jpg"]
    popout.annotate("clips/1.mp4", "one", every="0.3s", model="fast", device="cpu")
    last = json.loads(Path("one/annotations.json").read_text())["images"][-1]
    assert (last["video"], last["frame"], last["time"]) == ("1.mp4", 3, 0.3)


def test_the_real_model_is_trained_in_the_background_and_serves_annotate(tmp_path, monkeypatch, boxes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "FIRST_TRAINING", 1)
    monkeypatch.setattr("popout.annotation.live.assistant.effort_for", lambda _: 0)
    write_images(Path("in"), 2)
    with open_folder() as session:
        finish(session, 0, zip(["red", "red", "blue"], blocks(0), strict=False))
        assistant = Assistant(session, "cpu")
        assistant.step()
        assert assistant.is_training
        deadline = time.monotonic() + 600
        while assistant.is_training and time.monotonic() < deadline:
            assistant.step(idle=False) or time.sleep(0.1)
        assert assistant.model.classes == ["blue", "red"] and not session.problems and not training.is_due(session)
    shutil.copytree("out/.popout-annotate/learnt-model", "mine")
    Path("in/0.png").unlink()
    popout.annotate("in", "new", model="mine", threshold=0.3, device="cpu")  # A trained model needs no examples.
    blue = [row[1:5] for row in boxes("new")["1.png"] if row[0] == "blue"]
    assert iou(np.array(blue[:1]), np.array([blocks(1)[2]])) > 0.7
    assert {file.stem for file in Path("new/concepts").iterdir()} == {"blue", "red"}


def test_a_click_outlines_its_coin(photos, coins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    photos["coins"].save("in/coins.png")
    with open_folder() as session:
        pointer, image = Pointer(session.library, "cpu"), session.identify(0)
        for true in coins[0][::5]:
            best = pointer.outline(image, *(true[:2] + true[2:]) / 2, 400, None)[0]
            assert iou(np.array([best["xyxy"]]), true[None]) > 0.75 and len(best["polygon"]) > 4
