"""`popout index` and `discover` on large corpora: python -m benchmarks.corpus_size FOLDER

Encoding would take hours, so the features are synthetic: the patches of a few of the folder's photographs, with random
embeddings. All else is the real work, each size in a process of its own. The corpus grows, as a user's would.
"""

import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

import popout
from popout.backbones.encoder import Encoder
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.io.folders import list_images
from popout.io.images import read_image
from popout.io.manifest import BUNDLED, Manifest
from popout.io.terminal import print_error
from popout.structures.features import Features
from popout.training.bottom_up.adapt import CACHE, build_model, fast_half
from popout.training.bottom_up.corpus_features import CorpusFeatures

SIZES = (2_500, 10_000, 100_000)
PHOTOGRAPHS = 30


class Synthetic(CorpusFeatures):
    """Gives each of many images the patches of one of a few photographs, with a random embedding."""

    @cached_property
    def _views(self) -> dict[Path, Features]:
        pixels = {path: self.encoder.fit(read_image(path).rgb) for path in set(self.images.values())}
        return dict(zip(pixels, self.encoder(list(pixels.values())), strict=True))

    def encode(self, key: str) -> tuple[Image.Image, Features]:
        """Return a placeholder image and the synthetic features."""
        view = self._views[self.images[key]]
        return Image.new("RGB", (1, 1)), replace(view, embedding=torch.randn_like(view.embedding))

    def pseudo_mask(self, image: Image.Image, view: Features) -> Tensor:
        """Return the cells with more than the mean attention, in place of the teacher's mask."""
        return (view.attention > 1).float()


def build(size: int, photographs: list[Path], out: Path) -> tuple[float, int]:
    """Index `size` synthetic images into `out`. Return the seconds that it took, and the peak memory in bytes."""
    start, base = time.perf_counter(), Manifest.read(BUNDLED)
    images = {sha256(bytes(str(i), "ascii")).hexdigest(): photographs[i % len(photographs)] for i in range(size)}
    encoder = Encoder(DINOV2, base.config(BUNDLED).encoder, choose_device("cpu"))
    features = Synthetic(images, encoder, out / CACHE, print_error)
    build_model(partial(fast_half, features, BUNDLED), BUNDLED, base, out)
    return time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(photographs: list[Path], out: Path) -> None:
    """Print a Markdown table of the cost of indexing and of `discover` for each size."""
    models, rows = {}, {}
    for size in SIZES:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, memory = pool.submit(build, size, photographs, out).result()
        own, disk = (sum(512 * f.stat().st_blocks for f in files) for files in (out.glob("*"), out.rglob("*")))
        rows[size] = f"| {size:,} | {seconds:.0f} | {memory / 1e6:.0f} | {own / 1e6:.0f} | {disk / 1e6:.0f} |"
        models[size] = popout.load(out, "cpu")
    times: dict[int, list[float]] = {size: [] for size in SIZES}
    for photograph in photographs * 2:
        for size, model in models.items():
            start = time.perf_counter()
            model.discover(photograph)
            times[size].append(time.perf_counter() - start)
    print(
        "| Images | Build, s | Peak memory, MB | Model, MB | With its cache, MB | `discover`, ms |\n" + "|---" * 6 + "|"
    )
    for size, row in rows.items():
        print(row, f"{1000 * statistics.median(times[size]):.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(list_images([Path(sys.argv[1])])[:PHOTOGRAPHS], Path(folder))
