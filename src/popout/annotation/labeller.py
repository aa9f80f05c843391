"""Turning an image's cached predictions and the user's corrections into its labels. Nothing here runs the model."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np

from popout.annotation.by_examples import ByExamples
from popout.annotation.by_tags import ByTags
from popout.annotation.corrections import Correction
from popout.annotation.feedback import ScoreAdjustment, confirmed, verdicts
from popout.annotation.predictions import Predictions
from popout.io.exports.export import Label
from popout.structures.concept import Concept

TOP = 10  # The most discovered boxes in an image, as in `discover`.


class Strategy(Protocol):
    """How boxes get their classes: from examples, from tags, or from discovery alone."""

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the candidate boxes of the image with this `key`, each with a class and a score."""

    def choose(self, found: Predictions) -> Predictions:
        """Return the final boxes, given the candidates that remain after applying the user's corrections."""


class ByDiscovery:
    """The labelling strategy with no examples and no tags: every discovered box is an `object`."""

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the best of the discovered boxes."""
        return found[:TOP]

    def choose(self, found: Predictions) -> Predictions:
        """Return all candidates, since there are no classes to compete."""
        return found


class Labeller:
    """Labels one image at a time, with statistics of the folder and scores adjusted by the corrections."""

    def __init__(
        self,
        read: Callable[[str], Predictions],
        sample: list[str],
        concepts: Mapping[str, Concept],
        tags: Mapping[str, list[str]],
        rounds: int,
        method: str,
        corrections: Mapping[str, list[Correction]],
    ) -> None:
        """Fit to the images of `sample`. It, `tags` and `corrections` name images by the keys that `read` takes."""

        def sampled() -> Iterator[tuple[str, Predictions]]:
            return ((key, read(key)) for key in sample)

        total, count = np.zeros(1), 0
        for _, found in sampled() if tags or corrections else ():
            total, count = total + found.descriptions.sum(0), count + len(found)
        centre, self._read, self._corrections = total / max(count, 1), read, corrections
        self._strategy: Strategy = ByDiscovery()
        if tags:
            self._strategy = ByTags(tags, sampled, centre, rounds, method)
        elif concepts:
            self._strategy = ByExamples(concepts, (found for _, found in sampled()))
        self._adjust = ScoreAdjustment(((self._candidates(key), some) for key, some in corrections.items()), centre)

    def _candidates(self, key: str) -> Predictions:
        return self._strategy.candidates(key, self._read(key))

    def __call__(self, key: str) -> tuple[tuple[int, int], list[Label]]:
        """Return the image's width and height, and its labels at any score: confirmed ones first, then by score."""
        found, corrections = self._adjust(self._candidates(key)), self._corrections.get(key, [])
        reviewed = verdicts(found, corrections)
        chosen = self._strategy.choose(found[~(reviewed == 0).any(1)])
        unreviewed = chosen[np.isnan(verdicts(chosen, corrections)).all(1)]
        return found.size, confirmed(found, corrections) + unreviewed.as_labels()
