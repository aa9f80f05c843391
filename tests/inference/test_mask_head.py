import numpy as np
import pytest
import torch

from popout.backbones.encoder import Encoder
from popout.config import DINOV2, EncoderConfig, MaskHeadConfig
from popout.inference.masks import _choose_views, box_masks, head_inputs
from popout.inference.views import PatchScene, View
from popout.io.images import read_image
from popout.modeling.mask_head import MaskHead

CONFIG = MaskHeadConfig()


@pytest.fixture(scope="module")
def encoder():
    return Encoder(DINOV2, EncoderConfig(), torch.device("cpu"))


@pytest.fixture(scope="module")
def head():
    torch.manual_seed(0)
    return MaskHead(CONFIG).eval()


def test_each_box_gets_the_closest_view_or_a_zoomed_one(encoder, photos):
    scene = PatchScene(read_image(photos["coffee"].resize((3000, 2000))), encoder)
    scene.features(tile := View((0, 0, 600, 600)))
    xyxy = np.array([[100, 100, 150, 150], [400, 400, 900, 900], [2000, 1500, 2030, 1530], [2100, 1500, 2140, 1540.0]])
    chosen = {tuple(members): view for view, members in _choose_views(scene, xyxy, CONFIG)}
    assert (
        chosen[(0,)] == tile and chosen[(1,)] == scene.whole and chosen[2, 3].window[2] - chosen[2, 3].window[0] < 400
    )
    assert sum(len(batch) for batch, _, _ in head_inputs(scene, xyxy, CONFIG)) == 4
    assert set(scene.encoded_views) == {tile, scene.whole}


def test_the_maps_tell_an_object_from_its_surroundings(encoder, park):
    ((_, _, maps),) = head_inputs(PatchScene(read_image(park), encoder), np.array([[280, 180, 500, 340.0]]), CONFIG)
    middle, surroundings = maps[0, 0], maps[0, 8]
    assert middle[8, 8] > middle[0, 0] + 1 and surroundings[0, 0] > surroundings[8, 8] + 1
    assert maps[0, -1, 8, 8] == 1 and maps[0, -1, 0, 0] == 0


@pytest.mark.parametrize("size", [(1, 1), (900, 3), (320, 240)])
def test_any_box_on_any_image_gets_a_mask(encoder, head, photos, size):
    scene = PatchScene(read_image(photos["coffee"].resize(size)), encoder)
    xyxy = np.array([[0, 0, 1, 1], [1, 1, 1, 1], [0.2, 0.3, 0.6, 0.5]], np.float32) * (size * 2)
    assert all(maps.isfinite().all() for _, _, maps in head_inputs(scene, xyxy, CONFIG))
    assert box_masks(head, scene, xyxy).full().any((1, 2)).all()
    assert box_masks(head, scene, xyxy[:0]).full().shape == (0, *size[::-1])
