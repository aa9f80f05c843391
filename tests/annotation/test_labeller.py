"""How predictions become labels: competing classes, size priors, tags and corrections."""

import numpy as np
import pytest
from PIL import Image

from popout.annotation.by_examples import ByExamples, SizePrior
from popout.annotation.by_tags import ByTags
from popout.annotation.corrections import Correction
from popout.annotation.feedback import ScoreAdjustment, with_exemplars
from popout.annotation.image_files import ImageFile
from popout.annotation.predictions import Predictions
from popout.io.exemplars import read_concept


def found(labels, xyxy, scores, directions=None):
    directions = np.eye(4, dtype=np.float32)[directions or [0] * len(labels)]
    return Predictions(
        (900, 900), 0, np.array(labels, object), np.array(xyxy, np.float32), np.array(scores), directions, None
    )


def test_classes_compete_for_a_box_but_not_for_its_neighbour():
    claims = found(["cow", "horse", "rider"], [(0, 0, 99, 99), (1, 1, 99, 99), (20, 0, 70, 90)], [0.9, 0.9, 0.6])
    assert (ByExamples({}, []).choose(claims).scores >= 0.5).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("sides", "drawn", "expected"),
    [([40] * 12, 48, 47.7), ([40] * 12, 200, 40), ([20, 40, 90] * 4, 48, 40), ([40] * 5, 48, 40)],
)
def test_boxes_take_the_users_looseness_only_where_the_folder_has_one_size(sides, drawn, expected):
    sample = [found(["cell"], [(100, 100, 100 + side, 100 + side)], [0.9]) for side in sides]
    strategy = ByExamples({"cell": read_concept([Image.new("RGB", (drawn, drawn))] * 4)}, sample)
    guessed = strategy.candidates("", found(["cell"] * 2, [(100, 100, 140, 140), (0, 0, 300, 300)], [0.7, 0.7]))
    assert guessed.xyxy[0, 2] - guessed.xyxy[0, 0] == pytest.approx(expected, abs=0.3)
    assert guessed.scores[0] == pytest.approx(0.7) and (guessed.scores[1] < 0.5) == (sides == [40] * 12)


def test_a_correction_moves_the_boxes_that_look_like_its_own():
    places = [(0, 0, 50, 50), (100, 0, 150, 50), (200, 0, 250, 50), (300, 0, 350, 50)]
    seen = found(["cat", "cat", "cat", "dog"], places, [0.6, 0.4, 0.5, 0.6], [0, 1, 2, 0])
    corrections = [Correction("", "", "cat", places[0], False), Correction("", "", "cat", places[1], True)]
    moved = ScoreAdjustment([(seen, corrections)], np.zeros(4))(seen).scores
    assert moved[0] < 0.4 and moved[1] > 0.6 and moved[2:] == pytest.approx([0.5, 0.6], abs=0.01)


def test_named_and_drawn_boxes_become_exemplars(world):
    images, four = {"k": ImageFile(world.images / "0000.jpg", "", "k")}, read_concept([Image.new("RGB", (9, 9))] * 4)
    verdicts = [
        ("cat", True, False),
        ("cup", True, True),
        ("new", True, True),
        ("new", False, False),
        ("object", True, True),
    ]
    corrections = [Correction("", "k", label, (5, 5, 50, 50), yes, new) for label, yes, new in verdicts]
    grown = with_exemplars({"cat": four, "cup": four}, corrections, images, pytest.fail)
    assert {name: len(concept.like) for name, concept in grown.items()} == {"cat": 4, "cup": 5, "new": 1}


def test_rounds_move_each_tag_from_the_first_box_to_its_own_object():
    places, tags, images = [(0, 0, 50, 50), (100, 0, 150, 50), (200, 0, 250, 50)], {}, {}
    for key, directions in enumerate([[0, 3, 3], [1, 3, 3], [2, 3, 3]] * 3 + [[0, 1, 3], [1, 3, 2], [3, 0, 3]]):
        images[key] = found(["object"] * 3, places, [0.9, 0.6, 0.4], directions)
        tags[key] = [f"class {direction}" for direction in sorted(set(directions) - {3})]

    def right(rounds):
        strategy = ByTags(tags, images.items, np.zeros(4), rounds, "fast")
        chosen = [strategy.choose(strategy.candidates(key, images[key])) for key in images]
        return sum(
            label == f"class {direction.argmax()}"
            for c in chosen
            for label, direction in zip(c.labels, c.descriptions, strict=True)
        )

    assert (right(0), right(3)) == (11, 14)


def test_a_size_prior_fades_gradually_and_sooner_for_what_fills_the_image():
    concept, draws = read_concept([np.zeros((40, 40, 3), np.uint8)]), np.random.default_rng(0).normal(size=999)

    def weights(image_side):
        priors = [
            SizePrior.of(np.log(32) + spread * draws, image_side, concept) for spread in np.arange(0.1, 0.6, 0.01)
        ]
        return np.array([prior.weight if prior else 0 for prior in priors])

    small, large = weights(500), weights(50)
    assert small[22] == 1 and large[22] == 0 == small[-1] and np.abs(np.diff([small, large])).max() < 0.15


def test_looseness_fades_gradually_as_the_exemplars_scale_departs():
    concept = read_concept([np.zeros((40, 40, 3), np.uint8)] * 4)
    loose = [SizePrior.of(np.full(20, np.log(40) - gap), 500, concept).looseness for gap in np.arange(-0.7, 0.7, 0.01)]
    assert loose[0] == loose[-1] == 0 and max(loose) == 0.26 and np.abs(np.diff(loose)).max() < 0.03
