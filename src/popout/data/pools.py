"""Drawing exemplars for training episodes: all from one class, and never from the query's own image."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from popout.data.dataset import MIN_CLASS_IMAGES


class Pools:
    """The numbers of the objects of each class that enough images show.

    `labels` gives each object's class, or None for background, and `sources` the key of its image.
    """

    def __init__(self, labels: Sequence[str | None], sources: Sequence[str], random: np.random.Generator) -> None:
        self.sources, self.random, members = np.array(sources), random, defaultdict(list)
        for number, label in enumerate(labels):
            members[label].append(number)
        self.background = np.array(members.pop(None, []), int)
        self.pools = {
            str(label): np.array(pool)
            for label, pool in members.items()
            if len(set(self.sources[pool])) >= MIN_CLASS_IMAGES
        }
        self.classes = sorted(self.pools)

    def objects(self, label: str, count: int, not_from: str | None = None) -> np.ndarray:
        """Draw the numbers (count,) of objects of one class, leaving out the image whose key is `not_from`."""
        pool = self.pools[label]
        pool = pool[self.sources[pool] != not_from] if not_from else pool
        return self.random.choice(pool, count, replace=len(pool) < count)

    def some(self, classes: Sequence[str], count: int) -> list[str]:
        """Draw up to `count` different ones of the `classes`."""
        return [classes[i] for i in self.random.permutation(len(classes))[:count].tolist()]

    def others(self, labels: Collection[str], count: int) -> list[str]:
        """Draw up to `count` classes that aren't in `labels`."""
        return self.some([label for label in self.classes if label not in labels], count)
