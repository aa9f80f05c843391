"""Turning an image's cached predictions and the user's corrections into its labels. Nothing here runs the model."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from popout.annotation.corrections import Correction
from popout.annotation.edits import Edits
from popout.annotation.feedback import final_labels
from popout.annotation.naming import Naming
from popout.annotation.predictions import Predictions
from popout.annotation.rescoring import Rescorer, Reviewed, refuted
from popout.io.exports.export import Label

TOP = 10  # The most discovered boxes in an image, as in `discover`.
Sampled = Callable[[], Iterable[tuple[str, Predictions]]]  # Each call yields some images' keys and predictions again.


class Strategy(Protocol):
    """How boxes get their classes: from the model itself, or from tags."""

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the candidate boxes of the image with this `key`, each with a class and a score."""

    def choose(self, found: Predictions, refuted: np.ndarray) -> Predictions:
        """Return the boxes to suggest, given (N,) which of the candidates the user has deleted or renamed."""


@dataclass(frozen=True)
class ByModel:
    """The labelling strategy without tags: a box keeps the class that the model gave it, or `object` if discovered."""

    top: int | None  # The most boxes in an image. None is no limit.

    def candidates(self, key: str, found: Predictions) -> Predictions:
        """Return the best of the model's boxes."""
        return found[: self.top]

    def choose(self, found: Predictions, refuted: np.ndarray) -> Predictions:
        """Return all candidates, since the model has given each object one class."""
        return found


class Labeller:
    """Labels one image at a time, with statistics of the folder and with what the user's edits have taught."""

    def __init__(
        self,
        read: Callable[[str], Predictions],
        keys: Collection[str],
        sample: list[str],
        strategy: Callable[[Sampled, np.ndarray], Strategy],
        edits: Edits,
        naming: Naming,
    ) -> None:
        """Fit to the images of `sample`, and to the edits on those of `keys`. `read` takes an image's key.

        `strategy` makes the strategy, given the sample and the (D,) mean of its boxes' descriptions.
        """

        def sampled() -> Iterator[tuple[str, Predictions]]:
            return ((key, read(key)) for key in sample)

        total, count = np.zeros(1), 0
        for _, found in sampled():
            total, count = total + found.descriptions.sum(0), count + len(found)
        centre, self._read, self.sample, self._edits, self.naming = total / max(count, 1), read, sample, edits, naming
        self._strategy = strategy(sampled, centre)
        edited = sorted((key for key in keys if edits.changed_at(key) or edits.on(key)), key=edits.changed_at)
        # Tags say which classes an image has, so there a finished image teaches no other names and no background.
        teaches_all = isinstance(self._strategy, ByModel)
        reviewed = (
            Reviewed(self._candidates(key), self._corrections(key), teaches_all and edits.is_finished(key))
            for key in edited
        )
        self._rescorer = Rescorer(reviewed, map(self._candidates, sample), centre)

    def _candidates(self, key: str) -> Predictions:
        return self._strategy.candidates(key, self._read(key)).identified().renamed(self.naming.name_of)

    def _corrections(self, key: str) -> list[Correction]:
        return self.naming.named(self._edits.on(key))

    def suggestions(self, key: str) -> Predictions:
        """Return an image's suggestions at any score, including those that the user has edited."""
        found, corrections = self._rescorer(self._candidates(key)), self._corrections(key)
        return self._strategy.choose(found, refuted(found, corrections)).rounded()

    def labels(self, key: str, suggestions: Predictions) -> list[Label]:
        """Return what an export holds of an image, given its `suggestions`."""
        return final_labels(suggestions, self._corrections(key), self._edits.is_finished(key), self.naming)
