"""Following objects from frame to frame with Norfair's tracker, so that each has one id and is counted once."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from norfair import Detection, OptimizedKalmanFilterFactory, Tracker
from norfair.distances import Distance

from popout.errors import InputError
from popout.structures.result import Result

RATE_FRAMES = 10  # The frame rate is measured on this many frames at the start.
HISTOGRAM_SIDE, HISTOGRAM_BINS = 12, 5  # Pixels along each side of a box that are counted, and bins for each colour.


@dataclass(frozen=True)
class TrackingConfig:
    """How boxes are linked into tracks. Distances are in units of the object's size."""

    confirm_seconds: float = 0.4  # An object counts once it has been found for this long, and
    min_confirm_frames: int = 3  # in at least this many frames.
    max_confirm_frames: int = 10  # This bounds that wait, and with it the frames that are held in memory.
    lost_seconds: float = 2.0  # An object keeps its id for this long while it is hidden or missed.
    reach: float = 0.5  # How far a box may lie from where its object was expected.
    lost_reach: float = 1.5  # What each second without a box adds to the reach.
    start_reach: float = 1.0  # The reach of a new object, whose speed is not yet known,
    start_speed: float = 4.0  # and what each second adds to that.
    agility: float = 4.0  # The Kalman filter's process noise, for a second. More follows turns, and also jitter.
    lost_weight: float = 1.0  # Distance that each second without a box adds.
    size_weight: float = 0.3  # Weight of a difference in size against one in place.
    colour_weight: float = 0.5  # Distance between boxes that share no colour.
    class_weight: float = 0.1  # Distance between boxes of different classes.


def track_objects(results: Iterable[Result], config: TrackingConfig | None = None) -> Iterator[Result]:
    """Yield the results of one video's frames with `tracks`: for each box an id, from 1, that follows its object.

    Boxes that come and go too quickly to be an object are left out, and each box gets the class that its object has
    mostly had. Deciding that takes a look ahead, so results come out up to 20 frames after they go in.
    """
    results, config = _in_order(results), config or TrackingConfig()
    first = deque(islice(results, RATE_FRAMES))
    intervals = np.diff([result.time for result in first])
    interval = float(np.median(intervals)) if len(intervals) else 1
    needed = int(
        np.clip(round(config.confirm_seconds / interval), config.min_confirm_frames, config.max_confirm_frames)
    )
    linker = _Linker(config, interval, min(needed, max(1, len(first))))
    waiting: deque[tuple[Result, list[Any]]] = deque()
    for result in chain((first.popleft() for _ in range(len(first))), results):
        waiting.append((result, linker.link(result)))
        if len(waiting) > 2 * needed:
            yield linker.with_tracks(*waiting.popleft())
    while waiting:
        yield linker.with_tracks(*waiting.popleft())


def _in_order(results: Iterable[Result]) -> Iterator[Result]:
    time = -1.0
    for result in results:
        if result.time is None or result.time <= time:
            raise InputError(f"{result.raster.name} is not a later frame; track one video from popout.read_video")
        time = result.time
        yield result


