"""How edits merge, are stored, and name the classes."""

import errno
import json
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popout.annotation import journal
from popout.annotation.corrections import ClassName, Correction, Finished, as_json, parse_edit
from popout.annotation.edits import Edits
from popout.annotation.naming import Naming
from popout.annotation.stability import number_classes
from popout.annotation.state import JobState
from popout.errors import InputError
from popout.io.examples import Examples

PLACE = (10.0, 10.0, 90.0, 90.0)


def box(identity, at, label="cat", yes=True, **fields):
    return Correction("a.jpg", "k", label, PLACE, yes, id=identity, at=at, **fields)


def merged(*edits):
    (state := Edits()).absorb(edits)
    return state


@st.composite
def histories(draw):
    makers = [
        lambda at: box(draw(st.sampled_from("abc")), at, yes=draw(st.booleans()), withdrawn=draw(st.booleans())),
        lambda at: Finished("a.jpg", "k", draw(st.booleans()), at),
        lambda at: ClassName("cat", draw(st.sampled_from(["dog", None])), at),
    ]
    return [draw(st.sampled_from(makers))(at) for at in range(2, draw(st.integers(2, 12)))]


@given(histories(), st.randoms())
def test_neither_the_order_of_edits_nor_their_repetition_matters(history, random):
    mixed = random.sample(history * 2, 2 * len(history))
    stored = [parse_edit(json.loads(json.dumps(as_json(edit)))) for edit in mixed]
    assert set(merged(*stored)) == set(merged(*history)) and set(merged(*stored).on("k")) == set(
        merged(*history).on("k")
    )


def test_an_older_file_reverses_nothing_and_says_so():
    edits = merged(box("a", 20, yes=False), box("b", 30), Finished("a.jpg", "k", True, 30))
    assert edits.absorb([box("a", 10), box("b", 10), box("c", 10), Finished("a.jpg", "k", False, 10)]) == 4
    assert [(one.id, one.yes) for one in edits.on("k")] == [("a", False), ("b", True)] and edits.is_finished("k")


def test_answers_of_version_1_count_from_when_their_file_was_written():
    yes, no, edits = box("", 0), box("", 0, yes=False), Edits()
    assert (edits.absorb([no], 200), edits.absorb([yes], 100)) == (0, 1)  # The older file comes second.
    assert (edits.absorb([yes], 300), edits.absorb([no], 400)) == (0, 1)  # A copy of the first file has a new date.
    assert [one.yes for one in edits.on("k")] == [True] and edits.absorb([yes], 500) == 0
    edits.put(Finished("a.jpg", "k", True, 250))
    assert edits.absorb([replace(yes, xyxy=(200, 200, 250, 250))], 600) == 1 and len(edits.on("k")) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_rejecting_the_old_box_keeps_the_one_drawn_over_it(order):
    drawn, rejected = box("", 0, new=True), replace(box("", 0, yes=False), xyxy=(9, 9, 91, 90))
    assert [one.xyxy for one in merged(*[drawn, rejected][::order]).on("k") if one.yes] == [PLACE]
    assert [one.yes for one in merged(drawn, box("", 0, yes=False)).on("k")] == [False]


def test_a_box_of_the_examples_can_be_edited_and_is_never_stored(tmp_path):
    example = box("", 0, new=True).identified()
    edits = merged(replace(example, xyxy=(200, 200, 250, 250), at=5))
    edits.add_given([example, replace(box("", 0), xyxy=(0, 0, 5, 5))])
    journal.write_edits(tmp_path, edits)
    assert len(edits.on("k")) == 2 and [one.xyxy[0] for one in journal.read_edits(tmp_path)] == [200]


def test_the_journal_survives_a_kill_and_a_full_disk(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    journal.append_edits(tmp_path, [box("a", 2)])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        journal.append_edits(tmp_path, [box("b", 3)])
    journal.append_edits(tmp_path, [box("c", 4), box("d", 4)])
    whole = (tmp_path / journal.JOURNAL).read_bytes()
    for end in range(whole.index(b"\n") + 1, len(whole) + 1):
        (tmp_path / journal.JOURNAL).write_bytes(whole[:end])
        assert "".join(one.id for one in journal.read_edits(tmp_path)) == ("acd" if end == len(whole) else "a")
    (tmp_path / journal.JOURNAL).write_bytes(b"damaged\n" + whole)
    with pytest.raises(InputError, match="line 1 of"):
        journal.read_edits(tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"xyxy": [1, 2, 3]}, {"at": 1.5}, {"at": 2**60}, {"label": " "}, {"key": "../x"}, {"kind": "x"}, {"x": 1}],
)
def test_a_damaged_edit_is_refused(change):
    with pytest.raises(ValueError):
        parse_edit(as_json(box("a", 2)) | change)


def test_unnamed_boxes_are_a_class_only_alone_or_by_the_users_own_files():
    assert Naming([], ["object"]).names == Naming().names == ["object"]
    assert Naming([], ["object", "dog"]).names == ["dog"] and Naming([], ["object", "dog"]).name_of("object") is None
    assert Naming(["object"], ["dog"]).names == ["dog", "object"]
    assert Naming([], [], {"object": "dog"}).name_of("object") == "dog"


@pytest.mark.parametrize(
    ("renamed", "numbers"),
    [
        ({"b": "z"}, {"a": 0, "z": 1, "c": 2}),
        ({"a": "b", "b": "a"}, {"b": 0, "a": 1, "c": 2}),
        ({"a": "c"}, {"b": 1, "c": 2}),
        ({"b": None}, {"a": 0, "c": 2}),
    ],
)
def test_class_numbers_follow_renaming_merging_and_deleting(renamed, numbers):
    state = JobState(class_numbers={"yolo": {"a": 0, "b": 1, "c": 2}})
    assert number_classes(state, Examples(), Naming([], "abc", renamed))["yolo"] == numbers


def test_the_first_named_class_takes_the_number_of_the_unnamed_one():
    state = JobState(class_numbers={"coco": {"object": 1}, "yolo": {"object": 0}})
    assert number_classes(state, Examples(), Naming([], ["object", "dog"])) == {"coco": {"dog": 1}, "yolo": {"dog": 0}}
