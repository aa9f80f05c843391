"""The CUDA path with no GPU: where its tensors lie, how often the host waits, and that it gives the CPU's answers."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import popout
from popout.backbones.cuda_graphs import CAPTURE_AFTER, GraphReplay
from popout.backbones.precision import choose_device
from popout.io.manifest import BUNDLED
from popout.modeling import matching
from tests.models import reconfigured
from tests.pretend_cuda import CUDA, PlacementError, pretend_cuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_real.py covers a machine that has a GPU")


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    """The bundled model on views of few cells, which keeps these tests quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPOUT_PRECISION", "float32")
        small = {"encoder": {"scene_patches": 35, "crop_patches": 9, "crop_border": 1}, "ranker": {"max_proposals": 6}}
        yield reconfigured(BUNDLED, tmp_path_factory.mktemp("small") / "model", **small, tiling={"min_hint_cells": 0})


@pytest.fixture(scope="module")
def concepts(on_cpu, park, photos):
    cat = on_cpu.concept([photos["chelsea"].convert("RGBA").rotate(20)], [photos["coffee"]], "cat")
    return [cat, on_cpu.concept([(park, (40, 40, 170, 190)), photos["coffee"]], name="cup")]


@pytest.fixture(scope="module")
def on_gpu(on_cpu):
    """A function that gives the model on the pretended GPU, and that GPU, for the length of a block."""
    with pretend_cuda():
        model = popout.load(on_cpu.folder)

    @contextmanager
    def block():
        with pretend_cuda() as gpu:
            yield model, gpu

    return block


def variations(park, count):
    return [park.rotate(7 * i) for i in range(count)]


def assert_same(found, expected):
    assert found.score == pytest.approx(expected.score, abs=2e-3) and found.point == pytest.approx(expected.point)
    assert found.boxes.labels.tolist() == expected.boxes.labels.tolist() and found.names == expected.names
    assert np.allclose(found.boxes.xyxy, expected.boxes.xyxy, atol=0.5)
    assert np.allclose(found.boxes.scores, expected.boxes.scores, atol=2e-3)


def test_every_verb_gives_the_answers_of_the_cpu(on_cpu, on_gpu, concepts, park):
    def ask(model):
        scene, small = model.encode(park), model.concept([(park, (60, 60, 90, 90))])  # That needs tiles.
        results = [*model.find_each(scene, [*concepts, small], 0.05), model.discover(scene, 20, 0, "coherent")]
        boxes = results[-1].boxes.xyxy[:2]
        rest = model.identify(park, concepts[0]), model.novelty(scene), *model.describe(scene, boxes)[0]
        return results, [*rest, model.segment(scene, boxes).full().mean()]

    expected = ask(on_cpu)
    with on_gpu() as (model, _):
        results, numbers = ask(model)
        assert model.device == CUDA and numbers == pytest.approx(expected[1], abs=0.01)
    for pair in zip(results, expected[0], strict=True):
        assert_same(*pair)


def test_a_replayed_batch_gives_each_image_its_own_answer(on_cpu, on_gpu, concepts, park):
    images = [*variations(park, 3), b"junk", park.rotate(90, expand=True), park.point(lambda _: 9)]
    with on_gpu() as (model, gpu):
        for _ in range(CAPTURE_AFTER):
            list(model.detect_many(images[::-1], concepts[:1]))
        captured = len(gpu.graphs)
        replayed = list(model.detect_many(images, [other := model.concept([park], [images[1]], "park")], 0.01))
        assert captured and len(gpu.graphs) == captured
        assert len({graph.pool for graph in gpu.graphs}) == len({graph.stream.identity for graph in gpu.graphs})
    assert isinstance(replayed.pop(3), popout.InputError) and images.pop(3)
    for found, image in zip(replayed, images, strict=True):
        assert_same(found, on_cpu.detect(image, [other], 0.01))


@pytest.mark.parametrize(("verb", "waits"), [("detect_many", 1), ("discover_many", 2)])
def test_the_host_waits_as_often_for_sixteen_images_as_for_one(on_gpu, concepts, park, verb, waits):
    arguments = [concepts] * (verb == "detect_many")
    with on_gpu() as (model, gpu):
        images = [*variations(park, 15), park.rotate(90, expand=True)]
        list(getattr(model, verb)([images[0], images[-1]], *arguments))  # Concepts and constants are made once.
        for count in (1, 16):
            gpu.waits.clear()
            assert len(list(getattr(model, verb)(images[:count], *arguments))) == count
            assert len(gpu.waits) == waits, gpu.waits


def test_the_tiles_of_all_images_share_their_waits(on_gpu, park):
    with on_gpu() as (model, gpu):
        small, counts = model.concept([(park, (60, 60, 96, 96))]), []
        for count in (1, 1, 3):
            gpu.waits.clear()
            list(model.find_many(variations(park, count), small))
            counts.append(len(gpu.waits))
    assert counts[1] == counts[2] > 1


def test_a_planted_fault_is_caught(on_gpu, concepts, park, monkeypatch):
    centres = matching.cell_centres
    monkeypatch.setattr(matching, "cell_centres", lambda rows, columns, device: centres(rows, columns, "cpu"))
    with on_gpu() as (model, _), pytest.raises(PlacementError, match="mixes devices"):
        model.find(park.resize((300, 100)), concepts[0])


@pytest.mark.parametrize("fault", [lambda x: x * x.sum().item(), lambda x: x[:, [0]], lambda x: x + x.new_tensor([1])])
def test_a_planted_wait_is_counted_and_fails_a_capture(fault):
    with pretend_cuda() as gpu:
        replay, batch = GraphReplay(fault, CUDA), torch.ones(2, 3, device=CUDA)
        for _ in range(CAPTURE_AFTER - 1):
            replay(batch)
        assert len(gpu.waits) == CAPTURE_AFTER - 1
        with pytest.raises(PlacementError, match="captured"):
            replay(batch)


@pytest.mark.parametrize(
    ("capability", "built", "usable"),
    [
        ((6, 1), "sm_75 sm_86 compute_120", False),
        ((8, 9), "sm_75 sm_86 sm_90a", True),
        ((12, 0), "sm_75 sm_90", False),
        ((12, 0), "sm_75 compute_90", True),
    ],
)
def test_a_gpu_without_kernels_is_passed_over_or_refused(capability, built, usable, monkeypatch):
    with pretend_cuda(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
        patch.setattr(torch.cuda, "get_arch_list", built.split)
        assert choose_device("auto").type == ("cuda" if usable else "cpu")
        if not usable:
            with pytest.raises(popout.InputError, match="can't run on the GPU 'cuda'"):
                choose_device("cuda")
