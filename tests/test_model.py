import gc
import json
import pickle
import shutil
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import popout
from popout.config import ModelConfig
from popout.io.manifest import BUNDLED, TOP_DOWN_FILE, Manifest
from popout.papers.he.networks import Layout, Network
from popout.structures.boxes import iou
from popout.training.bottom_up.adapt import adapt

CAT, CUP = np.array([[300, 200, 480, 320]]), np.array([[40, 40, 170, 190]])


def test_find_marks_the_cat_and_not_the_cup(model, park, cat):
    found = model.find(park, cat)
    assert found.score > 0.5 and len(found.boxes) == 1 and iou(found.boxes.xyxy, CAT) > 0.6
    assert 300 < found.point[0] < 480 and 200 < found.point[1] < 320
    assert found.saliency.shape == (384, 512) and found.saliency.dtype == np.float32
    assert found.saliency[220:300, 330:440].mean() > 0.5 > 0.05 > found.saliency[40:190, 40:170].mean()


@pytest.mark.parametrize("name", ["coffee", "coins", "rocket", "brick"])
def test_nothing_like_it_is_an_answer(model, photos, cat, name):
    found = model.find(photos[name], cat)
    assert found.score < 0.5 and not len(found.boxes) and found.saliency.max() < 0.2


@pytest.mark.parametrize("kind", ["tight", "loose", "tiny", "boxed", "one bad"])
def test_exemplars_as_they_come(model, photos, park, kind):
    cat = photos["chelsea"].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    wall = photos["brick"].copy()
    wall.paste(cat.resize((240, 160)), (100, 150))
    like = {
        "tight": [cat],
        "loose": [wall.crop((50, 110, 390, 350))],
        "tiny": [cat.resize((30, 20))],
        "boxed": [(wall, (100, 150, 340, 310))],
        "one bad": [cat, cat.rotate(10), cat.crop((60, 0, 400, 300)), photos["coffee"]],
    }[kind]
    found = model.find(park, model.concept(like), threshold=0.02)
    assert iou(found.boxes.xyxy[:1], CAT) > 0.5
    assert found.score > 0.5 or kind == "tiny"


def test_identify(model, photos, park, cat):
    assert model.identify(park.crop(CAT[0].tolist()), cat) > 0.9
    assert model.identify(park.crop(CUP[0].tolist()), cat) < 0.1


def test_a_counter_example_lowers_its_like(model, photos):
    coins = photos["coins"]
    one, other = coins.crop((306, 16, 364, 72)), coins.crop((19, 234, 74, 288))
    assert model.identify(other, model.concept([one], [other])) < model.identify(other, model.concept([one]))


def test_a_counter_example_removes_its_like_from_a_search(model, photos):
    cup = photos["coffee"].crop((168, 16, 412, 300)).resize((130, 150))
    other, lawn = Image.merge("RGB", cup.split()[::-1]), photos["grass"].resize((512, 384))
    lawn.paste(other, (300, 200))
    alone, narrowed = model.concept([cup]), model.concept([cup], [other])
    assert model.find(lawn, alone).score > 0.5 > model.find(lawn, narrowed).score
    lawn.paste(cup, (40, 40))
    found = model.find(lawn, narrowed)
    assert len(found.boxes) == 1 and iou(found.boxes.xyxy, CUP) > 0.5 and found.saliency[200:350, 300:430].mean() < 0.5


@pytest.mark.parametrize("sampling", ["coherent", "nms"])
def test_discover_finds_the_cup_and_fills_a_list(model, photos, sampling):
    image = photos["grass"].resize((512, 384))
    image.paste(photos["coffee"].crop((168, 16, 412, 300)).resize((130, 150)), (40, 40))
    scene = model.encode(image)
    assert iou(model.discover(scene, sampling=sampling).boxes.xyxy[:1], CUP) > 0.5
    many = model.discover(scene, top=1000, threshold=0, sampling=sampling).boxes
    assert len(many) == 1000 and (np.diff(many.scores) <= 0).all()
    assert (many.xyxy[:, :2] >= 0).all() and (many.xyxy[:, 2:] <= (512, 384)).all()
    assert (many.xyxy[:, 2:] > many.xyxy[:, :2]).all()


