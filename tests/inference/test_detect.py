"""Concepts that compete, and the masks of what they find, on scenes composed here."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import popout
from popout.io.limits import MAX_CLASSES
from popout.structures.boxes import iou

COINS = [(306, 16, 364, 72), (246, 96, 295, 144), (316, 157, 378, 217), (19, 234, 74, 288)]
METALS = {"gold": (255, 200, 60), "silver": (215, 225, 240), "copper": (230, 100, 70)}
TRUE = np.array([[x, y, x + 64, y + 64] for y in (40, 180) for x in (30, 170, 310)])
LABELS = [0, 1, 1, 1, 0, 0]


def tray(photos, coins, metals):
    """Six coins at TRUE, which differ from class to class only in colour."""
    image, outline = Image.new("RGB", (400, 300), (30, 60, 45)), Image.new("L", (64, 64))
    ImageDraw.Draw(outline).ellipse((0, 0, 63, 63), 255)
    for i, (box, metal) in enumerate(zip(TRUE.tolist(), metals, strict=True)):
        coin = photos["coins"].convert("L").crop(coins[i % len(coins)]).resize((64, 64)).rotate(50 * i)
        image.paste(ImageOps.colorize(coin, "black", list(METALS.values())[metal]), box[:2], outline)
    return image


@pytest.fixture(scope="module")
def concepts(model, photos):
    drawn_on = tray(photos, COINS[:2], [0, 1, 2] * 2)
    return [model.concept([(drawn_on, box) for box in TRUE[i::3]], name=name) for i, name in enumerate(METALS)]


@pytest.fixture(scope="module")
def scene(model, photos):
    return model.encode(tray(photos, COINS[2:], LABELS))


def test_look_alikes_get_one_box_and_the_right_class_each(model, scene, concepts):
    found = model.detect(scene, concepts[:2], 0.25)
    overlaps = iou(TRUE, found.boxes.xyxy)
    assert ((overlaps > 0.5).sum(1) == 1).all() and found.boxes.labels[overlaps.argmax(1)].tolist() == LABELS
    assert found.names == ["gold", "silver"] and found.counts == {"gold": 3, "silver": 3}


def test_a_concept_given_twice_does_not_double_the_boxes(model, scene, concepts):
    found = model.detect(scene, [concepts[0], model.concept([concepts[0].like[0].crop.rgb])], 0.05)
    assert found.names == ["gold", "1"] and (iou(TRUE, found.boxes.xyxy) > 0.7).sum(1).max() == 1


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_concepts_changes_nothing(model, scene, concepts, cat, seed):
    given = [*concepts, cat]
    shuffled = [given[i] for i in np.random.default_rng(seed).permutation(len(given))]
    first, second = model.detect(scene, given, 0.2), model.detect(scene, shuffled, 0.2)
    assert len(first.boxes) and first.counts == second.counts and first.score == pytest.approx(second.score, abs=0.01)
    same = second.boxes[iou(first.boxes.xyxy, second.boxes.xyxy).argmax(1)]  # Equal scores may come in either order.
    assert [first.names[i] for i in first.boxes.labels] == [second.names[i] for i in same.labels]
    assert np.allclose(first.boxes.xyxy, same.xyxy, atol=0.5)
    assert np.allclose(first.boxes.scores, same.scores, atol=0.02)


@pytest.mark.parametrize("name", ["model", "accurate"])
@pytest.mark.parametrize("verb", ["find", "detect", "discover"])
def test_masks_lie_in_their_boxes(request, scene, concepts, name, verb):
    arguments = {"find": [concepts[0], 0.1], "detect": [concepts, 0.1], "discover": [3, 0]}[verb]
    found = getattr(request.getfixturevalue(name), verb)(scene, *arguments)
    assert found.masks.shape == (len(found.boxes), 300, 400) and found.masks.dtype == bool and found.masks[0].any()
    for mask, (x0, y0, x1, y1) in zip(found.masks, found.boxes.xyxy, strict=True):
        ys, xs = np.nonzero(mask)
        assert ((x0 - 1 <= xs) & (xs <= x1) & (y0 - 1 <= ys) & (ys <= y1)).all()


@pytest.mark.parametrize("count", [0, MAX_CLASSES + 1])
def test_too_few_or_too_many_concepts_are_refused(model, scene, cat, count):
    with pytest.raises(popout.InputError, match=f"1 to {MAX_CLASSES} concepts, not {count}"):
        model.detect(scene, [cat] * count)
