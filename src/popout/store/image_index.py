"""Finding the corpus's images that are most like a given one, in a faiss index.

No other module imports faiss, and this one does so only to build or search an index. So `find` never loads it.
"""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from popout.errors import InputError
from popout.structures.saving import write_atomically

INDEX_FILE = "corpus.faiss"
UNIT_RANGE = 0.4  # The entries of a unit embedding lie within this of zero.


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

    @classmethod
    def build(cls, vectors: Iterable[np.ndarray], by_cosine: bool) -> ImageIndex:
        """Index `vectors` (D,) in one pass: unit ones `by_cosine` in 8 bits, and others by distance in 16."""
        faiss, index = import_faiss(), None
        for vector in vectors:
            if index is None and by_cosine:
                size, quantiser = len(vector), faiss.ScalarQuantizer.QT_8bit_uniform
                index = faiss.IndexScalarQuantizer(size, quantiser, faiss.METRIC_INNER_PRODUCT)
                index.train(np.array([[-UNIT_RANGE] * size, [UNIT_RANGE] * size], np.float32))
            elif index is None:
                index = faiss.IndexScalarQuantizer(len(vector), faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2)
            index.add(vector[None])
        if index is None:
            raise InputError("none of the images can be read")
        return cls(faiss.serialize_index(index))

    @cached_property
    def _index(self) -> Any:
        """The index, which the first search opens."""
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
    def load(cls, folder: Path) -> ImageIndex:
        """Read the index from a model's folder."""
        return cls(np.fromfile(folder / INDEX_FILE, np.uint8))
