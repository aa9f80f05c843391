"""From stored findings to an image's labels. Nothing here runs the model."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np

from popout.annotation.answers import Answer
from popout.annotation.classes import ByExamples
from popout.annotation.learning import Corrections, confirmed, verdicts
from popout.annotation.predictions import Predictions
from popout.annotation.rounds import ByTags
from popout.io.exports.export import Label
from popout.structures.concept import Concept

TOP = 10  # as `discover`


class Way(Protocol):
    def guess(self, key: str, found: Predictions) -> Predictions:
        """Candidates with their labels and scores."""

    def choose(self, found: Predictions) -> Predictions:
        """Once a review has had its say."""


class ByDiscovery:
    def guess(self, key: str, found: Predictions) -> Predictions:
        return found[:TOP]

    def choose(self, found: Predictions) -> Predictions:
        return found


class Labeller:
    def __init__(
        self,
        read: Callable[[str], Predictions],
        sample: list[str],
        concepts: Mapping[str, Concept],
        tags: Mapping[str, list[str]],
        rounds: int,
        method: str,
        answers: Mapping[str, list[Answer]],
    ) -> None:
        """The folder's statistics come from the images of `sample`. Those, `tags` and `answers` are by key."""

        def sampled() -> Iterator[tuple[str, Predictions]]:
            return ((key, read(key)) for key in sample)

        total, count = np.zeros(1), 0
        for _, found in sampled() if tags or answers else ():
            total, count = total + found.descriptions.sum(0), count + len(found)
        centre, self._read, self._answers = total / max(count, 1), read, answers
        self._way: Way = ByDiscovery()
        if tags:
            self._way = ByTags(tags, sampled, centre, rounds, method)
        elif concepts:
            self._way = ByExamples(concepts, (found for _, found in sampled()))
        self._correct = Corrections(((self._guess(key), said) for key, said in answers.items()), centre)

    def _guess(self, key: str) -> Predictions:
        return self._way.guess(key, self._read(key))

    def __call__(self, key: str) -> tuple[tuple[int, int], list[Label]]:
        """The image's size, and its labels at any score, best first."""
        found, answers = self._correct(self._guess(key)), self._answers.get(key, [])
        said = verdicts(found, answers)
        chosen = self._way.choose(found[~(said == 0).any(1)])
        unanswered = chosen[np.isnan(verdicts(chosen, answers)).all(1)]
        return found.size, confirmed(found, answers) + unanswered.as_labels()
