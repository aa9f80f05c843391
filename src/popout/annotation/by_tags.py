"""Labelling from tags (Siva et al., section 5.2): first boxes, then rounds of training on them and choosing again.

The paper's detector is a DPM. Ours is a linear discriminant for each tag on the proposals' descriptions, which needs
only sums: a round is one pass over the cached predictions, in constant memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from popout.annotation.predictions import Predictions, unit
from popout.structures.boxes import area, intersection

# The weight of the logarithm of discovery's own score, by method. A head on SIFT is so poor that it only breaks ties.
RANK_WEIGHTS = {"fast": 0.2, "paper": 6}
# A proposal gains up to WHOLE_WEIGHT for containing the others that the head rates at EVIDENT times the best or more.
# This favours a whole object over its most distinctive part.
WHOLE_WEIGHT, EVIDENT = 0.4, 0.7


class ByTags:
    """The labelling strategy for images with image-level tags: it picks one of discovery's proposals for each tag."""

    def __init__(
        self,
        tags: Mapping[str, list[str]],
        sample: Callable[[], Iterable[tuple[str, Predictions]]],
        centre: np.ndarray,
        rounds: int,
        method: str,
    ) -> None:
        """Train a linear head for each tag.

        `tags` are by image key. Each call of `sample` yields tagged images' keys and predictions again.
        `centre` is the (D,) mean of the boxes' descriptions.
        """
        self._tags, self._centre, self._rank_weight = tags, centre, RANK_WEIGHTS[method]
        self._heads: dict[str, tuple[np.ndarray, float]] = {}
        if not rounds:
            return
        scatter, total, count = np.zeros((len(centre), len(centre))), np.zeros(len(centre)), 0
        sums, counts = defaultdict(lambda: np.zeros(len(centre))), defaultdict(int)  # type: ignore[var-annotated]
        for key, found in sample():
            embeddings = unit(found.descriptions, centre)
            usual = (embeddings[0] + embeddings.mean(0)) / 2
            scatter, total, count = scatter + embeddings.T @ embeddings / len(embeddings), total + usual, count + 1
            for tag in tags[key]:
                sums[tag], counts[tag] = sums[tag] + usual, counts[tag] + 1
        precision = np.linalg.inv(scatter / max(count, 1) + np.eye(len(centre)) / len(centre))
        # The negatives are the images without the tag. If all have it, the centre stands in for them.
        negatives = {tag: (total - sums[tag]) / max(count - counts[tag], 1) for tag in counts}
        for _ in range(rounds):
            sums.clear()
            for key, found in sample():
                best = self.choose(self.candidates(key, found))
                for tag, embedding in zip(best.labels, unit(best.descriptions, centre), strict=True):
                    sums[tag] += embedding
            for tag, negative in negatives.items():
                apart = sums[tag] / counts[tag] - negative
                weights = precision @ apart / max(apart @ precision @ apart, 1e-9)
                self._heads[tag] = weights, float(weights @ negative)

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return every proposal once for each of the image's tags, scored by that tag's head."""
        tags, embeddings = self._tags[key], unit(found.descriptions, self._centre)
        contained = intersection(found.xyxy, found.xyxy) / area(found.xyxy).clip(1e-9)
        values = np.tile(self._rank_weight * np.log(found.scores.clip(1e-6)), (len(tags), 1))
        for value, tag in zip(values, tags, strict=True):
            if tag in self._heads:  # The head gives 0 for the mean negative, and 1 for the mean positive.
                rated = embeddings @ self._heads[tag][0] - self._heads[tag][1]
                evidence = (rated / max(rated.max(), 0.05) - EVIDENT).clip(0) * np.sqrt(found.scores)
                value += rated + WHOLE_WEIGHT * contained @ evidence / max(evidence.sum(), 1e-6) - 0.7
        each = found[np.tile(np.arange(len(found)), len(tags))]
        return replace(
            each, labels=np.array(tags, object).repeat(len(found)), scores=1 / (1 + np.exp(-3 * values.ravel()))
        )

    def choose(self, found: Predictions, refuted: np.ndarray | None = None) -> Predictions:
        """Return each tag's best box that is not `refuted` (N,). The object is there, so it scores at least 0.5."""
        found = found if refuted is None else found[~refuted]
        best = found[[int(np.argmax((1 + found.scores) * (found.labels == tag))) for tag in sorted(set(found.labels))]]
        return replace(best, scores=(1 + best.scores) / 2)
