"""The cache of a job's predictions. Each image is stored as it is done, so a job can stop anywhere and go on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from popout.annotation.predict import Predicted, PredictionTask, Traced
from popout.annotation.predictions import Predictions
from popout.annotation.thumbnails import Thumbnails
from popout.store.cache import Store
from popout.structures.saving import write_atomically

OUTLINES = "-outlines"  # It follows an image's key, in the key of that image's outlines.


class PredictionCache:
    """The predictions, thumbnails and outlines for one task, by image key.

    A cluster's workers may differ in their arithmetic, so there is a store for each precision. The cache reads those
    of the given `precisions`, and of any other that it is given predictions in.
    """

    def __init__(self, work: Path, thumbnails: Thumbnails, task: PredictionTask, precisions: Iterable[str]) -> None:
        self._root, self._thumbnails, self._task = work / "predictions", thumbnails, task
        self._concepts = [hashlib.sha256(concept.to_bytes()).hexdigest() for concept in task.concepts]
        self._concepts += ["own classes"] * task.own_classes
        self._stores: dict[str, Store] = {}
        self._entries: dict[str, tuple[Store, str] | None] = {}  # Each image's store and appearance, once checked.
        for precision in precisions:
            self._store(precision)

    @property
    def precisions(self) -> list[str]:
        """The precisions whose predictions the cache reads."""
        return list(self._stores)

    def __contains__(self, key: str) -> bool:
        """Whether the image has intact predictions and an intact thumbnail."""
        if key not in self._entries:
            self._entries[key] = next(filter(None, (self._check(store, key) for store in self._stores.values())), None)
        return self._entries[key] is not None

    def read(self, key: str) -> Predictions:
        """Return the predictions of an image that is in the cache."""
        return Predictions.from_bytes(self._entry(key)[0].read(key) or b"")

    def appearance(self, key: str) -> str:
        """Return the hash of the thumbnail of an image that is in the cache."""
        return self._entry(key)[1]

    def size(self, key: str) -> int:
        """Return the bytes of disk that an image's predictions, outlines and thumbnail take."""
        store = self._entry(key)[0]
        files = store.path(key), store.path(key + OUTLINES), self._thumbnails.path(key)
        return sum(file.stat().st_size for file in files if file.exists())

    def traced(self, key: str) -> Traced:
        """Return the outlines that have been made so far for an image that is in the cache."""
        outlines, seconds = json.loads(self._entry(key)[0].read(key + OUTLINES) or "[[], 0]")
        return Traced({tuple(box): outline for box, outline in outlines}, seconds)

    def add_traced(self, key: str, new: Traced) -> None:
        """Store more outlines for an image that is in the cache."""
        old = self.traced(key)
        stored = [list((old.outlines | new.outlines).items()), old.seconds + new.seconds]
        self._entry(key)[0].write(key + OUTLINES, json.dumps(stored).encode())

    def write(self, key: str, predicted: Predicted) -> None:
        """Store what a worker returned for an image."""
        write_atomically(self._thumbnails.path(key), predicted.thumbnail)
        self._store(predicted.precision).write(key, predicted.predictions)
        self._entries.pop(key, None)

    def _store(self, precision: str) -> Store:
        if precision not in self._stores:
            self._stores[precision] = Store.for_computation(
                self._root, self._task.fingerprint, precision, self._concepts
            )
        return self._stores[precision]

    def _check(self, store: Store, key: str) -> tuple[Store, str] | None:
        if (content := store.read(key)) is None:
            return None
        found = Predictions.from_bytes(content)
        return (store, found.appearance) if self._thumbnails.appearance(key) == found.appearance else None

    def _entry(self, key: str) -> tuple[Store, str]:
        if key not in self or not (entry := self._entries[key]):
            raise KeyError(key)
        return entry