@pytest.mark.parametrize("size", [(1, 1), (5000, 20), (20, 5000), (300, 200)])
@pytest.mark.parametrize("colour", ["black", "white", "orange"])
def test_blank_images_invent_nothing(model, cat, size, colour):
    scene = model.encode(Image.new("RGB", size, colour))
    for found in (model.find(scene, cat), model.discover(scene)):
        assert found.score < 0.5 and not len(found.boxes)
        assert found.saliency.shape == size[::-1] and found.saliency.max() < 0.5
        assert 0 <= found.point[0] <= size[0] and 0 <= found.point[1] <= size[1]
        assert found.draw().mode == "RGB"
    assert model.identify(scene, cat) < 0.5
    assert len(model.discover(scene, top=7, threshold=0).boxes) == 7


@pytest.mark.parametrize("size", [(1200, 20), (400, 300)])
def test_noise_and_gradients_invent_nothing(model, cat, size):
    noise = np.random.default_rng(0).normal(150, 6, (*size[::-1], 3)).astype(np.uint8)
    for image in (noise, Image.linear_gradient("L").resize(size)):
        scene = model.encode(image)
        assert not len(model.find(scene, cat).boxes) and not len(model.discover(scene).boxes)


def test_every_form_of_an_image_gives_one_answer(model, park, cat, tmp_path):
    park.save(tmp_path / "park.png")
    forms = (tmp_path / "park.png", str(tmp_path / "park.png"), (tmp_path / "park.png").read_bytes(), np.asarray(park))
    expected = model.find(park, cat).to_dict()
    for form in (*forms, model.encode(park), popout.load(device="cpu").encode(park)):
        assert model.find(form, cat).to_dict() == expected


def test_a_scene_is_encoded_once(model, park, cat, photos, monkeypatch):
    cup, passes, network = model.concept([photos["coffee"]]), [], model._method._encoder._network
    monkeypatch.setattr(
        model._method._encoder, "_network", lambda pixels: passes.append(len(pixels)) or network(pixels)
    )
    scene = model.encode(park)
    model.find(scene, cat), model.find(scene, cup), model.discover(scene)
    assert passes == [1]


def test_an_exemplar_is_encoded_once_with_its_context_and_once_without(model, park, cat, monkeypatch):
    (boxed,), searcher = model.concept([(park, (40, 40, 170, 190))]).like, model._method.top_down
    assert not searcher.prepare(popout.Concept((replace(boxed, context=None),))).contexts
    monkeypatch.setattr(model._method._encoder, "_network", None)
    assert searcher.prepare(popout.Concept((*cat.like, boxed))).contexts == [boxed.context]


def test_concepts_asked_together_get_their_own_answers(model, park, photos, cat):
    cup, boxed = photos["coffee"], (park, (300, 200, 480, 320))
    concepts = [
        cat,
        model.concept([cup], [boxed]),
        model.concept([boxed]),
        model.concept([cup]),
        model.concept([cup, cup]),
    ]
    scene = model.encode(park)
    for concept, found in zip(concepts, model.find_each(scene, concepts, 0.1), strict=True):
        alone = model.find(scene, concept, 0.1)
        assert found.score == pytest.approx(alone.score, abs=1e-4) and found.point == alone.point
        assert np.allclose(found.boxes.xyxy, alone.boxes.xyxy, atol=0.05)
    assert model.find_each(scene, []) == []


def test_a_description_depends_on_its_box_alone(model, park):
    boxes = np.array([[40, 40, 170, 190], [330, 230, 342, 242], [60, 60, 72, 72]], np.float32)
    expected, scene = model.describe(park, boxes), model.encode(park)
    model.find(scene, model.concept([(park, (60, 60, 90, 90))])), model.discover(scene)
    assert len(scene._features) > 1  # The search has zoomed in.
    for number in (2, 1, 0):
        assert np.allclose(model.describe(scene, boxes[number, None]), expected[number], atol=1e-4)


