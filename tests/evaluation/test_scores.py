"""Intervals, suggested thresholds and mistakes, on made-up predictions."""

import numpy as np
import pytest
from scipy.stats import binomtest

from popout.evaluation.coco import box_metrics, rank
from popout.evaluation.mistakes import find_mistakes, worst
from popout.evaluation.scores import score_classes
from popout.evaluation.summary import too_few
from popout.io.labels.entry import Instance
from popout.structures.boxes import Boxes

SPOTS = [(20 * i, 0, 20 * i + 10, 10) for i in range(12)]


def scored(predictions, truths, names=("a",)):
    each, mean = score_classes(rank(predictions, truths, names), 0.5)
    return dict(zip(names, each, strict=True)), mean


def test_a_few_perfect_images_are_not_certainty():
    classes, mean = scored([Boxes.of(SPOTS[:1], [0.9])] * 3, [[Instance("a", SPOTS[0])]] * 3)
    wilson = 100 * np.array(binomtest(3, 3).proportion_ci(method="wilson"))
    assert mean.ap50 == 100 and mean.intervals["ap50"] == pytest.approx(wilson, abs=0.01)
    assert "on 3 images, its true AP50 may lie anywhere from 44 to 100" in too_few(classes, mean)[0]


def test_objects_that_fail_together_count_as_one_image():
    predictions = [Boxes.of(SPOTS, [0.9] * 12), Boxes.of([], [])] * 20
    _, mean = scored(predictions, [[Instance("a", spot) for spot in SPOTS]] * 40)
    by_images = 100 * np.array(binomtest(20, 40).proportion_ci(method="wilson"))
    assert mean.recall == 50 and mean.intervals["recall"] == pytest.approx(by_images, abs=4)


def test_enough_images_leave_only_rare_classes_to_warn_of():
    predictions = [Boxes.of(SPOTS[:1], [0.9])] * 30 + [Boxes.of(SPOTS[:1], [0.9], [1])] * 2
    truths = [[Instance("a", SPOTS[0])]] * 30 + [[Instance("b", SPOTS[0])]] * 2
    assert too_few(*scored(predictions[:30], truths[:30])) == []
    assert too_few(*scored(predictions, truths, ("a", "b", "c")))[0].endswith(": b (2), c (0).")


def test_the_suggested_threshold_has_the_best_f1():
    random = np.random.default_rng(0)
    truths = [[Instance("ab"[i % 2], spot) for i, spot in enumerate(SPOTS[:6])]] * 10
    predictions = [Boxes.of(SPOTS, random.normal([0.3] * 6 + [0.15] * 6, 0.06), [0, 1] * 6) for _ in truths]
    _, mean = scored(predictions, truths, ("a", "b"))
    f1s = {step / 100: box_metrics(predictions, truths, ("a", "b"), step / 100)["f1"] for step in range(5, 96)}
    assert mean.suggested_f1 == pytest.approx(f1s[mean.suggested_threshold]) == max(f1s.values())
    assert 0.15 < mean.suggested_threshold < 0.3 and mean.f1 == 0


def test_each_mistake_is_counted_once_and_explained():
    truth = [*(Instance("a", spot) for spot in SPOTS[:5]), Instance("b", SPOTS[5], difficult=True)]
    found = [
        (SPOTS[0], 0.9, 0),
        (SPOTS[0], 0.6, 0),
        (SPOTS[1], 0.8, 1),
        (SPOTS[2], 0.3, 0),
        ((60, 0, 64, 10), 0.7, 0),
        (SPOTS[5], 0.9, 1),
        (SPOTS[9], 0.95, 1),
    ]
    mistakes = find_mistakes([Boxes.of(*zip(*found, strict=True))], [truth], ["a", "b"], 0.5)
    assert mistakes.confusion.tolist() == [[1, 1, 3], [0, 0, 0], [2, 1, 0]]
    assert [one.caption for one in worst(mistakes.misses, 9)] == [
        "taken for b, at 0.80",
        "a box nearby has an IoU of only 0.40",
        "no box fits it",
        "its box scores only 0.30",
    ]
    assert [one.caption for one in worst(mistakes.false_boxes, 9)] == [
        "0.95, where nothing is labelled",
        "0.80, labelled a",
        "0.70, with an IoU of only 0.40",
        "0.60, a second box",
    ]
    assert [one.label for one in worst(mistakes.false_boxes, 2)] == ["b", "a"]
