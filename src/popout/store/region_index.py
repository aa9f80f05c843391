"""A faiss index of unit vectors in 4 bits a channel, which is searched where it lies in a file."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from popout.store.image_index import import_faiss

RANGE_IN_DEVIATIONS = 2.7  # The 16 levels span this many standard deviations of a unit vector's entries, each way.
CLUSTERS = 256  # Inverted lists of a clustered index.
MIN_PROBES = 8  # Lists that a search reads, at least.
CHUNK = 16384  # Vectors that are decoded at a time.

Entries = tuple[np.ndarray, np.ndarray]  # Ids (N,) and their vectors (N, D). Several vectors may share an id.


@dataclass(frozen=True)
class RegionIndex:
    """An inverted-file index. Its quantiser is fixed, so vectors move between indexes without loss."""

    index: Any
    memory: np.ndarray | None = None  # The bytes that `index` points into, which must outlive it.

    @classmethod
    def build(cls, entries: Iterable[Entries], width: int, sample: np.ndarray | None = None) -> RegionIndex:
        """Index vectors of `width` channels. With a `sample` of them they are clustered, and otherwise in one list."""
        faiss, centres = import_faiss(), np.zeros((1, width), np.float32)
        if sample is not None:
            clustering = faiss.Kmeans(width, CLUSTERS, niter=8, spherical=True, min_points_per_centroid=1)
            clustering.train(sample)
            centres = clustering.centroids
        coarse = faiss.IndexFlatIP(width)
        coarse.add(centres)
        levels = faiss.ScalarQuantizer.QT_4bit_uniform
        index = faiss.IndexIVFScalarQuantizer(coarse, width, len(centres), levels, faiss.METRIC_INNER_PRODUCT, False)
        # faiss rounds down, and decodes to the middle of a level. So its top level lies beyond the range that it gets.
        limit = RANGE_IN_DEVIATIONS / math.sqrt(width)
        index.train(np.array([[-limit] * width, [limit * 7 / 8] * width], np.float32))
        for ids, vectors in entries:
            index.add_with_ids(vectors.astype(np.float32, copy=False), ids.astype(np.int64, copy=False))
        return cls(index)

    @classmethod
    def open(cls, memory: np.ndarray) -> RegionIndex:
        """Use the bytes from `to_bytes` in place. If they are a mapped file, a search reads only the lists it needs."""
        faiss = import_faiss()
        return cls(faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(memory), len(memory))), memory)

    def to_bytes(self) -> np.ndarray:
        """Return the index in faiss's own format, as uint8."""
        return import_faiss().serialize_index(self.index)

    def __len__(self) -> int:
        return self.index.ntotal

    def entries(self, new_ids: np.ndarray, stride: int = 1) -> Iterator[Entries]:
        """Yield each `stride`th vector, under the id that `new_ids` lists for its own. Those with -1 are left out."""
        faiss, lists = import_faiss(), self.index.invlists
        for number in range(self.index.nlist):
            if count := lists.list_size(number):
                ids = new_ids[faiss.rev_swig_ptr(lists.get_ids(number), count)]
                codes = faiss.rev_swig_ptr(lists.get_codes(number), count * lists.code_size).reshape(count, -1)
                kept = np.flatnonzero(ids >= 0)[::stride]
                for start in range(0, len(kept), CHUNK):
                    chosen = kept[start : start + CHUNK]
                    yield ids[chosen], self.index.sq.decode(codes[chosen])

    def search(self, vector: np.ndarray, count: int, allowed: np.ndarray, share: float) -> Entries:
        """Return the ids and cosines of up to `count` vectors that are nearest to `vector` (D,), best first.

        `allowed` has a bool for each id. About this `share` of the lists is read, so that 1 gives the exact answer.
        """
        faiss, bitmap = import_faiss(), np.packbits(allowed, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        probes = min(self.index.nlist, max(MIN_PROBES, math.ceil(share * self.index.nlist)))
        wanted = max(1, min(int(count), len(self)))
        options = faiss.SearchParametersIVF(sel=selector, nprobe=probes)
        (cosines,), (ids,) = self.index.search(vector[None].astype(np.float32), wanted, params=options)
        return ids[ids >= 0], cosines[ids >= 0]
