import pickle

import numpy as np
import pytest
from PIL import Image

from benchmarks.clips import OBJECTS, compose
from popout import InputError
from popout.inference.object_tracks import track_objects
from popout.structures.boxes import area, intersection
from tests.videos import frame_result


def square(x, y=50):
    return [x, y, x + 30, y + 30]


def ids(frames, **options):
    return [r.tracks.tolist() for r in track_objects(frame_result(n, b, **options) for n, b in enumerate(frames))]


def test_objects_that_cross_keep_their_ids_from_their_first_frame():
    frames = [[square(10 * n), *[square(290 - 10 * n, 54)] * (n not in (13, 14, 15, 16))] for n in range(30)]
    assert ids(frames) == [[1, 2][: len(boxes)] for boxes in frames]


def test_a_flicker_is_left_out_with_its_mask():
    results = [frame_result(n, [*[square(200)] * (n in (3, 4)), square(20)]) for n in range(12)]
    tracked = pickle.loads(pickle.dumps(list(track_objects(results))))
    assert all(r.to_dict()["boxes"] == [{"xyxy": square(20), "score": 0.9, "track": 1}] for r in tracked)
    assert tracked[3].instance_masks.crop(0)[1] == (20, 50, 50, 80) and len(tracked[3].masks) == 1
    assert tracked[3].to_supervision().tracker_id.tolist() == [1]


def test_an_object_that_enters_where_another_left_is_a_new_one():
    leaving = [[square(x)] for x in range(200, 300, 10)]
    assert ids([*leaving, [], [], [], *leaving[::-1]]) == [[1]] * 10 + [[]] * 3 + [[2]] * 10


def test_an_object_has_the_class_that_it_mostly_had():
    results = [frame_result(n, [square(20)], [int(n not in (0, 9))], ["cat", "dog"]) for n in range(12)]
    assert all(result.counts == {"cat": 0, "dog": 1} for result in track_objects(results))


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_a_very_short_video_keeps_its_boxes(count):
    assert ids([[square(20)]] * count) == [[1]] * count


@pytest.mark.parametrize("rate", [0.5, 10, 240])
def test_only_a_few_frames_are_held(rate):
    given = []
    results = (given.append(n) or frame_result(n, [square(20)], rate=rate) for n in range(60))
    assert max(given[-1] - result.frame for result in track_objects(results)) <= 20


def test_frames_out_of_order_are_refused():
    with pytest.raises(InputError, match="not a later frame"):
        list(track_objects([frame_result(1, []), frame_result(0, [])]))


@pytest.mark.parametrize("seed", range(3))
def test_twenty_objects_are_counted_from_unsteady_boxes(seed):
    random, results = np.random.default_rng(seed), []
    for number, (image, xyxy) in enumerate(compose([Image.new("RGBA", (9, 9))], Image.new("RGB", (9, 9)), 10, seed)):
        hidden = np.triu(intersection(xyxy, xyxy), 1).max(1) > area(xyxy) / 2
        found = xyxy[(area(xyxy) > 900) & ~hidden & (random.random(OBJECTS) > 0.05)]
        results.append(frame_result(number, found + random.normal(0, 2, found.shape), image=image))
    assert abs(len({track for result in track_objects(results) for track in result.tracks}) - OBJECTS) <= 1
