import numpy as np
import pytest
from PIL import Image

from popout import Boxes, ModelError, Result
from popout.structures.drawing import class_colour
from popout.structures.masks import Masks
from popout.structures.raster import Raster

SIZE = (300, 200)
BOXES = Boxes.of([[10, 40, 60, 90], [100, 40, 150, 90], [200, 100, 210, 110]], [0.9, 0.8, 0.7], [2, 0, 2])
NAMES = ["cola", "fanta", "sprite"]


def filled(xyxy):
    return Masks.of(np.ones((len(xyxy), 1, 1)), xyxy, xyxy, SIZE)


def result(boxes=BOXES, names=NAMES, segment=filled):
    raster = Raster(Image.new("RGB", SIZE), None, "black")
    return Result(0.9, (5, 5), boxes, raster, lambda w, h: np.zeros((h, w), np.float32), names, segment)


def test_labels_follow_their_boxes():
    assert Boxes(BOXES.xyxy, BOXES.scores).labels.tolist() == [0, 0, 0]
    assert Boxes.join([BOXES[1], BOXES[:0], BOXES[[2, 0]]]).labels.tolist() == [0, 2, 2]


def test_classes_are_counted_and_named():
    assert list(result().counts.items()) == [("cola", 1), ("fanta", 0), ("sprite", 2)]
    assert [box["label"] for box in result().to_dict()["boxes"]] == ["sprite", "cola", "sprite"]
    assert set(result(names=[]).to_dict()["boxes"][0]) == {"xyxy", "score"}


def test_masks_are_computed_once_and_only_when_read():
    calls = []
    found = result(segment=lambda xyxy: calls.append(xyxy) or filled(xyxy))
    assert found.to_dict() and found.counts and found.to_supervision(masks=False).mask is None and not calls
    assert found.masks.sum((1, 2)).tolist() == [2500, 2500, 100] and found.draw() and len(calls) == 1


def test_a_model_without_masks_says_so_and_still_draws():
    with pytest.raises(ModelError, match="no instance masks"):
        _ = result(segment=None).masks
    assert result(segment=None).draw().size == SIZE


def test_supervision_gets_everything():
    detections = result().to_supervision()
    assert detections.class_id.tolist() == [2, 0, 2] and detections.area.tolist() == [2500, 2500, 100]
    assert detections["class_name"].tolist() == ["sprite", "cola", "sprite"]
    assert len(result(BOXES[:0]).to_supervision()) == 0 and result(BOXES[:0]).masks.shape == (0, 200, 300)


def test_a_crowd_is_drawn_in_its_colours_and_not_under_text():
    corners = np.array([(x, y) for x in range(60, 240, 14) for y in range(50, 150, 14)])
    boxes = Boxes.of(np.c_[corners, corners + 12], np.full(len(corners), 0.9), np.arange(len(corners)) % 3)
    drawn = np.asarray(result(boxes).draw())
    for (x, y), label in zip(corners, boxes.labels, strict=True):
        assert not drawn[y + 2 : y + 10, x + 2 : x + 10].any() and tuple(drawn[y + 6, x]) == class_colour(label)
    assert drawn[:48].any()  # The tags lie around the crowd.
