"""The CUDA path on a real GPU, against the CPU in float32."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import popout
from popout.backbones.cuda_graphs import CAPTURE_AFTER
from popout.structures.boxes import iou

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def in_float32(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPOUT_PRECISION", "float32")
        return popout.load(name, "cpu")


@pytest.fixture(scope="module")
def gpu():
    return popout.load(device="cuda")


@pytest.fixture(scope="module")
def exact():
    return in_float32("fast")


@pytest.fixture(scope="module")
def concepts(gpu, photos, cat):
    return [cat, gpu.concept([(photos["coffee"], (168, 16, 412, 300))], [photos["rocket"]], "cup")]


def assert_close(found, expected):
    assert found.score == pytest.approx(expected.score, abs=0.03)
    assert np.abs(found.saliency - expected.saliency).mean() < 0.01
    overlaps = iou(expected.boxes.xyxy[:1], found.boxes.xyxy)
    assert overlaps.max() > 0.9 and found.boxes.labels[overlaps.argmax()] == expected.boxes.labels[0]


def test_batches_agree_with_the_cpu_before_and_after_a_capture(gpu, exact, park, concepts):
    images = [park, park.transpose(Image.Transpose.FLIP_LEFT_RIGHT), park.resize((400, 420))]
    expected = [(exact.detect(image, concepts, 0.1), exact.discover(image)) for image in images]
    for order in [[0, 1, 2, 0], [1, 2, 0, 0]] * CAPTURE_AFTER:
        batch = [images[i] for i in order]
        for i, *found in zip(order, gpu.detect_many(batch, concepts, 0.1), gpu.discover_many(batch), strict=True):
            assert_close(found[0], expected[i][0])
            assert_close(found[1], expected[i][1])
    assert gpu._method._encoder._network._graphs and gpu._method.top_down._ranker._replay._graphs


def test_the_other_verbs_agree_with_the_cpu(gpu, exact, park, concepts):
    scene, boxes = gpu.encode(park), np.array([[300, 200, 480, 320], [60, 60, 72, 72]], np.float32)
    for _ in range(CAPTURE_AFTER + 1):
        each = gpu.find_each(scene, concepts, 0.1)
    for pair in zip(each, exact.find_each(park, concepts, 0.1), strict=True):
        assert_close(*pair)
    assert gpu.identify(park, concepts[0]) == pytest.approx(exact.identify(park, concepts[0]), abs=0.03)
    assert gpu.novelty(scene) == pytest.approx(exact.novelty(park), abs=0.01)
    assert np.abs(gpu.describe(scene, boxes) - exact.describe(park, boxes)).mean() < 0.03
    assert (gpu.segment(scene, boxes).full() != exact.segment(park, boxes).full()).mean() < 0.002


@pytest.mark.parametrize("name", ["fast", "accurate"])
def test_a_search_with_tiles_agrees_with_the_cpu(name, coins):
    image, cpu = np.tile(data.coins(), (2, 2)), in_float32(name)
    concept = cpu.concept([(image, box) for box in coins[0][::8]])
    expected = cpu.find(image, concept)
    for found in popout.load(name, "cuda").find_many([image] * 3, concept):
        assert len(expected.boxes) > 80 and (iou(expected.boxes.xyxy, found.boxes.xyxy).max(1) > 0.85).mean() > 0.95
        assert (found.masks.any(0) != expected.masks.any(0)).mean() < 0.02


def test_threads_can_share_a_model(gpu, park, cat):
    images = [park.rotate(5 * i).resize((512 - 12 * i, 384)) for i in range(4)]
    expected = [gpu.find(image, cat, 0.1) for image in images]
    with ThreadPoolExecutor(4) as pool:
        for i, found in enumerate(pool.map(lambda image: gpu.find(image, cat, 0.1), images * 5)):
            assert_close(found, expected[i % 4])


@pytest.mark.parametrize("count", [1, 16])
def test_a_search_never_makes_the_host_wait_for_the_whole_stream(gpu, park, concepts, count):
    for _ in range(CAPTURE_AFTER):
        list(gpu.detect_many([park] * count, concepts))
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")  # It allows a wait for one event, which is how results arrive.
    try:
        assert len(list(gpu.detect_many([park] * count, concepts))) == count
    finally:
        torch.cuda.set_sync_debug_mode("default")