def test_an_image_of_the_corpus_is_not_novel(tmp_path, park, photos):
    park.save(tmp_path / "park.png")
    adapt([tmp_path / "park.png"], tmp_path / "model", None, "cpu", pytest.fail)
    mine = popout.load(tmp_path / "model", "cpu")
    assert mine.novelty(park) < 0.02 < 0.3 < mine.novelty(photos["rocket"])


def test_encode_many_keeps_order_and_errors(model, photos):
    scenes = list(model.encode_many([photos["coins"], b"junk", photos["coffee"], photos["rocket"]]))
    assert [getattr(scene, "width", None) for scene in scenes] == [384, None, 600, 640]
    assert isinstance(scenes[1], popout.InputError)


def test_a_scene_is_freed_with_its_last_result(model, park, cat):
    scene = model.encode(park)
    results, watched = [model.find(scene, cat), model.discover(scene)], weakref.ref(scene)
    gc.disable()  # A cycle would hold the features of many images until the collector happens to run.
    try:
        del scene, results
        assert watched() is None
    finally:
        gc.enable()


def test_a_result_can_be_sent_to_another_process(model, park, cat):
    for found in (model.find(park, cat), model.discover(park)):
        copy = pickle.loads(pickle.dumps(found))
        assert np.array_equal(copy.saliency, found.saliency) and copy.to_dict() == found.to_dict()


def test_results_draw_themselves_in_a_notebook(model, park, cat):
    assert model.find(park, cat)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options", [{"threshold": 50}, {"threshold": np.nan}, {"top": 0}, {"top": 2.5}, {"sampling": "x"}]
)
def test_bad_options_are_named(model, park, options):
    with pytest.raises(popout.InputError, match=next(iter(options))):
        model.discover(park, **options)


def test_a_paper_model_refuses_detect_and_masks(photos, cat, tmp_path):
    Network(Layout("unified", 4, 16, 1)).save(tmp_path / TOP_DOWN_FILE)
    Manifest.seal(tmp_path, "paper", None, ModelConfig())
    paper, image = popout.load(tmp_path, "cpu"), photos["coffee"].resize((90, 60))
    with pytest.raises(popout.ModelError, match="can't detect several classes"):
        paper.detect(image, [cat])
    with pytest.raises(popout.ModelError, match="can only discover"):
        popout.load("paper").detect(image, [cat])
    for found in (paper.find(image, cat, 0), paper.discover(image, 1, 0)):
        with pytest.raises(popout.ModelError, match="makes no instance masks"):
            _ = found.masks


def test_faulty_models_are_refused(tmp_path):
    with pytest.raises(popout.ModelError, match="not a model"):
        popout.load(tmp_path)
    with pytest.raises(popout.InputError, match="no device"):
        popout.load(device="cuda:99")
    copy = shutil.copytree(BUNDLED, tmp_path / "model")
    (copy / "corpus.faiss").write_bytes(b"x")
    with pytest.raises(popout.ModelError, match=r"corpus\.faiss is missing or damaged"):
        popout.load(copy)
    (copy / "manifest.json").write_text(json.dumps({"format": "popout-model", "version": 4}))
    with pytest.raises(popout.ModelError, match="newer popout"):
        popout.load(copy)
    (copy / "manifest.json").write_text(json.dumps({"format": "popout-model", "version": 1}))
    with pytest.raises(popout.ModelError, match="build it again"):
        popout.load(copy)


def test_heavy_imports_wait_until_needed():
    script = """
import sys, popout, popout.cli
assert "torch" not in sys.modules
import numpy as np
model, image = popout.load(), np.zeros((9, 9, 3), np.uint8)
model.find(image, concept := model.concept([image])), model.identify(image, concept)
assert not {"faiss", "mlflow", "scipy", "albumentations", "popout.training"} & set(sys.modules)
popout.load("paper").discover(image)
assert "faiss" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
