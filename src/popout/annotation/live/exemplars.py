"""Choosing each class's exemplars among the confirmed boxes.

New exemplars outdate every image's suggestions. So a class takes each of its first few boxes at once, and after that
chooses again only when its number of boxes has grown by half.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, zip_longest

from popout.annotation.corrections import Correction
from popout.annotation.live.session import Session
from popout.annotation.live.suggestions import SETTLED, Search
from popout.annotation.predictions import OBJECT
from popout.errors import InputError
from popout.io.exemplars import read_exemplar
from popout.io.labels.entry import Box
from popout.io.limits import MAX_CLASSES, MAX_EXEMPLARS
from popout.structures.concept import Concept, Exemplar

EXEMPLARS = 8  # Boxes that a class takes. More take longer to encode, and gain little.
MIN_SIDE = 2  # Pixels. A thinner box shows nothing to look for.

Place = tuple[str, Box]  # An image's key, and a box on it.


@dataclass(frozen=True)
class Plan:
    """What the images should be searched for now."""

    search: Search
    places: Mapping[str, tuple[Place, ...]]  # The exemplars by label, of the classes that the model doesn't know.
    own_classes: bool  # Whether a trained model's classes are sought too.


def make_plan(session: Session, fingerprint: str, own_classes: Collection[str]) -> Plan:
    """Choose the exemplars of every class but the model's `own_classes`."""
    boxes: dict[str, list[Correction]] = defaultdict(list)
    with session.lock:
        naming = session.naming
        for box in chain.from_iterable(
            session.edits.on(key) for key in session.edits.boxes if session.indices.get(key)
        ):
            if box.yes and box.at and min(box.xyxy[2] - box.xyxy[0], box.xyxy[3] - box.xyxy[1]) >= MIN_SIDE:
                boxes[box.label].append(box)
    sought = [label for label in naming.labels if naming.name_of(label) not in (None, OBJECT) or label in session.given]
    sought = [label for label in sought if label not in own_classes and (boxes[label] or label in session.examples)]
    if len(sought) + len(own_classes) > MAX_CLASSES:
        session.report(InputError(f"popout suggests boxes for the first {MAX_CLASSES} classes only"))
    places = {label: _choose(boxes[label]) for label in sought[: MAX_CLASSES - len(own_classes)]}
    young = {label: _hash(some) for label, some in places.items() if len(some) < EXEMPLARS}
    states = dict.fromkeys([*own_classes, *places], SETTLED) | young | dict.fromkeys(session.examples, SETTLED)
    states = {label: states[label] for label in [*own_classes, *places]}
    return Plan(Search(fingerprint, _hash((fingerprint, sorted(places.items()))), states), places, bool(own_classes))


def _choose(boxes: Sequence[Correction]) -> tuple[Place, ...]:
    """Pick exemplars from as many images as possible, and from the latest first."""
    count = min(len(boxes), 4)
    while count >= 4 and count * 3 // 2 <= len(boxes):
        count = count * 3 // 2
    by_image = defaultdict(list)
    for box in boxes[:count]:
        by_image[box.key].append((box.key, box.xyxy))
    in_turns = chain.from_iterable(zip_longest(*reversed(by_image.values())))
    return tuple(filter(None, in_turns))[:EXEMPLARS]


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Concepts:
    """Builds a plan's concepts. An unchanged one stays the same object, so the model keeps its work on it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._built: dict[str, tuple[dict[Place, Exemplar | None], Concept]] = {}
        self._read = lru_cache(1)(session.library.read)

    def __call__(self, plan: Plan) -> dict[str, Concept]:
        """Return the concepts, by label."""
        for label, places in plan.places.items():
            old = self._built[label][0] if label in self._built else {}
            if label not in self._built or old.keys() != set(places):
                given = self._session.examples.get(label, Concept(()))
                cut = {place: old.get(place) or self._exemplar(place) for place in sorted(places)}
                own = tuple(filter(None, cut.values()))
                self._built[label] = cut, Concept((*given.like[: MAX_EXEMPLARS - len(own)], *own), given.unlike, label)
        return {label: concept for label in plan.places if (concept := self._built[label][1]).like}

    def _exemplar(self, place: Place) -> Exemplar | None:
        session, (key, xyxy) = self._session, place
        try:
            return read_exemplar(self._read(session.library.images[session.indices[key][0]]), xyxy)
        except InputError as error:
            session.report(InputError(f"a box can't serve as an exemplar: {error}"))
            return None
