"""The model's predictions for one image. Labels for any threshold and format are worked out from them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load, save

from popout.io.exports.export import Label
from popout.structures.boxes import area

OBJECT = "object"  # The class of a discovered box.


@dataclass(frozen=True)
class Predictions:
    """N candidate boxes in one image. Indexing selects boxes, as with an array."""

    size: tuple[int, int]  # The upright image's width and height.
    seconds: float  # The time that the model took.
    labels: np.ndarray  # (N,) class names
    xyxy: np.ndarray  # (N, 4), in pixels
    scores: np.ndarray  # (N,), from 0 to 1
    descriptions: np.ndarray  # (N, D), from `Model.describe`
    appearance: str = ""  # The hash of the image's thumbnail.
    ids: np.ndarray | None = None  # (N,) identities, from `identified`.

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray | slice | list[int]) -> Predictions:
        kept = np.arange(len(self))[index]
        arrays = {name: getattr(self, name)[kept] for name in ("labels", "xyxy", "scores", "descriptions")}
        return replace(self, ids=None if self.ids is None else self.ids[kept], **arrays)

    def identified(self) -> Predictions:
        """Return a copy in which each box has an identity. A box keeps that when it is rescored, moved or renamed."""
        contents = (repr((label, box)) for label, box in zip(self.labels, self.xyxy.tolist(), strict=True))
        return replace(self, ids=np.array([hashlib.sha256(c.encode()).hexdigest()[:12] for c in contents], object))

    def renamed(self, name_of: Callable[[str], str | None]) -> Predictions:
        """Return a copy with each label changed by `name_of`, and without the boxes for which that gives None."""
        names = np.array([name_of(label) for label in self.labels], object)
        return replace(self, labels=names)[names.astype(bool)]

    def shifted(self, logits: np.ndarray) -> Predictions:
        """Return a copy in which the (N,) `logits` are added to the logits of the scores."""
        odds = np.exp(logits.clip(-30, 30))
        return replace(self, scores=self.scores * odds / (1 + self.scores * (odds - 1)))

    def rounded(self) -> Predictions:
        """Return a copy with the digits that the editor gets, so that it and an export decide every box alike."""
        xyxy = self.xyxy.astype(float).round(2)
        rounded = replace(self, xyxy=xyxy, scores=self.scores.astype(float).round(4))
        return rounded[(xyxy[:, 2:] > xyxy[:, :2]).all(1)]

    def as_labels(self) -> list[Label]:
        """Return the boxes as labels to export, best first."""
        ids = [""] * len(self) if self.ids is None else self.ids
        return [
            Label(self.labels[i], tuple(self.xyxy[i].tolist()), float(self.scores[i]), id=ids[i])
            for i in np.argsort(-self.scores, kind="stable").tolist()
        ]

    def to_bytes(self) -> bytes:
        """Serialise as safetensors, with the descriptions in half precision."""
        text = json.dumps([self.size, self.seconds, self.labels.tolist(), self.appearance]).encode()
        arrays = {"xyxy": self.xyxy, "scores": self.scores, "descriptions": self.descriptions.astype(np.float16)}
        return save(arrays | {"text": np.frombuffer(text, np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Predictions:
        """Read what `to_bytes` wrote."""
        arrays = load(content)
        (width, height), seconds, labels, appearance = json.loads(arrays["text"].tobytes())
        boxes = np.array(labels, object), arrays["xyxy"], arrays["scores"], arrays["descriptions"].astype(np.float32)
        return cls((width, height), seconds, *boxes, appearance)


def unit(descriptions: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Subtract the (D,) `centre` from (N, D) `descriptions`, and scale each to unit length."""
    apart = descriptions - centre
    return apart / (np.linalg.norm(apart, axis=-1, keepdims=True) + 1e-9)


def log_sides(xyxy: np.ndarray) -> np.ndarray:
    """For (N, 4) boxes, return the (N,) logarithms of the sides of squares with the same areas."""
    return np.log(area(xyxy) + 1) / 2
