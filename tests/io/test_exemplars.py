import numpy as np
import pytest
from safetensors.numpy import save_file

from popout import Concept, InputError
from popout.io.exemplars import read_concept

IMAGE = np.random.default_rng(0).integers(0, 255, (375, 500, 3), np.uint8)


@pytest.mark.parametrize(
    ("box", "reason"),
    [
        ((300, 60, 40, 280), "reversed"),
        ((40, 60, 40, 280), "empty"),
        ((40, 60, 900, 280), "@40,60,900,280 reaches outside the 500 x 375 image"),
        ((0.1, 0.2, 0.6, 0.9), r"0\.\.1 units"),
        ((0, 0, 1, 1), r"0\.\.1 units"),
        ((1, 2, 3), "four numbers"),
        ((1, 2, float("nan"), 9), "finite"),
    ],
)
def test_bad_boxes_say_what_is_wrong(box, reason):
    with pytest.raises(InputError, match=reason):
        read_concept([(IMAGE, box)])


def test_a_pixel_or_two_outside_is_clipped():
    assert np.array_equal(read_concept([(IMAGE, (-2, 300, 100, 377))]).like[0].crop.rgb, IMAGE[300:, :100])


@pytest.mark.parametrize(("like", "unlike"), [(0, 0), (17, 0), (1, 17)])
def test_counts_are_limited(like, unlike):
    with pytest.raises(InputError, match="1 to 16"):
        read_concept([IMAGE] * like, [IMAGE] * unlike)


@pytest.mark.parametrize("one", [IMAGE, (IMAGE, (1, 2, 30, 40)), [IMAGE, np.array([1, 2, 30, 40])]])
def test_one_exemplar_stands_for_a_list(one):
    assert len(read_concept(one).like) == 1


def test_two_images_in_a_tuple_are_two_exemplars():
    assert len(read_concept((IMAGE, IMAGE)).like) == 2


def test_the_opaque_part_is_the_object():
    alpha = np.zeros((375, 500), np.uint8)
    with pytest.raises(InputError, match="transparent"):
        read_concept([np.dstack([IMAGE, alpha])])
    alpha[100:150, 200:280] = 255
    assert np.array_equal(read_concept([np.dstack([IMAGE, alpha])]).like[0].crop.rgb, IMAGE[100:150, 200:280])


def test_a_saved_concept_gives_the_same_answers(model, photos, park, tmp_path):
    cut_out = photos["chelsea"].rotate(20).convert("RGBA").rotate(30)
    concept = model.concept([cut_out, (park, (300, 200, 480, 320))], [photos["coffee"]], name='ch<a>t "é"')
    concept.save(tmp_path / "cat.concept")
    loaded = Concept.load(tmp_path / "cat.concept")
    assert loaded.name == concept.name
    assert model.find(park, loaded).to_dict() == model.find(park, concept).to_dict()


def test_other_files_and_later_versions_are_refused(tmp_path):
    (tmp_path / "a").write_text("nothing")
    save_file({}, tmp_path / "b", {"popout-concept": '{"version": 2}'})
    for name, reason in (("a", "not a saved concept"), ("b", "newer popout"), ("c", "not a saved concept")):
        with pytest.raises(InputError, match=reason):
            Concept.load(tmp_path / name)
