import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from popout import ModelError, Scene
from popout.backbones.segmenter import Prediction, Segmenter
from popout.backbones.weights import locate
from popout.config import IMAGENET_MEAN, IMAGENET_STD, SAM, SegmenterConfig
from popout.inference.segmentation import _instance, plan_windows, segment
from popout.structures.boxes import area, paired_iou
from popout.structures.raster import Raster

CONFIG, CPU = SegmenterConfig(), torch.device("cpu")


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(CONFIG, CPU)


@given(st.integers(0, 10_000))
def test_each_box_gets_one_window_that_shows_it_whole_and_large_enough(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.choice([1, 30, 500, 2000, 14_000], 2).tolist())
    starts = rng.random((30, 2)) * size
    xyxy = np.c_[starts, np.minimum(starts + np.exp(rng.uniform(-1, 8, (30, 1)) + rng.random((30, 2))), size)]
    plan = list(plan_windows(xyxy, size, CONFIG))
    assert sorted(np.concatenate([members for _, members in plan])) == list(range(30))
    for window, members in plan:
        window, boxes = np.array(window), xyxy[members]
        assert (window >= 0).all() and (window[2:] <= size).all()
        assert (boxes[:, :2] >= window[:2]).all() and (boxes[:, 2:] <= window[2:]).all()
        assert (window[2:] - window[:2] >= np.minimum(size, 128)).all()
        if area(boxes).min() > 36 and (window[2:] - window[:2]).max() > 2 * (boxes[:, 2:] - boxes[:, :2]).max():
            assert np.sqrt(area(boxes).min() / area(window)) * 512 > 19


def test_neighbours_share_a_window():
    xyxy = np.array([[100, 100, 120, 120], [5000, 5000, 5020, 5020], [400, 300, 480, 380.0]])
    assert [members.tolist() for _, members in plan_windows(xyxy, (8000, 6000), CONFIG)] == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("size", "box"),
    [
        ((640, 480), (300, 100, 500, 220)),
        ((6000, 4000), (5950, 3000, 5990, 3030)),
        ((3000, 40), (900, 8, 940, 32)),
        ((48, 36), (8, 8, 38, 28)),
    ],
)
def test_an_ellipse_is_found_from_a_prompt_that_cuts_it(segmenter, size, box):
    image = Image.new("RGB", size, (30, 90, 40))
    ImageDraw.Draw(image).ellipse((*box[:2], box[2] - 1, box[3] - 1), (240, 200, 60))
    box = np.array([box], float)
    masks, tight, ious = segment(segmenter, Scene(Raster(image, None, "ellipse")), box + 0.08 * (box[0, 3] - box[0, 1]))
    cropped, where = masks.crop(0)
    assert paired_iou(tight, box) > 0.88 and ious > 0.7
    assert (cropped == (np.asarray(image.crop(where))[..., 0] > 128)).mean() > 0.92


def test_no_boxes_and_boxes_of_no_area(segmenter, photos):
    scene = Scene(Raster(photos["coins"], None, "coins"))
    assert segment(segmenter, scene, np.zeros((0, 4))).masks.full().shape == (0, 303, 384)
    assert segment(segmenter, scene, np.array([[384, 303, 384, 303]])).masks.full().any()


def test_specks_and_neighbours_are_left_out():
    logits = np.full((40, 40), -9, np.float32)
    logits[10:20, 10:20] = logits[24, 12] = logits[10:20, 24:32] = 9
    _, _, tight = _instance(Prediction(logits, np.zeros(2), 1), np.array([44, 40, 100, 104]), np.full(2, 512), CONFIG)
    assert tight.tolist() == [40, 40, 80, 80]


def test_the_shortcuts_give_what_the_library_gives(monkeypatch, photos):
    from safetensors.torch import load_file
    from transformers import Sam2Config, Sam2Model

    monkeypatch.setenv("POPOUT_PRECISION", "float32")
    ours = Segmenter(SegmenterConfig(view_pixels=256, context_tokens=16), CPU)
    sizes = {"backbone_feature_sizes": [[64, 64], [32, 32], [16, 16]]}
    plain = Sam2Model(Sam2Config(vision_config=sizes, prompt_encoder_config={"image_size": 256})).eval()
    assert not plain.load_state_dict(load_file(locate(SAM)), strict=False).missing_keys
    pixels, boxes = np.array(photos["coffee"].resize((256, 256))), np.array([[70, 10, 178, 190], [135, 40, 185, 210.0]])
    normalised = torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(2, 0, 1)
    with torch.no_grad():
        expected = plain(normalised[None], input_boxes=torch.tensor(boxes).float()[None])
    predictions = ours.decode(ours.encode(pixels), boxes)
    for prediction, logits, ious in zip(predictions, expected.pred_masks[0], expected.iou_scores[0], strict=True):
        assert np.allclose(prediction.logits, logits[ious.argmax()], atol=0.01)
        assert prediction.iou == pytest.approx(ious.max().item(), abs=1e-3)


def test_missing_weights_point_to_the_fast_model(monkeypatch, tmp_path):
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    with pytest.raises(ModelError, match=r"sam2\.1-hiera-tiny.*--model fast"):
        Segmenter(CONFIG, CPU)
