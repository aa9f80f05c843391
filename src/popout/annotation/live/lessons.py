"""Keeping the rescoring up to date with the user's edits."""

import hashlib

import numpy as np

from popout.annotation.live.session import Session
from popout.annotation.predictions import Predictions
from popout.annotation.rescoring import Rescorer, Reviewed

LATEST_IMAGES = 100  # The scores learn from this many of the images that were edited last.


class Lessons:
    """What the edits have taught about one model's candidates. Another model errs differently, so it starts afresh."""

    def __init__(self, session: Session, fingerprint: str) -> None:
        self._session, self._fingerprint = session, fingerprint
        self._asked: object = None
        self._version, self._rescorer = "", Rescorer([], [], np.zeros(1))

    def __call__(self) -> tuple[str, Rescorer]:
        """Return a hash of the edits that teach, and what they have taught. The open image teaches once it is left."""
        session, edits = self._session, self._session.edits
        with session.lock:
            if self._asked == (asked := (session.edit_count, session.open_index)):
                return self._version, self._rescorer
            naming = session.naming
            ours = [key for key, found in session.suggestions.items() if found.search.model == self._fingerprint]
            left = [key for key in ours if session.open_index not in session.indices[key] or edits.is_finished(key)]
            times = sorted((at, key) for key in left if (at := edits.changed_at(key)))[-LATEST_IMAGES:]
            taught = {key: (naming.named(edits.on(key)), edits.is_finished(key)) for _, key in times}
        lesson = self._fingerprint, times, [naming.name_of(label) for label in naming.labels]

        def candidates(key: str) -> list[Predictions]:
            found = session.store.read_described(key, "candidates")
            return [found.identified().renamed(naming.name_of)] if found else []

        if (version := hashlib.sha256(repr(lesson).encode()).hexdigest()[:16]) != self._version:
            reviewed = [Reviewed(found, *taught[key]) for key in taught for found in candidates(key)]
            described = np.concatenate([one.found.descriptions for one in reviewed] or [np.zeros((0, 1))])
            others = (found for key in ours for found in candidates(key))
            self._rescorer = Rescorer(reviewed, others, described.sum(0) / max(len(described), 1))
        self._asked, self._version = asked, version
        return version, self._rescorer
