"""Turning an image's cached predictions and the user's corrections into its labels. Nothing here runs the model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from popout.annotation.by_tags import ByTags
from popout.annotation.corrections import Correction
from popout.annotation.feedback import ScoreAdjustment, confirmed, verdicts
from popout.annotation.predictions import Predictions
from popout.io.exports.export import Label

TOP = 10  # The most discovered boxes in an image, as in `discover`.


class Strategy(Protocol):
    """How boxes get their classes: from the model itself, or from tags."""

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the candidate boxes of the image with this `key`, each with a class and a score."""

    def choose(self, found: Predictions) -> Predictions:
        """Return the final boxes, given the candidates that remain after applying the user's corrections."""


@dataclass(frozen=True)
class ByModel:
    """The labelling strategy without tags: a box keeps the class that the model gave it, or `object` if discovered."""

    top: int | None  # The most boxes in an image. None is no limit.

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the best of the model's boxes."""
        return found[: self.top]

    def choose(self, found: Predictions) -> Predictions:
        """Return all candidates, since the model has given each object one class."""
        return found


class Labeller:
    """Labels one image at a time, with statistics of the folder and scores adjusted by the corrections."""

    def __init__(
        self,
        read: Callable[[str], Predictions],
        sample: list[str],
        searched: bool,
        tags: Mapping[str, list[str]],
        rounds: int,
        method: str,
        corrections: Mapping[str, list[Correction]],
    ) -> None:
        """Fit to the images of `sample`. It, `tags` and `corrections` name images by the keys that `read` takes.

        `searched` says that the predictions come from exemplars, not from discovery.
        """

        def sampled() -> Iterator[tuple[str, Predictions]]:
            return ((key, read(key)) for key in sample)

        total, count = np.zeros(1), 0
        for _, found in sampled() if tags or corrections else ():
            total, count = total + found.descriptions.sum(0), count + len(found)
        centre, self._read, self.sample, self.corrections = total / max(count, 1), read, sample, corrections
        self._strategy: Strategy = ByModel(None if searched else TOP)
        if tags:
            self._strategy = ByTags(tags, sampled, centre, rounds, method)
        self._adjust = ScoreAdjustment(((self._candidates(key), some) for key, some in corrections.items()), centre)

    def _candidates(self, key: str) -> Predictions:
        return self._strategy.candidates(key, self._read(key))

    def __call__(self, key: str) -> tuple[tuple[int, int], list[Label]]:
        """Return the image's width and height, and its labels at any score: confirmed ones first, then by score."""
        found, corrections = self._adjust(self._candidates(key)), self.corrections.get(key, [])
        reviewed = verdicts(found, corrections)
        chosen = self._strategy.choose(found[~(reviewed == 0).any(1)])
        unreviewed = chosen[np.isnan(verdicts(chosen, corrections)).all(1)]
        return found.size, confirmed(found.size, corrections) + unreviewed.as_labels()
