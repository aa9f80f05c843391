"""Finding the corpus's images that are most like a given one, in a faiss index."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

INDEX_FILE = "corpus.faiss"
SIMILAR_IMAGES = 20  # as in the paper
COPIES = 4  # of one photograph. More images that are as near show one scene, and count as neighbours.


@dataclass(frozen=True)
class ImageIndex:
    stored: np.ndarray  # faiss's bytes

    @cached_property
    def _index(self) -> Any:
        """Opened by the first search, so that `find` never pays for importing faiss."""
        import faiss

        return faiss.deserialize_index(self.stored)

    def similar(self, vector: np.ndarray, same: float) -> np.ndarray:
        """The numbers of the nearest images. An image is never its own neighbour.

        `same` is the cosine, or the squared distance, from which two images may be one photograph, saved again.
        """
        import faiss

        (values,), (numbers,) = self._index.search(vector[None], min(SIMILAR_IMAGES + COPIES, self._index.ntotal))
        near = values <= same if self._index.metric_type == faiss.METRIC_L2 else values >= same
        return numbers[near[:COPIES].sum() :][:SIMILAR_IMAGES]

    def nearest(self, vector: np.ndarray) -> float:
        """The cosine, or the squared distance, to the nearest image."""
        return float(self._index.search(vector[None], 1)[0][0, 0])

    def save(self, folder: Path) -> None:
        self.stored.tofile(folder / INDEX_FILE)

    @classmethod
    def load(cls, folder: Path) -> "ImageIndex":
        return cls(np.fromfile(folder / INDEX_FILE, np.uint8))
