"""Drawing exemplars for training episodes: all from one class, and never from the query's own image."""

import numpy as np

from popout.training.dataset import MIN_CLASS_IMAGES
from popout.training.feature_store import CropStore

EXEMPLAR_COUNTS = (1, 1, 2, 3, 4, 4, 4, 8, 16)
COUNTER_EXAMPLE_COUNTS = (0, 0, 0, 0, 1, 4)
FORGOTTEN_SHARES = (0.0, 0.3, 0.6)


class Episodes:
    def __init__(self, crops: CropStore, random: np.random.Generator) -> None:
        self.random, self.copies = random, crops.copies
        self.sources, labels = np.array(crops.sources), np.array(crops.labels, object)
        pools = {label: np.flatnonzero(labels == label) for label in sorted(set(filter(None, crops.labels)))}
        self.pools = {label: pool for label, pool in pools.items() if len(set(self.sources[pool])) >= MIN_CLASS_IMAGES}
        self.classes = list(self.pools)
        self.background = np.flatnonzero([label is None for label in crops.labels])

    def counts(self) -> tuple[int, int]:
        """How many exemplars and counter-examples every concept of one step gets."""
        unlike = self.random.choice(COUNTER_EXAMPLE_COUNTS) if len(self.classes) > 1 else 0
        return int(self.random.choice(EXEMPLAR_COUNTS)), int(unlike)

    def forgotten_share(self) -> float:
        """Of the memory's classes. A concept whose class is forgotten stands in for one that training never saw."""
        return float(self.random.choice(FORGOTTEN_SHARES))

    def objects(self, label: str, count: int, not_from: str | None = None) -> np.ndarray:
        pool = self.pools[label]
        pool = pool[self.sources[pool] != not_from] if not_from else pool
        return self.random.choice(pool, count, replace=len(pool) < count)

    def copies_of(self, objects: np.ndarray) -> np.ndarray:
        return self.random.integers(self.copies, size=objects.shape)

    def some(self, classes: list[str], count: int) -> list[str]:
        return [classes[i] for i in self.random.permutation(len(classes))[:count]]
