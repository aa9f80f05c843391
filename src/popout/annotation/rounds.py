"""Labelling from tags (Siva et al., section 5.2): first boxes, then rounds of training on them and choosing again.

The paper's detector is a DPM. Ours is a linear discriminant for each tag on the proposals' descriptions, which needs
only sums: a round is one pass over the stored findings, in constant memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from popout.annotation.predictions import Predictions, unit
from popout.structures.boxes import area, intersection

# Of the logarithm of discovery's own score, by method. A head on SIFT is so poor that it only breaks ties.
RANK_WEIGHTS = {"fast": 0.2, "paper": 6}
WHOLE_WEIGHT, EVIDENT = 0.4, 0.7  # of holding the other proposals that the head rates at this share of the best


class ByTags:
    def __init__(
        self,
        tags: Mapping[str, list[str]],
        sample: Callable[[], Iterable[tuple[str, Predictions]]],
        centre: np.ndarray,
        rounds: int,
        method: str,
    ) -> None:
        """`tags` are by key, and `sample` gives tagged images' keys and findings."""
        self._tags, self._centre, self._rank_weight = tags, centre, RANK_WEIGHTS[method]
        self._heads: dict[str, tuple[np.ndarray, float]] = {}
        if not rounds:
            return
        scatter, total, count = np.zeros((len(centre), len(centre))), np.zeros(len(centre)), 0
        sums, counts = defaultdict(lambda: np.zeros(len(centre))), defaultdict(int)  # type: ignore[var-annotated]
        for key, found in sample():
            looks = unit(found.descriptions, centre)
            usual = (looks[0] + looks.mean(0)) / 2
            scatter, total, count = scatter + looks.T @ looks / len(looks), total + usual, count + 1
            for tag in tags[key]:
                sums[tag], counts[tag] = sums[tag] + usual, counts[tag] + 1
        precision = np.linalg.inv(scatter / max(count, 1) + np.eye(len(centre)) / len(centre))
        # Images without the tag. If all have it, the centre stands in for them.
        negatives = {tag: (total - sums[tag]) / max(count - counts[tag], 1) for tag in counts}
        for _ in range(rounds):
            sums.clear()
            for key, found in sample():
                best = self.choose(self.guess(key, found))
                for tag, look in zip(best.labels, unit(best.descriptions, centre), strict=True):
                    sums[tag] += look
            for tag, negative in negatives.items():
                apart = sums[tag] / counts[tag] - negative
                weights = precision @ apart / max(apart @ precision @ apart, 1e-9)
                self._heads[tag] = weights, float(weights @ negative)

    def guess(self, key: str, found: Predictions) -> Predictions:
        """Every proposal, once for each of the image's tags."""
        tags, looks = self._tags[key], unit(found.descriptions, self._centre)
        held = intersection(found.xyxy, found.xyxy) / area(found.xyxy).clip(1e-9)
        values = np.tile(self._rank_weight * np.log(found.scores.clip(1e-6)), (len(tags), 1))
        for value, tag in zip(values, tags, strict=True):
            if tag in self._heads:  # 0 for a negative's look, and 1 for a positive's
                rated = looks @ self._heads[tag][0] - self._heads[tag][1]
                evidence = (rated / max(rated.max(), 0.05) - EVIDENT).clip(0) * np.sqrt(found.scores)
                value += rated + WHOLE_WEIGHT * held @ evidence / max(evidence.sum(), 1e-6) - 0.7
        each = found[np.tile(np.arange(len(found)), len(tags))]
        return replace(
            each, labels=np.array(tags, object).repeat(len(found)), scores=1 / (1 + np.exp(-3 * values.ravel()))
        )

    def choose(self, found: Predictions) -> Predictions:
        """The best for each tag. The tag says that it is there, so it scores 0.5 at least."""
        best = found[[int(np.argmax((1 + found.scores) * (found.labels == tag))) for tag in sorted(set(found.labels))]]
        return replace(best, scores=(1 + best.scores) / 2)
