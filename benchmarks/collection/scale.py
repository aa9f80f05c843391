"""The look-up alone, in stores of up to 1,000,000 images.

    python -m benchmarks.collection.scale STORE SCRATCH

The vectors are synthetic: each is a real region from STORE, mixed with half of another. The first 100,000 images are
added as `popout search` adds them. The million is ten copies of their segments under other keys, which a look-up must
read as it would any others. The queries are real regions of images that gave no vector. SCRATCH needs 6 GB.
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from popout.retrieval.collection import look_up
from popout.retrieval.options import MIN_CHECKS, RegionConfig
from popout.store import segments
from popout.store.segments import SUFFIX, VIEW, Segment, SegmentStore

STEP, BUILT, COPIES = 4000, 100_000, 10  # Images in one addition, images that are built, and copies of those.
QUERIES, SPACE = 20, "synthetic"


def real_regions(store: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a store's regions: those of most views, and one from each of QUERIES others."""
    parts, first = [], 0
    for segment in map(Segment.read, sorted(store.rglob(f"*{SUFFIX}"))):
        parts += list(segment.regions.entries(first + np.arange(len(segment.views))))
        first += len(segment.views)
    ids, vectors = map(np.concatenate, zip(*parts, strict=True))
    return vectors[ids >= QUERIES], vectors[np.unique(ids, return_index=True)[1][:QUERIES]]


def grow(store: SegmentStore, real: np.ndarray, first: int, count: int) -> None:
    """Add `count` synthetic images, whose keys start at `first`."""
    main, other = np.random.default_rng(first).integers(len(real), size=(2, count * RegionConfig.regions))
    vectors, views = real[main] + 0.5 * real[other], np.zeros(count, VIEW)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    views["file"], views["total"] = first + np.arange(count), 1
    store.add(views, np.split(vectors, count))


def measure(root: Path, queries: np.ndarray) -> str:
    """Return the cells of a store's row. This runs in a new process, so that the memory is the look-up's own."""
    store = SegmentStore(root, SPACE, queries.shape[1])
    selection, times, found = store.select(lambda views: views["total"] == 1), [], []
    for query in queries:
        start = time.perf_counter()
        found.append(look_up(selection, query, MIN_CHECKS))
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            after_one = psutil.Process().memory_info().rss
    memory, recall = psutil.Process().memory_info(), ""
    if selection.count <= BUILT:  # Copies would tie.
        with mock.patch.object(segments, "SCANNED_REGIONS", 10**12):
            exact = [look_up(selection, query, 10) for query in queries]
        recall = f"{100 * np.mean([one in near for best, near in zip(exact, found, strict=True) for one in best]):.0f}"
    disk = sum(file.stat().st_size for file in root.rglob("*")) / selection.count
    return (
        f"| {selection.count:,} | {1000 * statistics.median(times):.0f} | {recall} | {disk / 1e3:.1f} | "
        f"{after_one / 1e9:.2f} | {memory.rss / 1e9:.2f} | {(memory.rss - memory.shared) / 1e9:.2f} |"
    )


def build(real: np.ndarray, scratch: Path) -> list[Path]:
    """Build the three stores below `scratch`, unless they are there, and return their folders."""
    roots = [scratch / str(size) for size in (STEP, BUILT, COPIES * BUILT)]
    if not roots[-1].exists():
        small, built, copied = (SegmentStore(root, SPACE, real.shape[1]) for root in roots)
        grow(small, real, 0, STEP)
        for first in range(0, BUILT, 5 * STEP):
            grow(built, real, first, 5 * STEP)
        for segment in built.select(lambda views: views["total"] == 1).segments:
            for copy in range(COPIES):
                views = segment.views.copy()
                views["file"] += copy * BUILT
                copied.write(views, segment.regions)
    return roots


if __name__ == "__main__":
    regions, asked = real_regions(Path(sys.argv[1]))
    folders = build(regions, Path(sys.argv[2]))
    print(
        "| Images | Look-up, ms | Exact top 10 among the candidates, % | Disk, kB an image | "
        "Memory after one query, GB | After 20 | Of that, not a mapped file |\n" + "|---" * 7 + "|"
    )
    for folder in folders:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(measure, folder, asked).result(), flush=True)
