"""Telling the odd boxes for the editor's grid of crops, from the descriptions that the model has stored."""

from dataclasses import replace
from typing import Any

import numpy as np

from popout.annotation.live.session import Session
from popout.annotation.oddness import Oddness, described
from popout.annotation.predictions import Predictions


def box_oddness(session: Session) -> dict[str, dict[str, float]]:
    """Return how odd each box is for its class, by its image's key and its identity, where it has been described."""
    with session.lock:
        keys = [key for key in session.suggestions.keys() | session.edits.boxes.keys() if session.indices.get(key)]

    def boxes(key: str) -> Predictions | None:
        parts = list(filter(None, (session.store.read_described(key, part) for part in ("confirmed", "candidates"))))
        if not parts:
            return None
        names = ("labels", "xyxy", "scores", "descriptions")
        arrays: dict[str, Any] = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
        joined = replace(parts[0], **arrays)
        return described(session.labels(session.library.images[session.indices[key][0]]), joined)

    oddness = Oddness(filter(None, map(boxes, keys)))
    return {key: oddness(found) for key in keys if (found := boxes(key))}
