"""Choosing the image to offer next: one that the model is unsure of, and that is unlike the finished ones."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from popout.annotation.live.session import Session
from popout.annotation.live.suggestions import Suggestions
from popout.annotation.predictions import unit

MAX_COMPARED = 500  # The choice is among at most this many searched images, and against as many finished ones.
BASE_DOUBT = 0.1  # An image with no doubtful box may still show what the model misses outright.


def most_instructive(session: Session, candidates: Sequence[int], visited: Collection[int]) -> int | None:
    """Return the one of the `candidates` that would teach the model most. Those already `visited` come last."""
    images, suggestions = session.library.images, session.suggestions
    candidates = [index for index in candidates if index not in visited] or candidates
    searched = [index for index in candidates if images[index].key in suggestions][:MAX_COMPARED]
    if len(searched) < 2:
        return next(iter(searched or candidates), None)
    with session.lock:
        edits = session.edits
        counts = Counter(box.label for key in edits.boxes for box in edits.on(key) if box.yes)
        seen = [key for key in edits.finishes if edits.is_finished(key)][-MAX_COMPARED:]
    seen += [] if session.open_index is None else [images[session.open_index].key]
    found = [suggestions[images[index].key] for index in searched]
    novelty = _novelty(found, [suggestions[key] for key in seen if key in suggestions])
    return searched[int(np.argmax(np.array([BASE_DOUBT + _doubt(one, counts) for one in found]) * novelty))]


def _doubt(found: Suggestions, counts: Counter[str]) -> float:
    """Sum the uncertainty of an image's boxes, with more weight on rare classes, and less on each box of a crowd."""
    fewest = min(counts.values(), default=0)
    doubts = [4 * box.score * (1 - box.score) * math.sqrt((1 + fewest) / (1 + counts[box.name])) for box in found.boxes]
    return sum(doubts) / math.sqrt(1 + sum(box.score for box in found.boxes))


def _novelty(found: list[Suggestions], seen: list[Suggestions]) -> np.ndarray:
    """Return (N,): 1 less each image's cosine to the nearest `seen` one. It is 1 where that is unknown."""
    novelty, known = np.ones(len(found)), [i for i, one in enumerate(found) if one.look is not None]
    if known and (others := [one.look for one in seen if one.look is not None]):
        looks = np.array([found[i].look for i in known])
        centre = np.concatenate([looks, others]).mean(0)
        novelty[known] = 1.01 - (unit(looks, centre) @ unit(np.array(others), centre).T).max(1).clip(0)
    return novelty
