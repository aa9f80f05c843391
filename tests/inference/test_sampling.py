import numpy as np
import pytest

from popout.inference.bottom_up.windows import box_scores
from popout.inference.sampling import sample_boxes
from popout.structures.boxes import Boxes


@pytest.mark.parametrize("size_bias", [0.5, 0.75])
def test_box_scores_equal_equation_12(size_bias):
    saliency, boxes = (
        np.random.default_rng(0).random((30, 40)),
        np.array([(0, 0, 9, 7), (5, 8, 38, 20), (20, 20, 21, 21)]),
    )
    for (x0, y0, x1, y1), score in zip(boxes, box_scores(saliency, boxes, size_bias, 3), strict=True):
        inside, around = np.zeros((2, 30, 40), bool)
        inside[y0:y1, x0:x1] = around[max(y0 - 3, 0) : y1 + 3, max(x0 - 3, 0) : x1 + 3] = True
        terms = [saliency[part].sum() / part.sum() ** size_bias for part in (inside, around & ~inside)]
        assert score == pytest.approx(terms[0] - terms[1])


def test_coherent_sampling_takes_the_box_that_explains_its_group():
    candidates = Boxes.of([(0, 0, 20, 20), (2, 0, 22, 20), (4, 0, 24, 20), (50, 50, 60, 60)], [0.9, 0.8, 0.8, 0.3])
    assert sample_boxes([candidates], 9, 0, 0.6, None).xyxy[:, 0].tolist() == [0, 50]
    coherent = sample_boxes([candidates], 9, 0, 0.6, lambda xyxy: xyxy)
    assert coherent.xyxy[:, 0].tolist() == [2, 50] and np.allclose(coherent.scores, [0.9, 0.3])
