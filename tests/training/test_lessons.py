import numpy as np
import torch
from torch.nn import functional as F

from popout.box_head import cover
from popout.training.jitter import jittered_crop
from popout.training.scene_lessons import masks_from_boxes
from popout.training.self_training import region_lesson
from popout.training.teacher import normalised_cut


def two_materials():
    """A 12 x 12 grid of one material, with a triangle of another."""
    torch.manual_seed(0)
    shape = torch.zeros(12, 12, dtype=torch.bool)
    shape[3:9, 3:9] = torch.ones(6, 6).tril().bool()
    return shape, torch.eye(64)[shape.long()] + 0.03 * torch.randn(12, 12, 64)


def test_the_cut_finds_the_odd_region():
    shape, grid = two_materials()
    assert np.array_equal(normalised_cut(grid, 0.2), shape)


def test_background_in_a_box_is_not_the_object():
    shape, grid = two_materials()
    masks = masks_from_boxes(F.normalize(grid.flatten(0, 1)), cover(torch.tensor([[3.0, 3, 9, 9]]), 12, 12), ["x"])
    assert torch.equal(masks.view(12, 12) > 0.5, shape)


def test_regions_become_boxes():
    saliency = torch.zeros(10, 12)
    assert not len(region_lesson("", saliency).xyxy)
    saliency[1:4, 2:6] = saliency[6:10, 8:12] = 1
    assert region_lesson("", saliency).xyxy.tolist() == [[2, 1, 6, 4], [8, 6, 12, 10]]


def test_jitter_follows_its_seed(photos):
    a, b, c = (np.asarray(jittered_crop(photos["coffee"], (168, 16, 412, 300), seed)) for seed in (1, 2, 1))
    assert a.shape == (284, 244, 3) and np.array_equal(a, c) and not np.array_equal(a, b)
