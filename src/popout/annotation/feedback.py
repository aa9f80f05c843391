"""What the user's boxes do: they become exemplars, and they take the place of suggestions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from popout.annotation.corrections import Correction
from popout.annotation.image_files import ImageFile
from popout.annotation.naming import Naming
from popout.annotation.predictions import Predictions
from popout.errors import InputError, OnError
from popout.io.exemplars import read_exemplar
from popout.io.exports.export import Label
from popout.io.images import read_image
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.boxes import area, intersection, iou
from popout.structures.concept import Concept

# A class with fewer exemplars than this also takes confirmed boxes. Past that, they aren't worth a new search.
ENOUGH_EXEMPLARS = 4
SAME_OBJECT = 0.5  # The IoU above which two boxes are on one object.
# They are also on one object if this share of the smaller lies in the larger, and it has this share of its area.
MIN_INSIDE, MIN_AREA_RATIO = 0.85, 0.4
REJECTED_PLACE = 0.75  # A rejection of version 1 covers boxes above this IoU, since a box may only have fitted badly.


def with_exemplars(
    concepts: dict[str, Concept], corrections: Iterable[Correction], images: Mapping[str, ImageFile], on_error: OnError
) -> dict[str, Concept]:
    """Return `concepts` with the drawn, named and confirmed boxes added as exemplars. `images` are by key.

    A box that is an exemplar already, as in the concepts that an earlier run saved, is not added again.
    """
    grown = dict(concepts)
    for correction in sorted(corrections, key=lambda correction: not correction.new):
        old = grown.get(correction.label, Concept((), (), correction.label))
        if correction.yes and len(old.like) < (MAX_EXEMPLARS if correction.new else ENOUGH_EXEMPLARS):
            try:
                exemplar = read_exemplar(read_image(images[correction.key].path), correction.xyxy)
            except InputError as error:
                on_error(InputError(f"a corrected box can't serve as an exemplar: {error}"))
                continue
            if all(exemplar.crop.rgb.tobytes() != other.crop.rgb.tobytes() for other in old.like):
                grown[correction.label] = replace(old, like=(*old.like, exemplar))
    return dict(sorted(grown.items()))


def covered(found: Predictions, corrections: Sequence[Correction]) -> np.ndarray:
    """Return (N, M) bool: whether each of N suggestions is settled by each of M corrections.

    An edited suggestion settles itself alone, however much its neighbours overlap it. A box that the user drew, or one
    from an earlier search, has no such partner, and so settles the suggestions on its object and at its `origin`.
    `editor/edits.js` has the same rule.
    """
    xyxy = np.reshape([one.xyxy for one in corrections], (-1, 4))
    origins = np.reshape([one.origin or (0, 0, 0, 0) for one in corrections], (-1, 4))
    same_class = found.labels[:, None] == np.array([one.label for one in corrections], object)
    rejected = same_class & (iou(found.xyxy, xyxy) > REJECTED_PLACE)
    by_place = np.where([one.yes for one in corrections], _same_object(found.xyxy, xyxy), rejected)
    by_place |= iou(found.xyxy, origins) > SAME_OBJECT
    if found.ids is None:
        return by_place
    by_identity = found.ids[:, None] == np.array([one.id for one in corrections], object)
    return np.where(by_identity.any(0), by_identity, by_place)


def _same_object(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (N, M) bool: whether each of the boxes `a` (N, 4) is on the same object as each of `b` (M, 4)."""
    smaller, larger = np.minimum.outer(area(a), area(b)), np.maximum.outer(area(a), area(b))
    nested = (intersection(a, b) >= MIN_INSIDE * smaller) & (smaller >= MIN_AREA_RATIO * larger)
    return nested | (iou(a, b) > SAME_OBJECT)


def final_labels(found: Predictions, corrections: Sequence[Correction], finished: bool, naming: Naming) -> list[Label]:
    """Return what an export holds of an image: the confirmed boxes, and then the suggestions that stand, best first.

    The labels of `found` and of the `corrections` are the classes' names.
    """
    labels = [
        Label(one.label, tuple(np.minimum(one.xyxy, found.size * 2).tolist()), 1.0, confirmed=True, id=one.id)
        for one in corrections
        if one.yes
    ]
    unsettled = [] if finished else found[~covered(found, corrections).any(1)].as_labels()
    return labels + [label for label in unsettled if label.score >= naming.threshold(label.name)]
