"""Streams of images: their order, their errors, and how many are held at a time."""

import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import popout
from popout.errors import InputError, TooLargeError
from popout.inference.batches import BATCH_PIXELS, FIRST_AHEAD, in_batches
from popout.inference.top_down import view_plan
from popout.structures.scene import Scene


def read(numbered):
    number, pixels = numbered
    if not pixels:
        raise InputError(number)
    return Scene(SimpleNamespace(size=(pixels, 1), name=number, preview=SimpleNamespace(width=pixels, height=1)))


def names(scenes):
    return lambda: [scene.raster.name for scene in scenes]


@given(st.lists(st.sampled_from([0, 1, BATCH_PIXELS // 3]), max_size=30), st.integers(1, 8), st.booleans())
def test_each_image_gets_its_own_outcome_in_order(sizes, size, overlap):
    batches = []
    outcomes = list(in_batches(enumerate(sizes), read, lambda s: batches.append(s) or names(s), size, overlap))
    assert [one.args[0] if isinstance(one, InputError) else one for one in outcomes] == list(range(len(sizes)))
    assert [isinstance(one, InputError) for one in outcomes] == [not pixels for pixels in sizes]
    assert all(0 < len(batch) <= size and sum(s.width for s in batch[:-1]) < BATCH_PIXELS for batch in batches)


@pytest.mark.parametrize(
    ("overlap", "pixels", "most_held"), [(False, 1, 8), (True, 1, 3 * 8), (True, BATCH_PIXELS, FIRST_AHEAD + 1)]
)
def test_a_long_stream_is_read_lazily_and_by_the_callers_thread(overlap, pixels, most_held):
    readers = []
    images = (readers.append(threading.current_thread()) or (number, pixels) for number in range(100))
    held = [len(readers) - done for done in in_batches(images, read, names, 8, overlap)]
    assert max(held) <= most_held and set(readers) == {threading.current_thread()}


def test_the_next_batch_is_started_before_one_is_finished():
    events = []

    def start(scenes):
        events.append(f"start {scenes[0].raster.name}")
        return lambda: events.append(f"finish {scenes[0].raster.name}") or [None]

    list(in_batches(enumerate([1, 1, 1]), read, start, 1, overlap=True))
    assert events == ["start 0", "start 1", "finish 0", "start 2", "finish 1", "finish 2"]


def test_the_batched_verbs_give_what_the_single_ones_do(model, park, cat, monkeypatch):
    scene = model.encode(park)
    for verb, arguments in (("find", [cat, 0.1]), ("detect", [[cat], 0.1]), ("discover", [3, 0])):
        error, found = getattr(model, f"{verb}_many")([b"junk", scene], *arguments)
        assert isinstance(error, InputError) and found.to_dict() == getattr(model, verb)(scene, *arguments).to_dict()
    monkeypatch.setattr(view_plan, "MAX_TILES", 0)
    strip, found = model.find_many([park.resize((2000, 200)), scene], cat)
    assert isinstance(strip, TooLargeError) and len(found.boxes)


def test_wrong_arguments_are_refused_before_any_image_is_read(model, cat):
    for call in (
        lambda: model.find_many("photos", cat),
        lambda: model.detect_many([], []),
        lambda: model.discover_many([], 0),
    ):
        with pytest.raises(popout.InputError):
            call()
