import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import popout
from pipelines.settings import read_settings
from popout.config import ModelConfig
from popout.io.manifest import BUNDLED, TOP_DOWN_FILE, Manifest
from popout.papers.he.networks import Layout, Network
from popout.papers.he.windows import sliding_windows
from popout.papers.siva.corpus import PixelCorpus, working_copy
from popout.structures.boxes import iou
from popout.training.bottom_up.adapt import adapt
from tests.imports import ROOT

CONFIG, CUP = read_settings(ROOT / "params.yaml").paper.config(), np.array([[150, 100, 380, 330]])


def untrained(folder, **changes):
    Network(Layout("unified", 4, 16, 1)).save(folder / TOP_DOWN_FILE)
    Manifest.seal(folder, "paper", None, ModelConfig(paper=replace(CONFIG, **changes)))
    return popout.load(folder, "cpu")


@pytest.fixture(scope="module")
def lawn(photos):
    image = photos["grass"].resize((512, 384))
    image.paste(photos["coffee"].crop((168, 16, 412, 300)).resize((230, 230)), (150, 100))
    return image


def test_paper_discovers_with_no_download_and_says_how_to_train_the_rest(lawn, cat, monkeypatch, tmp_path):
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    model = popout.load("paper")
    found = model.discover(scene := model.encode(lawn))
    assert iou(found.boxes.xyxy[:1], CUP) > 0.5 and 150 < found.point[0] < 380 and found.saliency.max() > 0.99
    assert found.to_dict() == model.discover(lawn, sampling="coherent").to_dict()
    many = model.discover(scene, 1000, 0, "nms").boxes
    assert len(many) == 1000 and (np.diff(many.scores) <= 0).all() and (many.xyxy[:, 2:] <= (512, 384)).all()
    assert model.config.paper == CONFIG
    with pytest.raises(popout.ModelError, match="run `dvc repro`"):
        model.find(lawn, cat)


def test_a_model_in_a_folder_called_paper_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(BUNDLED, tmp_path / "paper").parent)
    assert popout.load("paper").manifest.method == "fast"


@pytest.mark.parametrize("size", [(1, 1), (5000, 20), (20, 5000), (300, 200)])
def test_odd_images_give_valid_results(tmp_path, cat, size):
    model = untrained(tmp_path)
    for image in (Image.new("RGB", size, "orange"), Image.effect_noise(size, 50)):
        for found in (model.discover(image, 3, 0), model.find(image, cat, 0)):
            assert found.saliency.shape == size[::-1] and 0 <= found.saliency.min() <= found.saliency.max() <= 1
            assert 0 <= found.point[0] <= size[0] and 0 <= found.point[1] <= size[1] and len(found.boxes)
    assert model.discover(Image.new("RGB", size, "orange")).score == 0


def test_fewer_exemplars_are_repeated_and_more_are_refused(tmp_path, photos, lawn):
    model, two = untrained(tmp_path), [photos["chelsea"], photos["coffee"]]
    assert model.identify(lawn, model.concept(two)) == model.identify(lawn, model.concept(two * 2))
    for like, unlike in ((two * 3, []), (two, two)):
        with pytest.raises(popout.InputError, match="up to 4 exemplars and no counter-examples"):
            model.concept(like, unlike)


@pytest.mark.parametrize("windows", ["sliding", "proposals"])
def test_find_asks_about_sliding_windows_or_proposals(tmp_path, lawn, cat, windows):
    model = untrained(tmp_path, windows=windows, proposals=30)
    asked = sliding_windows(512, 384, CONFIG) if windows == "sliding" else model.discover(lawn, 30, 0).boxes.xyxy
    found = model.find(lawn, cat, 0)
    assert (iou(found.boxes.xyxy, asked).max(1) > 0.999).all() and found.score == found.boxes.scores[0]


def test_index_gives_it_a_corpus_in_which_no_image_is_its_own_neighbour(photos, lawn, tmp_path):
    for name, image in (photos | {"lawn": lawn}).items():
        image.save(tmp_path / f"{name}.png")
    (tmp_path / "empty.png").touch()
    done = adapt(sorted(tmp_path.glob("*.png")), tmp_path / "model", "paper", "cpu", (errors := []).append)
    lawn.save(again := io.BytesIO(), "JPEG", quality=60)
    similar = PixelCorpus.load(tmp_path / "model").similar(working_copy(Image.open(again), CONFIG), CONFIG)
    assert (done.images, len(errors), len(similar)) == (9, 1, 8) and (160, 120) not in [s.size for s in similar]
    both, within = (popout.load(source).discover(lawn).saliency for source in (tmp_path / "model", "paper"))
    assert np.abs(both - within).mean() > 0.01
