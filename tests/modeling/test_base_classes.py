"""The base classes' classifiers help only concepts that are such a class."""

import numpy as np
import torch
from PIL import Image

from popout.modeling.base_classes import base_class_inputs, with_logits
from popout.structures.boxes import iou


def base_class_probability(model, concept):
    return float(model._method.top_down.prepare(concept).prompts.routing.sum())


def test_the_router_opens_for_a_cat_and_not_for_coins_or_for_one_cat(model, photos, cat):
    coins = [photos["coins"].crop(box) for box in ((306, 16, 364, 72), (19, 234, 74, 288))]
    same_cat = [photos["chelsea"].rotate(angle) for angle in (-8, 0, 4, 8)]
    assert base_class_probability(model, cat) > 0.5
    assert (
        base_class_probability(model, model.concept(coins)) < 0.05
        and base_class_probability(model, model.concept(same_cat)) < 0.05
    )


def test_a_counter_example_of_the_same_class_shuts_the_router(model, photos):
    other = photos["chelsea"].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert base_class_probability(model, model.concept([photos["chelsea"]], [other])) < 0.2


def test_a_new_concept_gets_no_input_from_the_base_classes():
    assert not base_class_inputs(torch.zeros(2, 100), with_logits(torch.rand(9, 100))).any()


def test_a_part_gets_its_own_box_and_not_the_persons(model, photos):
    badge = np.array([[128, 330, 208, 412]])
    mirrored = photos["astronaut"].crop(badge[0].tolist()).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert iou(model.find(photos["astronaut"], model.concept([mirrored]), 0.1).boxes.xyxy[:1], badge) > 0.5
