"""Labelling from examples: what the folder says of each class's boxes, and the contest between classes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from popout.annotation.learning import SAME_PLACE
from popout.annotation.predictions import Predictions, log_sides
from popout.structures.boxes import iou, side
from popout.structures.concept import Concept

LEAST_BOXES, MOST_BOXES = 10, 20_000  # sure ones, to measure a class by
# The spread of log sides under which a class has one size, by its share of the image's side: what fills much of
# every photograph varies little anyway. The habit fades in over FADE, so that no small change switches it on or off.
SHARES, UNIFORM, FADE = (0.2, 0.5), (0.45, 0.3), 0.1
USUAL_LOOSENESS, MOST_LOOSENESS = 0.2, 0.26  # as logarithms of ratios of sides
OTHER_SCALE = (0.42, 0.52)  # the gaps over which the exemplars come to count as taken at another scale


@dataclass(frozen=True)
class SizePrior:
    """Of a class that has one size in this folder, as under a microscope or a fixed camera. In logarithms of sides."""

    size: float
    spread: float
    looseness: float  # how much larger the user draws its boxes than the model does
    weight: float  # from 0 to 1

    @classmethod
    def of(cls, sizes: np.ndarray, image_side: float, concept: Concept) -> "SizePrior | None":
        size = float(np.median(sizes))
        spread = 1.48 * float(np.median(np.abs(sizes - size)))
        weight = min(1.0, float(np.interp(np.exp(size) / image_side, SHARES, UNIFORM) - spread) / FADE)
        if len(sizes) < LEAST_BOXES or weight <= 0:
            return None
        drawn = np.log([e.context.box_side if e.context else side((0, 0, *e.crop.rgb.size)) for e in concept.like])
        gap, doubt = float(np.median(drawn)) - size, max(spread, drawn.std(), 0.1) ** 2 / len(drawn)
        looseness = gap / (1 + doubt / USUAL_LOOSENESS**2)
        looseness = np.clip(looseness, -MOST_LOOSENESS, MOST_LOOSENESS) * np.interp(abs(gap), OTHER_SCALE, (1, 0))
        return cls(size, max(spread, 0.1), float(looseness), weight)


class ByExamples:
    def __init__(self, concepts: Mapping[str, Concept], sample: Iterable[Predictions]) -> None:
        sizes: dict[str, list[float]] = defaultdict(list)
        image_sides = []
        for found in map(self.choose, sample):
            image_sides.append(side((0, 0, *found.size)))
            sure = found[found.scores >= 0.5]
            for label, size in zip(sure.labels, log_sides(sure.xyxy).tolist(), strict=True):
                sizes[label] += [size] * (len(sizes[label]) < MOST_BOXES)
        habits = {
            label: SizePrior.of(np.array(seen), float(np.median(image_sides)), concepts[label])
            for label, seen in sizes.items()
        }
        self.habits = {label: habit for label, habit in habits.items() if habit}

    def guess(self, key: str, found: Predictions) -> Predictions:
        """Boxes as loose as the user's, and less sure where their size is odd."""
        xyxy, logits = found.xyxy.copy(), np.zeros(len(found), np.float32)
        for label, habit in self.habits.items():
            ours = found.labels == label
            oddness = ((log_sides(found.xyxy[ours]) - habit.size) / habit.spread) ** 2
            logits[ours] = -0.3 * habit.weight * (oddness - 1.5).clip(0, 8)
            margins = (xyxy[ours, 2:] - xyxy[ours, :2]) * np.expm1(habit.weight * habit.looseness) / 2
            xyxy[ours] = (xyxy[ours] + np.hstack([-margins, margins])).clip(0, found.size * 2)
        return replace(found, xyxy=xyxy).shifted(logits)

    def choose(self, found: Predictions) -> Predictions:
        """Where classes claim one box, the weaker claims fade, to under 0.5 at least."""
        scores, order = found.scores, np.argsort(np.argsort(-found.scores, kind="stable"))
        beaten = np.zeros(len(found), np.float32)
        for label in set(found.labels):
            ours = found.labels == label
            rivals = (iou(found.xyxy[ours], found.xyxy[~ours]) > SAME_PLACE) & (order[~ours] < order[ours, None])
            beaten[ours] = (rivals * scores[~ours]).max(1, initial=0)
        return replace(found, scores=scores * (1 - 0.9 * beaten))
