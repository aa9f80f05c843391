from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from popout.config import ClosedSetConfig
from popout.inference.closed_set.blending import blend
from popout.io.labels.entry import Instance
from popout.io.labels.folder import read_labels
from popout.structures.boxes import Boxes
from popout.training.closed_set.images import LabelledImage, count_boxes, hold_out, read_labelled
from popout.training.closed_set.orientation import Turns, harmless_turns
from popout.training.closed_set.selection import best_share, unlabelled_objects
from popout.training.closed_set.views import _augmented, _cut, draws


def labelled(number, labels="a", complete=True, look=None):
    thumbnail = np.random.default_rng(number if look is None else look).normal(size=256)
    instances = [Instance(label, (20 * i, 0, 20 * i + 10, 10)) for i, label in enumerate(labels)]
    return LabelledImage(
        Path(f"{number}.jpg"), f"{number:04}", (99, 99), thumbnail / np.linalg.norm(thumbnail), instances, complete
    )


@given(st.integers(0, 999), st.integers(-30, 20), st.integers(-30, 20))
def test_boxes_follow_their_pixels_through_augmentation(seed, left, top):
    image, window = Image.new("RGB", (120, 90)), np.array([left, top, left + 110, top + 80])
    image.paste("red", (30, 25, 70, 40))
    shares = (np.array([[30, 25, 70, 40]]) - np.tile(window[:2], 2)) / (110, 80, 110, 80)
    picture, moved = _augmented(_cut(image, window), shares, Turns(True, True), np.random.default_rng(seed))
    red = np.asarray(picture, int) @ (1, -1, 0) > 60
    assert Image.fromarray(red).getbbox() == pytest.approx(moved[0] * (picture.size * 2))


def test_images_are_not_turned_if_that_would_change_a_class(data):
    entries = read_labels(data).entries
    assert harmless_turns(read_labelled(entries, None)) == (False, False)
    merged = [replace(entry, instances=[replace(one, label="arrow") for one in entry.instances]) for entry in entries]
    assert harmless_turns(read_labelled(merged, None)) == (True, True)


@given(st.lists(st.tuples(st.text("abc", max_size=4), st.booleans()), min_size=1, max_size=40))
def test_holding_out_leaves_training_half_of_every_class(rows):
    images = [labelled(i, *row) for i, row in enumerate(rows)]
    held_out = hold_out(images)
    assert all(image.complete for image in held_out) and len(held_out) <= 0.2 * len(images) + 0.5
    assert all(2 * count <= count_boxes(images)[name] for name, count in count_boxes(held_out).items())


def test_the_held_out_images_show_every_class_that_they_can():
    images = [labelled(i, name) for i, name in enumerate("a" * 14 + "bbccdd")]
    assert count_boxes(hold_out(images)).keys() == set("abcd")


def test_near_duplicates_are_held_out_together():
    held_out = hold_out([labelled(i, look=i % 10) for i in range(20)])
    assert [image.key for image in held_out] == ["0000", "0010", "0001", "0011"]


def test_views_go_evenly_to_the_images_that_teach():
    def shares(images):
        return Counter(image.key for image, _ in draws(images, 120, np.random.default_rng(0)))

    assert set(shares([labelled(i) for i in range(12)]).values()) == {10}
    assert shares([labelled(0), *(labelled(i, "") for i in range(1, 30))])["0000"] == 60
    assert shares([labelled(0), *(labelled(i, complete=False) for i in range(1, 30))])["0000"] == 60


def test_a_blend_keeps_the_heads_box_and_the_scores_of_new_concepts():
    trained = Boxes.of([(0, 0, 10, 10), (20, 0, 30, 10)], [0.9, 0.5], [0, 0])
    searched = Boxes.of([(1, 0, 11, 10), (40, 0, 50, 10), (60, 0, 70, 10)], [0.6, 0.5, 0.7], [0, 0, 1])
    boxes = blend(trained, searched, np.array([True, False]), ClosedSetConfig(1, 1, head_share=0.7), 0.4)
    assert boxes.xyxy[:, 0].tolist() == [0, 60, 20, 40] and boxes.scores == pytest.approx([0.81, 0.7, 0.35, 0.15])


@pytest.mark.parametrize(
    ("qualities", "share"),
    [((80, 85, 78, 50), 1), ((60, 66, 65, 59), 0.7), ((20, 40, 58, 60), 0.4), ((5, 20, 40, 60), 0)],
)
def test_the_head_works_alone_only_where_it_beats_the_exemplars(qualities, share):
    assert best_share(dict(zip((1, 0.7, 0.4, 0), qualities, strict=True)), objects=25) == share
    assert best_share(dict(zip((1, 0.7, 0.4, 0), qualities, strict=True)), objects=3) == 0.4


def test_many_sure_boxes_on_nothing_suggest_missing_labels():
    image, row = labelled(0, "aa"), [(20 * i, 0, 20 * i + 10, 10) for i in range(5)]
    assert unlabelled_objects([Boxes.of(row, [0.5, 0.4, 0.5, 0.5, 0.5])], [image]) == {image: 3}
    assert not unlabelled_objects([Boxes.of(row, [0.9, 0.8, 0.5, 0.5, 0.5])], [image])
