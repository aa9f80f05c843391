"""The classes as the user has named them.

Boxes, exemplars and models know a class by its *label*, the name that it had first. Renaming, merging or deleting a
class changes only the table from labels to names, so it is one edit, can be undone, and needs no new search.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from popout.annotation.corrections import Correction
from popout.annotation.predictions import OBJECT


class Naming:
    """The classes at one moment."""

    def __init__(
        self,
        given: Sequence[str] = (),
        used: Iterable[str] = (),
        renamed: Mapping[str, str | None] | None = None,
        thresholds: Mapping[str, float] | None = None,
        default_threshold: float = 0.5,
    ) -> None:
        """`given` labels come from the examples, tags or model, and `used` ones have a confirmed box."""
        self.given, self.renamed = list(given), renamed or {}
        self.thresholds, self.default_threshold = thresholds or {}, default_threshold
        christened = [OBJECT] * (self.renamed.get(OBJECT, OBJECT) != OBJECT)  # All the unnamed boxes were given a name.
        self.labels = [one for one in dict.fromkeys([*given, *used, *christened]) if self.renamed.get(one, one)]
        names = {self.renamed.get(label) or label for label in self.labels}
        # Unnamed boxes are a class only while there is no other, unless the user's own files call a class that.
        self._exported = (names if OBJECT in given else names - {OBJECT}) or {OBJECT}
        self.names = sorted(self._exported)
        self._labels = {self.renamed.get(label, label): label for label in reversed([*self.labels, *self.renamed])}

    def name_of(self, label: str) -> str | None:
        """Return the name under which a label's boxes are exported, or None if they are not."""
        return name if (name := self.renamed.get(label, label)) in self._exported else None

    def label_of(self, name: str) -> str:
        """Return a label that has this name, or else the name itself."""
        return self._labels.get(name, name)

    def threshold(self, name: str) -> float:
        """Return the lowest score of an exported suggestion of a class."""
        return self.thresholds.get(name, self.default_threshold)

    def named(self, boxes: Iterable[Correction]) -> list[Correction]:
        """Return the boxes with their classes' names as labels.

        Those of a class that is gone are left out, but for the deleted ones, which still keep suggestions away.
        """
        named = ((box, self.name_of(box.label) or "") for box in boxes)
        return [box if name == box.label else replace(box, label=name) for box, name in named if name or not box.yes]
