import pytest

from popout.io.progress import track, watched, watching


def test_a_watcher_hears_of_each_loop_and_step_inside_its_block():
    heard = []
    with watching(heard.append):
        assert [*track("abc", "Letters"), *watched("de", 7), *watched(iter("f"))] == list("abcdef")
    assert list(track("gh", "Unwatched")) == ["g", "h"] and heard == [3, 0, 0, 0, 7, 0, 0, 0, 0]


def test_a_watcher_stops_the_work_between_steps():
    done = []
    with pytest.raises(ZeroDivisionError), watching(lambda _: 1 / (2 - len(done))):
        for step in track(range(9), "Steps"):
            done.append(step)
    assert done == [0, 1]
