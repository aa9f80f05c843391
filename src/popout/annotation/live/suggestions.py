"""What the editor suggests on each image. The page shows these very boxes, and an export holds them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from popout.annotation.predictions import Predictions
from popout.io.exports.export import Label
from popout.store.cache import Store

SETTLED = "settled"  # The state of a class that has enough exemplars, so that more don't call for a new search at once.


@dataclass(frozen=True)
class Search:
    """What an image was searched with."""

    model: str = ""  # The model's fingerprint.
    signature: str = ""  # It differs between two searches that may find other boxes.
    classes: Mapping[str, str] = field(default_factory=dict)  # By label: SETTLED, or a hash of its few exemplars.

    def lacks(self, present: Search) -> bool:
        """Return whether the `present` search has a new class, or new exemplars of a class that has few."""
        return any(self.classes.get(label) != state for label, state in present.classes.items())


@dataclass(frozen=True)
class Suggestions:
    """One image's suggestions."""

    size: tuple[int, int]
    boxes: list[Label]  # Best first. Their `name` is the class's label.
    search: Search
    rescoring: str = ""  # It tells which edits their scores have learnt from.
    look: np.ndarray | None = None  # (D,), the description of the whole image.

    def predictions(self) -> Predictions:
        """Return the boxes as predictions that have no descriptions."""
        labels, ids = (np.array([getattr(box, name) for box in self.boxes], object) for name in ("name", "id"))
        xyxy, scores = np.reshape([box.xyxy for box in self.boxes], (-1, 4)), np.array([b.score for b in self.boxes])
        return Predictions(self.size, 0, labels, xyxy, scores, np.zeros((len(labels), 0)), ids=ids)


class SuggestionStore:
    """Suggestions on disk, by image key, with the descriptions that are too large to keep in memory."""

    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)

    def read(self, key: str) -> Suggestions | None:
        """Return an image's suggestions, or None if it has none or they are damaged."""
        if (content := self._store.read(key)) is None:
            return None
        size, boxes, search, rescoring, look = json.loads(content)
        labels = [Label(name, tuple(xyxy), score, id=identity) for name, xyxy, score, identity in boxes]
        return Suggestions(tuple(size), labels, Search(**search), rescoring, look and np.array(look, np.float32))

    def write(self, key: str, one: Suggestions) -> None:
        """Store an image's suggestions."""
        boxes = [(box.name, box.xyxy, box.score, box.id) for box in one.boxes]
        look = None if one.look is None else one.look.astype(float).round(3).tolist()
        self._store.write(key, json.dumps([one.size, boxes, asdict(one.search), one.rescoring, look]).encode())

    def read_described(self, key: str, part: str) -> Predictions | None:
        """Return an image's "candidates" as the model gave them, or its "confirmed" boxes, with their descriptions."""
        return Predictions.from_bytes(content) if (content := self._store.read(f"{key}-{part}")) else None

    def write_described(self, key: str, part: str, found: Predictions) -> None:
        """Store what `read_described` returns."""
        self._store.write(f"{key}-{part}", found.to_bytes())
