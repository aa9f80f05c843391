import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco
from scipy import ndimage

from popout.structures.masks import Masks

SIZE = (60, 40)


def exact(mask):
    """One mask whose grid is the image's own pixels."""
    whole = (0, 0, *mask.shape[::-1])
    return Masks.of([mask], whole, whole, whole[2:])


def rasterised(polygons, height, width):
    return coco.decode(coco.merge(coco.frPyObjects([p.ravel().tolist() for p in polygons], height, width))) > 0


@given(st.integers(0, 10_000))
def test_a_mask_is_never_empty_and_stays_in_its_box(seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(0, 1, 2) * SIZE
    box = np.r_[start, np.minimum(start + rng.choice([0, 0.3, 5, 50]), SIZE)]
    grid = rng.random(rng.integers(1, 9, 2)) * rng.choice([0, 0.2, 1])
    masks = Masks.of([grid], box + rng.choice([0, 3, 100]) + [-2, -2, 2, 2], box, SIZE)
    y, x = np.nonzero(masks.full()[0])
    assert len(x) and (np.c_[x, y] >= np.floor(box[:2])).all() and (np.c_[x, y] < np.ceil(box[2:])).all()
    assert all(len(polygon) >= 3 for polygon in masks.polygons(0))


def test_a_grid_is_interpolated_over_its_window():
    grid = np.random.default_rng(0).random((5, 8))
    masks = Masks.of([grid], (8.5, 3, 48.5, 33), (12, 6, 45, 30), SIZE)
    y, x = np.mgrid[6:30, 12:45] + 0.5
    expected = ndimage.map_coordinates(grid, [(y - 3) / 6 - 0.5, (x - 8.5) / 5 - 0.5], order=1, mode="nearest")
    cropped, box = masks.crop(0)
    assert box == (12, 6, 45, 30) and (cropped == (expected >= 0.5))[abs(expected - 0.5) > 0.01].all()
    assert masks.paint([0.5], *SIZE)[6:30, 12:45] == pytest.approx(expected / 2, abs=0.005)


def test_masks_slice_and_join_like_boxes():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 25, 5], [30, 20, 32, 22]])
    masks = Masks.of(np.ones((3, 2, 2)), boxes, boxes, SIZE)
    for index, areas in ((1, [25]), (slice(1, None), [25, 4]), ([2, 0], [4, 100]), (boxes[:, 1] > 0, [4]), ([], [])):
        assert masks[index].full().sum((1, 2)).tolist() == areas
    assert (Masks.join([masks[:1], masks[:0], masks[1:]]).full() == masks.full()).all()
    assert masks[0].within(np.array([[5, 5, 50, 30]])).full().sum() == 25


def test_painting_keeps_the_best_score_at_any_size():
    boxes = [[0, 0, 40, 40], [20, 0, 60, 20]]
    painted = Masks.of(np.ones((2, 3, 3)), boxes, boxes, SIZE).paint([0.4, 0.9], 3, 2)
    assert painted == pytest.approx(np.array([[0.4, 0.9, 0.9], [0.4, 0.4, 0]]))


def test_polygons_keep_holes_parts_and_single_pixels():
    mask = np.zeros(SIZE[::-1], bool)
    mask[2:30, 3:30], mask[10:20, 10:20], mask[14:16, 14:16], mask[35, 50], mask[:5, 55:] = 1, 0, 1, 1, 1
    masks = exact(mask)
    assert len(masks.polygons(0)) == 4 and len(masks.outlines(0)) == 5
    assert (rasterised(masks.polygons(0), *mask.shape) == mask).all()
    assert (rasterised([masks.polygon(0)], *mask.shape) == mask).all()


def test_a_disc_needs_few_points():
    disc = np.hypot(*(np.mgrid[:200, :200] - 100)) < 80
    (polygon,) = exact(disc).polygons(0)
    assert len(polygon) < 100 and (rasterised([polygon], 200, 200) != disc).sum() < 0.01 * disc.sum()


def test_polygons_and_painting_take_little_memory_on_a_huge_image():
    box = (1000, 500, 19_000, 9500)
    masks = Masks.of(np.ones((1, 4, 4)), box, box, (20_000, 10_000))
    masks.polygon(0)  # This imports what it needs.
    tracemalloc.start()
    polygon, painted, peak = masks.polygon(0), masks.paint([1], 200, 100), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and painted.sum() == 180 * 90 and (*polygon.min(0), *polygon.max(0)) == box
