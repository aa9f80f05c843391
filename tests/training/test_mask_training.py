import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from popout import InputError
from popout.backbones.encoder import Encoder
from popout.backbones.segmenter import Segmenter
from popout.config import DINOV2, EncoderConfig, MaskHeadConfig, SegmenterConfig
from popout.data.dataset import Dataset, Record
from popout.inference.masks import box_masks
from popout.inference.views import PatchScene
from popout.io.images import read_image
from popout.io.labels.entry import Instance
from popout.training.regions.mask_training import train_mask_head

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def networks():
    return Encoder(DINOV2, EncoderConfig(), CPU), Segmenter(SegmenterConfig(view_pixels=256), CPU)


def triangles(seed):
    """An image of six right triangles, each in some corner of its box, with their boxes and their masks."""
    rng, masks = np.random.default_rng(seed), []
    boxes = [(x, y, x + 60, y + 60) for x in (20, 120, 220) for y in (30, 140)]
    for x0, y0, x1, y1 in boxes:
        corners, mask = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)], Image.new("1", (320, 240))
        del corners[rng.integers(4)]
        ImageDraw.Draw(mask).polygon(corners, 1)
        masks.append(np.array(mask))
    return np.where(np.any(masks, 0)[..., None], (230, 190, 40), (20, 70, 60)).astype(np.uint8), boxes, np.array(masks)


def test_the_head_learns_outlines_from_boxes(networks, tmp_path):
    pixels, boxes, _ = triangles(0)
    Image.fromarray(pixels).save(path := tmp_path / "triangles.png")
    record = Record(str(path), "key", "pixels", 320, 240, "train", [Instance("triangle", box) for box in boxes])
    head, _ = train_mask_head([Dataset("shapes", [record], [], [], [])], *networks, MaskHeadConfig(), 1, 90, 0.01, 0)
    pixels, boxes, true = triangles(1)
    found = box_masks(head, PatchScene(read_image(pixels), networks[0]), np.array(boxes, float)).full()
    assert ((found & true).sum((1, 2)) / (found | true).sum((1, 2))).mean() > 0.8  # A filled box would get 0.5.


def test_data_without_boxes_is_refused(networks):
    with pytest.raises(InputError, match="nothing to learn from"):
        train_mask_head([Dataset("empty", [], [], [], [])], *networks, MaskHeadConfig(), 1, 1, 0.01, 0)
