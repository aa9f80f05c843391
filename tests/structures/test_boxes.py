import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from popout.structures.boxes import Boxes, iou, nms, nms_groups
from popout.structures.grid_boxes import cell_coverage

box = st.tuples(*[st.integers(0, 10)] * 2, *[st.integers(1, 8)] * 2).map(
    lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3])
)


def painted(xyxy):
    canvas = np.zeros((20, 20), bool)
    canvas[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]] = True
    return canvas


@given(box, box)
def test_iou_counts_pixels(a, b):
    assert np.isclose(
        iou(np.array([a]), np.array([b])), (painted(a) & painted(b)).sum() / (painted(a) | painted(b)).sum()
    )


@given(box)
def test_cover_counts_pixels(a):
    assert np.allclose(
        cell_coverage(torch.tensor([a]) / 4, 5, 5).view(5, 5), painted(a).reshape(5, 4, 5, 4).mean((1, 3))
    )


@given(st.lists(st.tuples(box, st.floats(0, 1, width=32)), min_size=1, max_size=12))
def test_groups_share_out_every_box_among_leaders_that_are_apart(scored):
    boxes = Boxes.of(*zip(*scored, strict=True))
    found = list(nms_groups([boxes], 0.4, 0))
    leaders = boxes[[members[0] for members in found]]
    assert sorted(np.concatenate(found)) == list(range(len(boxes)))
    assert (np.triu(iou(leaders.xyxy, leaders.xyxy), 1) <= 0.4).all()
    assert (np.diff(leaders.scores) <= 0).all()
    assert np.array_equal(boxes[nms(boxes, 0.4, 0.5)].xyxy, leaders.xyxy[leaders.scores >= 0.5])
