import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from popout.config import DiscoveryConfig
from popout.inference.bottom_up.regions import group_boxes, normalised_cut, salient_objects
from popout.structures.boxes import iou

CONFIG = DiscoveryConfig()
PAIR = [[2, 1, 6, 7], [6, 1, 9, 7]]


def touching_pair(bond):
    owners = np.zeros((10, 12), int)
    owners[1:7, 2:6], owners[1:7, 6:9] = 1, 2
    a, b = np.meshgrid(owners, owners)
    return (owners > 0).astype(np.float32), np.select([a == b, a * b > 0], [1, bond], 0.01).astype(np.float32)


def test_touching_objects_are_parted_unless_they_hold_together():
    loose = salient_objects(*touching_pair(0.03), CONFIG)
    assert loose.xyxy[np.argsort(-loose.scores)].tolist() == PAIR and loose.scores.min() > 0.5
    assert salient_objects(*touching_pair(0.8), CONFIG).xyxy.tolist() == [[2, 1, 9, 7]]


def test_a_dim_map_scores_low_and_an_empty_one_has_no_box():
    saliency, affinities = touching_pair(0.8)
    assert 0 < salient_objects(0.2 * saliency, affinities, CONFIG).scores.max() < 0.25
    assert not len(salient_objects(0 * saliency, affinities, CONFIG))


def test_the_groups_hold_each_object_and_the_pair():
    boxes = group_boxes(*touching_pair(0.2), 0.4)
    assert sorted(boxes.xyxy[np.argsort(-boxes.scores)[:3]].tolist()) == sorted([*PAIR, [2, 1, 9, 7]])
    assert boxes.scores.max() <= 0.4


@given(st.integers(4, 20), st.integers(0, 1000))
def test_the_cost_of_a_cut_is_as_defined(count, seed):
    edges = np.random.default_rng(seed).random((count, count))
    cost, order, size = normalised_cut(edges := edges + edges.T)
    first, second = np.split(order, [size])
    crossing = edges[np.ix_(first, second)].sum()
    assert min(size, count - size) >= 2
    assert cost == pytest.approx(crossing / edges[first].sum() + crossing / edges[second].sum())


def test_discover_parts_two_things_that_touch(model, photos):
    image, true = photos["grass"].resize((512, 384)), np.array([[90, 90, 250, 280], [250, 130, 450, 270]])
    image.paste(photos["coffee"].crop((168, 16, 412, 300)).resize((160, 190)), (90, 90))
    image.paste(photos["chelsea"].resize((200, 140)), (250, 130))
    assert (iou(model.discover(image, top=2, threshold=0).boxes.xyxy, true) > 0.5).any(0).all()


@pytest.mark.parametrize("name", ["brick", "grass", "gravel"])
def test_a_bare_wall_shows_no_box(model, photos, name):
    found = model.discover(photos[name].resize((500, 375), Image.Resampling.BOX))
    assert found.score < 0.5 and not len(found.boxes)
