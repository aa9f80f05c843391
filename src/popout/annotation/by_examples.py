"""Labelling from examples: a size prior for each class, and competition between classes for the same box."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from popout.annotation.feedback import SAME_PLACE
from popout.annotation.predictions import Predictions, log_sides
from popout.structures.boxes import iou, side
from popout.structures.concept import Concept

MIN_BOXES, MAX_BOXES = 10, 20_000  # The number of confident boxes from which a size prior is estimated.
# A class has a uniform size if the spread of its log sides is under UNIFORM. That limit is interpolated by the boxes'
# share of the image's side (SHARES), because objects that fill much of every photograph vary little anyway.
# The prior fades in over a spread of FADE, so that no small change switches it on or off.
SHARES, UNIFORM, FADE = (0.2, 0.5), (0.45, 0.3), 0.1
USUAL_LOOSENESS, MAX_LOOSENESS = 0.2, 0.26  # Both are logarithms of ratios of sides.
# Over this range of the gap in log size, the exemplars come to count as photographed at another scale, not as loose.
OTHER_SCALE = (0.42, 0.52)


@dataclass(frozen=True)
class SizePrior:
    """The usual size of a class whose objects all have about one size, as under a microscope or a fixed camera.

    `size`, `spread` and `looseness` are natural logarithms of a box's side in pixels, or differences of them.
    """

    size: float
    spread: float
    looseness: float  # How much larger the user draws these boxes than the model does.
    weight: float  # How strongly the prior applies, from 0 to 1.

    @classmethod
    def of(cls, sizes: np.ndarray, image_side: float, concept: Concept) -> "SizePrior | None":
        """Estimate the prior from the (N,) log `sizes` of confident boxes. Return None if they are few or vary much."""
        size = float(np.median(sizes))
        spread = 1.48 * float(np.median(np.abs(sizes - size)))
        weight = min(1.0, float(np.interp(np.exp(size) / image_side, SHARES, UNIFORM) - spread) / FADE)
        if len(sizes) < MIN_BOXES or weight <= 0:
            return None
        drawn = np.log([e.context.box_side if e.context else side((0, 0, *e.crop.rgb.size)) for e in concept.like])
        gap, variance = float(np.median(drawn)) - size, max(spread, drawn.std(), 0.1) ** 2 / len(drawn)
        looseness = gap / (1 + variance / USUAL_LOOSENESS**2)
        looseness = np.clip(looseness, -MAX_LOOSENESS, MAX_LOOSENESS) * np.interp(abs(gap), OTHER_SCALE, (1, 0))
        return cls(size, max(spread, 0.1), float(looseness), weight)


class ByExamples:
    """The labelling strategy for classes that have exemplars. It estimates size priors from a `sample` of images."""

    def __init__(self, concepts: Mapping[str, Concept], sample: Iterable[Predictions]) -> None:
        sizes: dict[str, list[float]] = defaultdict(list)
        image_sides = []
        for found in map(self.choose, sample):
            image_sides.append(side((0, 0, *found.size)))
            sure = found[found.scores >= 0.5]
            for label, size in zip(sure.labels, log_sides(sure.xyxy).tolist(), strict=True):
                sizes[label] += [size] * (len(sizes[label]) < MAX_BOXES)
        priors = {
            label: SizePrior.of(np.array(seen), float(np.median(image_sides)), concepts[label])
            for label, seen in sizes.items()
        }
        self.priors = {label: prior for label, prior in priors.items() if prior}

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the boxes, made as loose as the user's, and with lower scores where their size is unusual."""
        xyxy, logits = found.xyxy.copy(), np.zeros(len(found), np.float32)
        for label, prior in self.priors.items():
            ours = found.labels == label
            oddness = ((log_sides(found.xyxy[ours]) - prior.size) / prior.spread) ** 2
            logits[ours] = -0.3 * prior.weight * (oddness - 1.5).clip(0, 8)
            margins = (xyxy[ours, 2:] - xyxy[ours, :2]) * np.expm1(prior.weight * prior.looseness) / 2
            xyxy[ours] = (xyxy[ours] + np.hstack([-margins, margins])).clip(0, found.size * 2)
        return replace(found, xyxy=xyxy).shifted(logits)

    def choose(self, found: Predictions) -> Predictions:
        """Where several classes predict the same box, lower the scores of all but the best to under 0.5."""
        scores, order = found.scores, np.argsort(np.argsort(-found.scores, kind="stable"))
        beaten = np.zeros(len(found), np.float32)
        for label in set(found.labels):
            ours = found.labels == label
            competitors = (iou(found.xyxy[ours], found.xyxy[~ours]) > SAME_PLACE) & (order[~ours] < order[ours, None])
            beaten[ours] = (competitors * scores[~ours]).max(1, initial=0)
        return replace(found, scores=scores * (1 - 0.9 * beaten))
