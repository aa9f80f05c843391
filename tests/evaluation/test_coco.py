"""COCO's metrics, against pycocotools."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from popout.evaluation.coco import box_metrics, rank
from popout.io.labels.entry import Instance
from popout.structures.boxes import Boxes

NAMES = ["a", "b"]
# On a coarse grid, equal overlaps, equal scores and overlaps of exactly a threshold are all common.
BOX = st.tuples(*[st.integers(0, 3)] * 2, *[st.integers(3, 6)] * 2).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3]))
TRUE = st.builds(Instance, st.sampled_from(NAMES), BOX, st.sampled_from([False, False, False, True]))
FOUND = st.tuples(BOX, st.sampled_from([0.125, 0.25, 0.5, 0.75, 1]), st.integers(0, 1))
IMAGES = st.lists(st.tuples(st.lists(FOUND, max_size=8), st.lists(TRUE, max_size=5)), min_size=1, max_size=4)


def coco(count, notes):
    notes = [
        {"id": i + 1, "bbox": [x0, y0, x1 - x0, y1 - y0], "area": 1, "iscrowd": 0} | fields
        for i, ((x0, y0, x1, y1), fields) in enumerate(notes)
    ]
    made = COCO()
    made.dataset = {"images": [{"id": i} for i in range(count)], "categories": [{"id": 0}, {"id": 1}]}
    made.dataset["annotations"] = notes
    made.createIndex()
    return made


def pycocotools_precisions(images):
    """The precisions (IoU, recall, class), which are NaN for a class with nothing to find."""
    true = [
        (one.xyxy, {"image_id": i, "category_id": NAMES.index(one.label), "iscrowd": one.difficult})
        for i, (_, instances) in enumerate(images)
        for one in instances
    ]
    found = [
        (box, {"image_id": i, "category_id": label, "score": score})
        for i, (boxes, _) in enumerate(images)
        for box, score, label in boxes
    ]
    scorer = COCOeval(coco(len(images), true), coco(len(images), found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    precisions = scorer.eval["precision"][..., 0, -1]
    return np.where(precisions < 0, np.nan, precisions)


def ours(images):
    predictions = [Boxes.of(*([box[i] for box in found] for i in range(3))) for found, _ in images]
    return predictions, [instances for _, instances in images], NAMES


@given(IMAGES)
def test_every_precision_equals_pycocotools(images):
    expected = pycocotools_precisions(images)
    curves = np.stack([ranking.precision_curves() for ranking in rank(*ours(images))], -1)
    np.testing.assert_allclose(curves, expected, atol=1e-12)
    if not np.isnan(expected).all():
        metrics = box_metrics(*ours(images))
        means = [100 * np.nanmean(part) for part in (expected[0], expected[5], expected)]
        assert [metrics[name] for name in ("ap50", "ap75", "ap")] == pytest.approx(means)


@given(IMAGES)
def test_a_weight_of_zero_leaves_an_image_out(images):
    weights = np.array([1] * len(images) + [0])
    for weighted, plain in zip(rank(*ours(images + images[:1])), rank(*ours(images)), strict=True):
        assert weighted.metrics(0.5, weights) == pytest.approx(plain.metrics(0.5), nan_ok=True)


def test_precision_and_recall_on_a_worked_example():
    boxes = [(10 * i, 0, 10 * i + 9, 9) for i in range(5)]
    found = [(boxes[0], 0.9, 0), (boxes[0], 0.8, 0), (boxes[1], 0.5, 0), (boxes[2], 0.4, 0), (boxes[4], 0.9, 0)]
    true = [*(Instance("a", box) for box in boxes[:4]), Instance("a", boxes[4], True), Instance("other", boxes[0])]
    metrics = box_metrics(*ours([(found, true)]))
    assert [metrics[name] for name in ("precision", "recall", "f1")] == pytest.approx([200 / 3, 50, 400 / 7])


def test_a_crowded_image_keeps_all_its_boxes():
    boxes = [(10 * i, 0, 10 * i + 9, 9) for i in range(300)]
    assert box_metrics(*ours([([(box, 0.9, 0) for box in boxes], [Instance("a", box) for box in boxes])]))["ap"] == 100
