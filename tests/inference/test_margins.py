import numpy as np
import pytest
from skimage import data

from popout.config import SearchConfig
from popout.inference.top_down.margins import agreed_margins
from popout.structures.boxes import iou


def test_boxes_take_the_margin_that_the_exemplars_have(model, coins):
    tight = coins[0].astype(float)
    drawn = tight + 0.2 * (tight[:, 3:] - tight[:, 1:2]) * (0, -1, 0, 1)
    found = model.find(data.coins(), model.concept([(data.coins(), box) for box in drawn[7:11]]), 0.3).boxes.xyxy
    assert np.median(iou(drawn, found).max(1)) > 0.85  # Tight boxes would have 0.71.


@pytest.mark.parametrize(
    ("margins", "low", "high"),
    [
        ([0.3, 0.32, 0.28, 0.3], 0.28, 0.3),
        ([0.2, -0.15, 0.05, 0.0], 0, 0),
        ([0.06], 0, 0),
        ([0.3], 0.25, 0.3),
        ([], 0, 0),
    ],
)
def test_only_a_margin_that_chance_cannot_explain_counts(margins, low, high):
    width, height = agreed_margins([np.array([margin, 0]) for margin in margins], SearchConfig())
    assert low <= width <= high and height == 0
