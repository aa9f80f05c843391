"""Finding the corpus's images that are most like a given one, in a faiss index."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from popout.structures.saving import write_atomically

INDEX_FILE = "corpus.faiss"


def import_faiss() -> Any:
    """Import faiss. On macOS it has its own copy of OpenMP, which crashes beside torch's if it starts threads."""
    if macos := sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss

    if macos:
        faiss.omp_set_num_threads(1)
    return faiss


@dataclass(frozen=True)
class ImageIndex:
    """A faiss index of one vector for each image of a corpus."""

    stored: np.ndarray  # The index, serialised.

    @cached_property
    def _index(self) -> Any:
        """The first search opens it, so that `find` never pays for importing faiss."""
        return import_faiss().deserialize_index(self.stored)

    def similar(self, vector: np.ndarray, count: int, same: float, max_copies: int) -> np.ndarray:
        """Return the numbers of the `count` images nearest to `vector` (D,). An image is never its own neighbour.

        Up to `max_copies` images are passed over if their cosine, or squared distance, is as near as `same`. If more
        are that near, they are frames of one scene, and count as neighbours.
        """
        faiss = import_faiss()
        (values,), (numbers,) = self._index.search(vector[None], min(count + max_copies, self._index.ntotal))
        near = values <= same if self._index.metric_type == faiss.METRIC_L2 else values >= same
        return numbers[near[:max_copies].sum() :][:count]

    def nearest(self, vector: np.ndarray) -> float:
        """Return the cosine, or the squared distance, from `vector` (D,) to the nearest image."""
        return float(self._index.search(vector[None], 1)[0][0, 0])

    def save(self, folder: Path) -> None:
        """Write the index into a model's folder."""
        write_atomically(folder / INDEX_FILE, self.stored.tobytes())

    @classmethod
    def load(cls, folder: Path) -> "ImageIndex":
        """Read the index from a model's folder."""
        return cls(np.fromfile(folder / INDEX_FILE, np.uint8))
