"""Choosing the images to score a model on, and leaving out those that it has seen."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from popout.errors import InputError, OnError
from popout.evaluation.leakage import Sketch, sketch_images
from popout.io.labels.entry import Entry
from popout.io.labels.given_splits import UNLISTED
from popout.io.progress import track
from popout.structures.concept import Concept

TRAINED, EXEMPLARS = "that the model was trained on", "that exemplars came from"
UNLABELLED, INCOMPLETE = "with no labels", "whose labels have errors"


@dataclass
class Selection:
    """The images to score, and those that were left out, by the reason."""

    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))


def in_split(entries: Sequence[Entry], split: str | None) -> list[Entry]:
    """Return the entries of a split, or of "all". The default is val and test, or all if neither has labels."""
    if split:
        return [entry for entry in entries if split in (entry.split, "all")]
    held_out = [entry for entry in entries if entry.split in ("val", "test")]
    if any(entry.instances is not None for entry in held_out):
        return held_out
    return [entry for entry in entries if entry.split != UNLISTED]


def exemplar_sketches(concepts: Iterable[Concept], sources: Iterable[Path]) -> np.ndarray:
    """Sketch the images `sources`, and the pictures inside the concepts, which may be whole images too."""
    exemplars = [exemplar for concept in concepts for exemplar in concept.like + concept.unlike]
    return sketch_images([*sources, *(one.context.view if one.context else one.crop for one in exemplars)])


def select(entries: Sequence[Entry], seen: dict[str, np.ndarray], limit: int | None, on_error: OnError) -> Selection:
    """Choose up to `limit` fully labelled images at random, and always the same ones. They keep their order.

    `seen` has the sketches of images that must not be scored, by the reason. Unreadable images go to `on_error`.
    """
    selection, order, chosen = Selection(), list(range(len(entries))), list[int]()
    if limit:
        random.Random(0).shuffle(order)
    for i in track(order, "Checking the images"):
        if len(chosen) == limit:
            break
        try:
            if reason := _reason_to_leave_out(entries[i], seen):
                selection.left_out[reason].append(entries[i].image)
            else:
                chosen.append(i)
        except InputError as error:
            on_error(error)
    selection.entries = [entries[i] for i in sorted(chosen)]
    return selection


def _reason_to_leave_out(entry: Entry, seen: dict[str, np.ndarray]) -> str | None:
    if entry.instances is None:
        return UNLABELLED
    if not entry.complete:
        return INCOMPLETE
    sketch = Sketch.of(entry.image)
    return next((reason for reason, sketches in seen.items() if sketch.is_among(sketches)), None)
