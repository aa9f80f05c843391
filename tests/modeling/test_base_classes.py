"""What the model knows by heart helps only concepts that are such a kind."""

import numpy as np
import torch
from PIL import Image

from popout.modeling.base_classes import KINDS, kind_evidence, with_odds
from popout.structures.boxes import iou


def known(model, concept):
    return float(model._method.top_down.query(concept, model._method._encoder).prompts.kinds.sum())


def test_the_gate_opens_for_a_cat_and_not_for_coins_or_for_one_cat(model, photos, cat):
    coins = [photos["coins"].crop(box) for box in ((306, 16, 364, 72), (19, 234, 74, 288))]
    same_cat = [photos["chelsea"].rotate(angle) for angle in (-8, 0, 4, 8)]
    assert known(model, cat) > 0.5
    assert known(model, model.concept(coins)) < 0.05 and known(model, model.concept(same_cat)) < 0.05


def test_a_counter_example_of_the_same_kind_shuts_the_gate(model, photos):
    other = photos["chelsea"].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert known(model, model.concept([photos["chelsea"]], [other])) < 0.2


def test_a_new_concept_gets_no_evidence_from_the_known_kinds():
    assert not kind_evidence(torch.zeros(2, KINDS), with_odds(torch.rand(9, KINDS))).any()


def test_a_part_gets_its_own_box_and_not_the_persons(model, photos):
    badge = np.array([[128, 330, 208, 412]])
    mirrored = photos["astronaut"].crop(badge[0].tolist()).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert iou(model.find(photos["astronaut"], model.concept([mirrored]), 0.1).boxes.xyxy[:1], badge) > 0.5
