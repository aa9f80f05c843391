"""A guard on accuracy, on scikit-image's photographs as they are. No exemplar is of an object that is scored.

The coins' boxes come from a watershed. The other boxes are model-labelled.
"""

import numpy as np
import pytest
from skimage import data

from popout.evaluation.metrics import RankingAccumulator
from popout.structures.boxes import iou

EYES = np.array([[135, 86, 206, 146], [295, 110, 343, 164]])
WHEELS = np.array([[512, 292, 684, 452], [121, 237, 279, 403]])


@pytest.fixture(params=["model", "accurate"], ids=["fast", "accurate"])
def bundled(request):
    return request.getfixturevalue(request.param)


def test_twenty_coins_are_found_from_four_others(bundled, coins):
    (true, masks), drawn, ranking = coins, np.arange(24) % 7 == 0, RankingAccumulator()
    found = bundled.detect(data.coins(), [bundled.concept([(data.coins(), box) for box in true[drawn]])], 0.05)
    ranking.add_boxes(found.boxes, true, difficult=drawn)
    assert ranking.average_precision() > 0.9 and ranking.f1() > 0.85
    overlaps = iou(true[~drawn], found.boxes.xyxy)
    ours, theirs = found.masks[overlaps.argmax(1)], masks[~drawn]
    assert np.median(overlaps.max(1)) > 0.8
    assert np.median((ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))) > 0.8


@pytest.mark.parametrize(
    ("image", "pair"), [(data.chelsea, EYES), (lambda: data.stereo_motorcycle()[0], WHEELS)], ids=["eyes", "wheels"]
)
def test_one_of_a_pair_finds_the_other(bundled, image, pair):
    found = bundled.find(image(), bundled.concept([(image(), pair[0])]), 0.05).boxes.xyxy
    others = found[iou(found, pair[:1])[:, 0] < 0.3]
    assert iou(others[:1], pair[1:]).max(initial=0) > 0.5