class _Linker(Distance):
    """A Norfair tracker, with the distance by which it matches boxes to objects. A box is a centre and a size."""

    def __init__(self, config: TrackingConfig, interval: float, needed: int) -> None:
        self._config, self._interval, self._size = config, interval, np.zeros(2)
        motion = OptimizedKalmanFilterFactory(R=1, Q=config.agility * interval**2, pos_variance=1, vel_variance=100)
        patience = max(needed + 1, round(config.lost_seconds / interval))
        self._tracker = Tracker("euclidean", 1, patience, needed - 1, filter_factory=motion)
        self._tracker.distance_function = self  # Its constructor takes only names and slow functions of one pair.
        self._votes: WeakKeyDictionary[Any, Counter[int]] = WeakKeyDictionary()  # Each object's boxes of each class.

    def link(self, result: Result) -> list[Any]:
        """Match the next frame's boxes with the objects so far, and return the object of each box."""
        self._size, boxes = np.array(result.raster.size), result.boxes
        corners = boxes.xyxy.reshape(-1, 2, 2).astype(float)
        points = np.stack([corners.mean(1), corners[:, 1] - corners[:, 0]], 1)
        colours = _colour_histograms(result)
        self._tracker.update(
            [Detection(points[i], data=(i, boxes.labels[i]), embedding=colours[i]) for i in range(len(boxes))]
        )
        objects: list[Any] = [None] * len(boxes)
        for one in self._tracker.tracked_objects:
            if one.last_detection.age == one.age:
                index, label = one.last_detection.data
                objects[index] = one
                self._votes.setdefault(one, Counter())[int(label)] += 1
        return objects

    def with_tracks(self, result: Result, objects: list[Any]) -> Result:
        """Return a result with only the boxes whose `objects` have been confirmed, and with their ids and classes."""
        kept = [index for index, one in enumerate(objects) if one.id is not None]
        labels = np.array([self._votes[objects[index]].most_common(1)[0][0] for index in kept], np.int64)
        return replace(
            result,
            boxes=replace(result.boxes[kept], labels=labels),
            segment=result.segment and (lambda _: result.instance_masks[kept]),
            tracks=np.array([objects[index].id for index in kept], np.int64),
        )

    def get_distances(self, objects: Sequence[Any], candidates: Sequence[Any] | None) -> np.ndarray:
        """Return the distance (boxes, objects) of each box from each object. At 1 or more they can't match."""
        if not objects or not candidates:
            return np.zeros((len(candidates or []), len(objects)))
        config, last = self._config, [one.last_detection for one in objects]
        centres, sizes = np.array([box.points for box in candidates]).transpose(1, 0, 2)[:, :, None].clip(min=1)
        expected = np.array([one.estimate[0] for one in objects])
        # Norfair keeps a few boxes from all of a track. They know its size and colours even while it is half hidden.
        seen = [[*one.past_detections, one.last_detection] for one in objects]
        known_sizes = np.array([np.median([box.points[1] for box in boxes], 0) for boxes in seen]).clip(min=1)
        known_colours = np.array([np.mean([box.embedding for box in boxes], 0) for boxes in seen])
        offsets = np.linalg.norm(centres - expected, axis=2) / np.sqrt(np.maximum(sizes.prod(2), known_sizes.prod(1)))
        mismatch = (
            config.size_weight * np.abs(np.log(sizes / known_sizes)).mean(2)
            + config.colour_weight * (1 - np.array([box.embedding for box in candidates]) @ known_colours.T)
            + config.class_weight * np.not_equal.outer([b.data[1] for b in candidates], [b.data[1] for b in last])
        )
        unseen = self._interval * np.array([one.age - one.last_detection.age for one in objects])
        reach = np.where(
            [box.age == 0 for box in last],
            config.start_reach + config.start_speed * unseen,
            config.reach + config.lost_reach * unseen,
        )
        # An object that has left the frame must not pass its id to one that enters there.
        has_left = ((expected < 0) | (expected > self._size)).any(1) & (unseen > self._interval)
        # The nearest pairs match first, whatever their reach, so that a lost object can't take a followed one's box.
        distances = offsets / config.reach + mismatch + config.lost_weight * unseen
        return np.where(has_left | (offsets / reach + mismatch >= 1), np.inf, distances / (1 + distances))


def _colour_histograms(result: Result) -> np.ndarray:
    """Return a unit vector (N, bins) for the colours in the middle of each box."""
    histograms = np.zeros((len(result.boxes), HISTOGRAM_BINS**3))
    for histogram, xyxy in zip(histograms, result.boxes.xyxy, strict=True):
        margins = np.tile(xyxy[2:] - xyxy[:2], 2) * [1, 1, -1, -1] / 6
        middle = result.raster.rgb.crop(tuple(xyxy + margins + [0, 0, 1, 1])).resize((HISTOGRAM_SIDE, HISTOGRAM_SIDE))
        bins = (np.asarray(middle, int) * HISTOGRAM_BINS // 256) @ HISTOGRAM_BINS ** np.arange(3)
        histogram[:] = np.sqrt(np.bincount(bins.ravel(), minlength=len(histogram)) / bins.size)
    return histograms
