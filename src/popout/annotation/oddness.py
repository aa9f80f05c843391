"""How little a box looks like the rest of its class. The editor's grid of crops shows the oddest first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from popout.annotation.feedback import SAME_OBJECT
from popout.annotation.predictions import Predictions, unit
from popout.io.exports.export import Label
from popout.structures.boxes import iou


def described(labels: Sequence[Label], found: Predictions) -> Predictions:
    """Return the `labels`, each with the description of the box in `found` that fits it. Others are left out."""
    xyxy = np.reshape([label.xyxy for label in labels], (-1, 4))
    if not len(found) or not found.descriptions.shape[1]:
        return found.identified()[:0]
    overlaps = iou(xyxy, found.xyxy)
    names, ids = (np.array([getattr(label, field) for label in labels], object) for field in ("name", "id"))
    return replace(found[overlaps.argmax(1)], labels=names, xyxy=xyxy, ids=ids)[overlaps.max(1) > SAME_OBJECT]


class Oddness:
    """Compares boxes with the mean description of each class."""

    def __init__(self, images: Iterable[Predictions]) -> None:
        members, counts = defaultdict(lambda: np.zeros(1)), defaultdict(int)  # type: ignore[var-annotated]
        for found in images:
            for name, description in zip(found.labels, found.descriptions, strict=True):
                members[name], counts[name] = members[name] + description, counts[name] + 1
        self._names, means = np.array(list(members), object), np.array([members[n] / counts[n] for n in members])
        # Look-alike classes differ little beside what they share, so that is taken away. One class has nothing to lose.
        self._centre = means.mean(0) if len(means) > 1 else np.zeros(1)
        self._means = unit(means, self._centre) if members else means

    def __call__(self, found: Predictions) -> dict[str, float]:
        """Return each box's cosine to the nearest other class less that to its own, by its identity."""
        if not len(found) or not len(self._names):
            return {}
        assert found.ids is not None
        cosines, own = unit(found.descriptions, self._centre) @ self._means.T, found.labels[:, None] == self._names
        odd = (cosines * ~own).max(1) - (cosines * own).sum(1)
        return dict(zip(found.ids, odd.round(3).tolist(), strict=True))
