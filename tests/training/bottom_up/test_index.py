"""`popout index`, on the frames of a camera that never moves."""

import shutil
import sys

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image

import popout
from popout.backbones.precision import Precision
from popout.cli import main
from popout.io.manifest import BUNDLED, Manifest
from popout.structures.boxes import iou
from popout.training.bottom_up.adapt import CACHE, adapt
from tests.models import reconfigured

CUP, FOREIGN = np.array([[40, 40, 210, 240]]), np.array([[340, 230, 430, 300]])


def frame(photos, seed, foreign=False):
    """A cup on gravel, with a little shake, noise and change of light, and perhaps a cat."""
    random, image = np.random.default_rng(seed), photos["gravel"].resize((516, 388))
    image.paste(photos["coffee"].crop((168, 16, 412, 300)).resize((170, 200)), (40, 40))
    if foreign:
        image.paste(photos["chelsea"].resize((90, 70)), (340, 230))
    x, y = random.integers(0, 3, 2)
    pixels = np.asarray(image)[y : y + 384, x : x + 512] * random.uniform(0.95, 1.05)
    return Image.fromarray(random.normal(pixels, 2).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def camera(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("camera")
    for i in range(10):
        frame(photos, i, foreign=i < 2).save(folder / f"{i}.jpg")
    return folder


def index(folder, out):
    return adapt(sorted(folder.iterdir()), out, None, "cpu", pytest.fail)


@pytest.fixture(scope="module")
def adapted(camera, tmp_path_factory):
    done = index(camera, out := tmp_path_factory.mktemp("model"))
    assert (done.images, done.encoded, done.scenes) == (10, 10, 1)
    return out


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["popout", "index", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_foreign_object_pops_out_and_the_usual_one_does_not(model, photos, camera, adapted):
    own = popout.load(adapted, "cpu")
    assert iou(model.discover(frame(photos, 50)).boxes.xyxy[:1], CUP) > 0.5
    for visited in (camera / "0.jpg", frame(photos, 51, foreign=True)):
        boxes = own.discover(visited).boxes
        assert len(boxes) == 1 and iou(boxes.xyxy, FOREIGN) > 0.5
    for quiet in (camera / "5.jpg", frame(photos, 52)):
        assert own.discover(quiet).score < 0.5


def test_other_scenes_and_verbs_still_work(model, photos, park, cat, adapted):
    own = popout.load(adapted, "cpu")
    assert own.discover(photos["astronaut"]).score > 0.5
    assert own.find(park, cat).to_dict() == model.find(park, cat).to_dict()


def test_adding_images_encodes_only_them_and_gives_what_a_fresh_run_gives(camera, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for i in range(3):
        shutil.copy(camera / f"{i}.jpg", folder)
    index(folder, tmp_path / "grown")
    shutil.copy(camera / "3.jpg", folder)
    shutil.copy(camera / "0.jpg", folder / "the same again.jpg")
    done = index(folder, tmp_path / "grown")
    assert (done.images, done.encoded, done.scenes) == (4, 1, 0)
    index(folder, tmp_path / "fresh")
    assert Manifest.read(tmp_path / "grown") == Manifest.read(tmp_path / "fresh")


def test_a_damaged_cache_is_made_again(camera, tmp_path):
    images = sorted(camera.iterdir())[:2]
    adapt(images, tmp_path, None, "cpu", pytest.fail)
    built, entries = Manifest.read(tmp_path), [file for file in (tmp_path / CACHE).glob("*/*/*/*") if file.is_file()]
    assert len(entries) == 4  # Each image has its features and its prototypes.
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-50] + bytes(50))
    assert adapt(images, tmp_path, None, "cpu", pytest.fail).encoded == 2 and Manifest.read(tmp_path) == built


def test_a_cache_of_another_precision_or_configuration_is_not_used(camera, tmp_path, monkeypatch):
    def encoded(source, floats):
        monkeypatch.setattr("popout.backbones.encoder.choose_precision", lambda _: Precision(floats))
        return adapt([camera / "0.jpg"], tmp_path / "model", source, "cpu", pytest.fail).encoded

    coarse = reconfigured(BUNDLED, tmp_path / "coarse", encoder={"scene_patches": 100}).folder
    runs = [(BUNDLED, torch.float32), (coarse, torch.float32), (coarse, torch.float32), (coarse, torch.bfloat16)]
    assert [encoded(*run) for run in runs] == [1, 1, 0, 1]
    assert len(list((tmp_path / "model" / CACHE).glob("*/sample"))) == 1


def test_only_a_sample_is_kept_whole(camera, tmp_path, monkeypatch):
    monkeypatch.setattr("popout.training.bottom_up.adapt.SAMPLE", 2)
    images = sorted(camera.iterdir())
    for count in (2, 4, 6):
        done = adapt(images[:count], tmp_path / "model", None, "cpu", pytest.fail)
        assert (done.images, done.encoded) == (count, 2)
    assert len(list((tmp_path / "model" / CACHE).glob("*/sample/*/*"))) == 2


def test_bad_images_are_named_and_the_rest_is_indexed(command, camera, tmp_path):
    (tmp_path / "broken.jpg").write_bytes((camera / "1.jpg").read_bytes()[:900])
    bad = (tmp_path / "broken.jpg", tmp_path / "missing.jpg")
    status, _, errors = command(*bad, "--out", tmp_path / "model")
    assert status == 2 and "none of the images" in errors
    status, out, errors = command(camera / "0.jpg", *bad, "--out", tmp_path / "model")
    assert status == 1 and "Images: 1," in out and errors.count("broken.jpg") == errors.count("missing.jpg") == 1
    assert len(popout.load(tmp_path / "model", "cpu").discover(camera / "0.jpg", 3, 0).boxes) == 3


def test_nothing_of_the_users_is_overwritten(command, camera, adapted, tmp_path):
    trained = shutil.copytree(BUNDLED, tmp_path / "trained")
    for out, options, reason in (
        (camera, [], "didn't write"),
        (trained, [], "didn't write"),
        (adapted, ["--model", adapted], "to start from"),
    ):
        status, _, errors = command(camera, "--out", out, *options)
        assert status == 2 and reason in errors
    with FileLock(adapted / CACHE / "lock"):
        assert "another `popout index`" in command(camera, "--out", adapted)[2]
    assert len(list(camera.iterdir())) == 10 and Manifest.read(trained) == Manifest.read(BUNDLED)
