"""All of a user's edits, merged into the present state of each box, image and class.

`editor/edits.js` applies the same rules in the browser.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from popout.annotation.corrections import EARLIEST, ClassName, ClassThreshold, Correction, Edit, Finished
from popout.annotation.naming import Naming
from popout.structures.boxes import iou

SAME_BOX = 0.9  # The IoU above which an answer of version 1 replaces an earlier one.
ROUNDING = 0.011  # The review page rounds corners to a hundredth of a pixel.


class Edits:
    """The latest edit of each thing. Images are named by their keys."""

    def __init__(self) -> None:
        self.boxes: dict[str, dict[str, Correction]] = {}  # By key and identity.
        self.finishes: dict[str, Finished] = {}
        self.names: dict[str, ClassName] = {}
        self.thresholds: dict[str, ClassThreshold] = {}

    def __iter__(self) -> Iterator[Edit]:
        boxes = chain.from_iterable(some.values() for some in self.boxes.values())
        return chain(self.names.values(), self.thresholds.values(), boxes, self.finishes.values())

    def copy(self) -> Edits:
        """Return the edits as they are now."""
        copied = Edits()
        for edit in self:
            copied.put(edit)
        return copied

    def _place(self, edit: Edit) -> tuple[dict, str]:
        """Return the table that holds edits like this one, and the entry for the thing that it edits."""
        if isinstance(edit, Correction):
            return self.boxes.setdefault(edit.key, {}), edit.id
        if isinstance(edit, Finished):
            return self.finishes, edit.key
        return (self.names, edit.label) if isinstance(edit, ClassName) else (self.thresholds, edit.name)

    def put(self, edit: Edit) -> Edit:
        """Apply an edit unless the same thing has a later one, and return the edit that now counts."""
        table, entry = self._place(edit)
        if entry not in table or table[entry].at < edit.at:
            table[entry] = edit
        return table[entry]

    def absorb(self, edits: Iterable[Edit], written: int = EARLIEST) -> int:
        """Apply a file's edits, and return how many of them give way to later decisions.

        Answers of version 1 have no time of their own, so they count as made when the file was `written`.
        """
        overruled = 0
        for edit in edits:
            if isinstance(edit, Correction) and not edit.id:
                overruled += not self._put_answer(replace(edit.identified(), at=max(written, EARLIEST)))
            else:
                present = self.put(edit)
                overruled += replace(present, at=edit.at) != edit or (isinstance(edit, Correction) and self._shut(edit))
        return overruled

    def _put_answer(self, answer: Correction) -> bool:
        """Apply an answer of version 1, which names its box only by position. Return whether it counts."""
        if known := self.boxes.get(answer.key, {}).get(answer.id):  # It was applied before, and may have been replaced.
            return not known.withdrawn and known.yes == answer.yes
        replaced = [old for old in _coinciding(answer, self.on(answer.key)) if _replaces(answer, old)]
        if self.is_finished(answer.key) or any(old.at > answer.at for old in replaced):
            return False
        for old in replaced:
            self.boxes[old.key][old.id] = replace(old, withdrawn=True, at=max(answer.at, old.at + 1))
        self.put(answer)
        return True

    def add_given(self, boxes: Iterable[Correction]) -> None:
        """Add the boxes of `--examples` where no edit has replaced them. Their time is 0, so they are never stored."""
        for box in map(Correction.identified, boxes):
            if not any(_replaces(later, box) for later in _coinciding(box, self.on(box.key))):
                self.put(box)

    def note_appearances(self, appearances: Mapping[str, str]) -> None:
        """Record the images' appearances, by key, so that their edits can follow them without the thumbnails."""
        for edit in list(self):
            if (
                isinstance(edit, Correction | Finished)
                and appearances.get(edit.key, edit.appearance) != edit.appearance
            ):
                table, entry = self._place(edit)
                table[entry] = replace(edit, appearance=appearances[edit.key])

    def is_finished(self, key: str) -> bool:
        """Return whether the user has marked the image as complete."""
        return key in self.finishes and self.finishes[key].done

    def _shut(self, box: Correction) -> bool:
        """Return whether a confirmed box was not in the picture when its image was finished."""
        return box.yes and not box.withdrawn and self.is_finished(box.key) and box.at < self.finishes[box.key].at

    def on(self, key: str) -> list[Correction]:
        """Return the confirmed and the deleted boxes that count on an image."""
        return [box for box in self.boxes.get(key, {}).values() if not box.withdrawn and not self._shut(box)]

    def changed_at(self, key: str) -> int:
        """Return the time of an image's latest edit, or 0."""
        finish = [self.finishes[key].at] if key in self.finishes else []
        return max([0, *finish, *(box.at for box in self.boxes.get(key, {}).values())])

    def naming(self, given: Iterable[str], threshold: float) -> Naming:
        """Return the present classes: the `given` ones of the examples, tags or model, and those with a box."""
        used = dict.fromkeys(box.label for key in self.boxes for box in self.on(key) if box.yes)
        own = {name: one.threshold for name, one in self.thresholds.items() if one.threshold is not None}
        return Naming(list(given), used, {label: one.name for label, one in self.names.items()}, own, threshold)


def _coinciding(box: Correction, others: list[Correction]) -> list[Correction]:
    places = np.reshape([(other.xyxy, other.origin or other.xyxy) for other in others], (-1, 4))
    overlaps = iou(np.array([box.xyxy]), places).reshape(-1, 2).max(1)
    return [other for other, overlap in zip(others, overlaps, strict=True) if overlap > SAME_BOX]


def _replaces(later: Correction, earlier: Correction) -> bool:
    """Decide between two corrections whose boxes nearly coincide."""
    if later.yes:
        return earlier.yes or earlier.label == later.label
    # To mend a box, users draw it again and reject the old one. So only a rejection of the very box undoes a drawn one.
    very_box = np.allclose(earlier.xyxy, later.xyxy, rtol=0, atol=ROUNDING)
    return earlier.label == later.label and (very_box or not earlier.new)
