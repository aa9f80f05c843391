import numpy as np
import pytest

from popout.evaluation.metrics import PixelAccumulator, RankingAccumulator
from popout.structures.boxes import Boxes


def test_average_precision_and_f1_on_a_worked_example():
    accumulator = RankingAccumulator([0.9, 0.8, 0.7, 0.6, 0.1], [True, False, False, True, True], possible=4)
    assert accumulator.average_precision() == pytest.approx((1 + 3 / 5 + 3 / 5) / 4)
    assert accumulator.f1() == pytest.approx(0.5)


def test_ties_earn_nothing():
    assert RankingAccumulator([0.5] * 4, [True, False, False, False], 1).average_precision() == 0.25


def test_an_object_counts_once_and_a_difficult_one_never():
    accumulator, true = RankingAccumulator(), np.array([(0, 0, 10, 10), (20, 0, 30, 10)])
    accumulator.add_boxes(
        Boxes.of([true[0], true[0], true[1], (50, 0, 60, 9)], [4, 3, 2, 1]), true, np.array([False, True])
    )
    assert (accumulator.scores, accumulator.right, accumulator.possible) == ([4, 3, 1], [True, False, False], 1)


def test_pixel_metrics_against_sorting():
    random = np.random.default_rng(0)
    mask = random.random((100, 100)) < 0.2
    saliency = 0.7 * random.random((100, 100)) + 0.3 * mask
    ranked, accumulator = mask.ravel()[np.argsort(-saliency.ravel())], PixelAccumulator.of(saliency, mask)
    assert accumulator.equal_error_precision() == pytest.approx(ranked[: mask.sum()].mean(), abs=2e-3)
    assert accumulator.average_precision() == pytest.approx(
        (ranked.cumsum() / np.arange(1, 10_001))[ranked].mean(), abs=2e-3
    )
    assert accumulator.iou() == pytest.approx(((saliency >= 0.5) & mask).sum() / ((saliency >= 0.5) | mask).sum())
