"""How predictions become labels: competing classes, size priors, tags and corrections."""

import numpy as np
import pytest
from PIL import Image

from popout.annotation.by_tags import ByTags
from popout.annotation.corrections import Correction
from popout.annotation.edits import Edits
from popout.annotation.feedback import covered, with_exemplars
from popout.annotation.image_files import ImageFile
from popout.annotation.labeller import ByModel, Labeller
from popout.annotation.predictions import Predictions
from popout.annotation.rescoring import Rescorer, Reviewed
from popout.io.exemplars import read_concept


def found(labels, xyxy, scores, directions=None):
    directions = np.eye(4, dtype=np.float32)[directions or [0] * len(labels)]
    return Predictions(
        (900, 900), 0, np.array(labels, object), np.array(xyxy, np.float32), np.array(scores), directions
    )


def labelled(seen, *corrections):
    (edits := Edits()).absorb(Correction("", "k", *row) for row in corrections)
    naming = edits.naming(seen.labels, 0)
    labeller = Labeller(lambda _: seen, ["k"], ["k"], lambda *_: ByModel(None), edits, naming)
    return [(label.name, label.xyxy) for label in labeller.labels("k", labeller.suggestions("k"))]


def test_the_models_boxes_are_exported_as_they_are():
    places = [(20 * i, 0, 20 * i + 15, 15) for i in range(30)] + [(0, 100, 300, 400)]
    assert labelled(found(["cell"] * 31, places, [0.9] * 31)) == [("cell", place) for place in places]


@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize("name", ["cat", "dog"])
@pytest.mark.parametrize(
    ("box", "stays"),
    [
        ((130, 100, 230, 200), False),  # An IoU of 0.54.
        ((115, 115, 182, 182), False),  # Inside, with an IoU of 0.45.
        ((75, 75, 225, 225), False),  # Around, with an IoU of 0.44.
        ((150, 100, 250, 200), True),  # A neighbour.
        ((120, 120, 160, 160), True),  # A small thing on the object.
        ((0, 0, 400, 400), True),  # What the object lies on.
    ],
)
def test_the_users_box_suppresses_every_other_box_on_its_object(box, stays, name, drawn):
    mine = ("dog", (100, 100, 200, 200))
    assert labelled(found([name], [box], [0.99]), (*mine, True, drawn)) == [mine, *[(name, box)] * stays]


def test_a_rejection_holds_for_its_class_alone_and_the_right_class_can_be_named():
    box = (100, 100, 200, 200)
    cat, dog, rejected = found(["cat"], [box], [0.9]), found(["dog"], [box], [0.9]), ("cat", box, False)
    assert labelled(cat, rejected) == [] and labelled(dog, rejected) == [("dog", box)]
    assert all(labelled(seen, rejected, ("dog", box, True, True)) == [("dog", box)] for seen in (cat, dog))


def test_a_correction_moves_the_boxes_that_look_like_its_own():
    places = [(0, 0, 50, 50), (100, 0, 150, 50), (200, 0, 250, 50), (300, 0, 350, 50)]
    seen = found(["cat", "cat", "cat", "dog"], places, [0.6, 0.4, 0.5, 0.6], [0, 1, 2, 0])
    corrections = [Correction("", "", "cat", places[0], False), Correction("", "", "cat", places[1], True)]
    moved = Rescorer([Reviewed(seen, corrections, False)], [], np.zeros(4))(seen).scores
    assert moved[0] < 0.4 and moved[1] > 0.6 and moved[2:] == pytest.approx([0.5, 0.6], abs=0.01)


def test_an_edited_suggestion_settles_itself_and_not_the_neighbour_that_it_overlaps():
    seen = found(["cat", "cat"], [(0, 0, 100, 100), (10, 10, 105, 105)], [0.9, 0.8]).identified()
    edits = [Correction("", "k", "cat", (0, 0, 100, 100), True, id=one) for one in (seen.ids[0], "drawn")]
    assert covered(seen, edits).T.tolist() == [[True, False], [True, True]]


def test_a_box_is_not_suggested_again_where_the_user_moved_it_from():
    later = found(["cat"], [(2, 2, 52, 52)], [0.9]).identified()
    assert covered(later, [Correction("", "k", "cat", (200, 0, 250, 50), True, id="a", origin=(0, 0, 50, 50))]).all()


def grid(count):
    return [(60 * (i % 14), 60 * (i // 14), 60 * (i % 14) + 50, 60 * (i // 14) + 50) for i in range(count)]


@pytest.mark.parametrize("true_scores", [(0.6, 0.95), (0.75, 0.8)])
def test_47_rejections_of_look_alikes_leave_a_classs_true_boxes(true_scores):
    scores = [*np.linspace(0.35, 0.55, 47), *np.linspace(*true_scores, 60)]
    seen = found(["cat"] * 107, grid(107), scores)  # They all look the same.
    rejections = [Correction("", "k", "cat", place, False) for place in grid(47)]
    moved = Rescorer([Reviewed(seen, rejections, False)], [seen], np.zeros(4))(seen).scores
    assert (moved[47:] >= 0.5).mean() > 0.9 and (moved[:47] < scores[:47]).all()


def test_finished_images_teach_background_names_and_margins():
    places, directions = grid(12), [0, 1, 2] * 4  # A cat, a dog that the model calls a cat, and a stone.
    seen = found(["cat"] * 12, places, [0.6] * 12, directions)
    boxes = [
        Correction("", "k", ["cat", "dog"][kind], (x0, y0, x1 + 10, y1), True)
        for (x0, y0, x1, y1), kind in zip(places, directions, strict=True)
        if kind < 2
    ]
    taught = Rescorer([Reviewed(seen, boxes, True)] * 2, [], np.zeros(4))(seen[:3])
    assert taught.labels[:2].tolist() == ["cat", "dog"] and taught.scores[:2].min() > 0.7 and taught.scores[2] < 0.3
    assert taught.xyxy[0].tolist() == pytest.approx([0, 0, 60, 50])


def test_named_and_drawn_boxes_become_exemplars(world):
    images, four = {"k": ImageFile(world.images / "0000.jpg", "", "k")}, read_concept([Image.new("RGB", (9, 9))] * 4)
    verdicts = [
        ("cat", True, False),
        ("cup", True, True),
        ("new", True, True),
        ("new", False, False),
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
