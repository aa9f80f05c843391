"""Time popout on a GPU beside OWL-ViT, from file to result, with no download: python -m benchmarks.gpu FOLDER"""

import argparse
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from benchmarks.owlvit import SIDE, Concept, OwlVit
from benchmarks.setup import Setup
from popout.backbones.cuda_graphs import CAPTURE_AFTER
from popout.backbones.preprocessing import resize
from popout.inference.batches import in_batches
from popout.io.folders import list_images
from popout.io.images import read_image
from popout.structures.scene import Scene
from popout.structures.tensors import Download, upload

PEER_BATCH = 64
Stream = Callable[[list[Path]], Iterable[object]]  # It yields a result for each image.


def rate(stream: Stream, images: list[Path], count: int) -> tuple[float, float]:
    """Return the images a second on `count` of them: in a first run, and once the graphs have been captured."""
    rates, chosen = [], list(islice(cycle(images), count))
    for _ in range(CAPTURE_AFTER):
        start = time.perf_counter()
        deque(stream(chosen), 0)
        rates.append(count / (time.perf_counter() - start))
    return rates[0], rates[-1]


def peer_in_batches(peer: OwlVit, concept: Concept, device: torch.device, images: list[Path]) -> Iterator[object]:
    """Run OWL-ViT as popout runs: threads decode and resize, and copies overlap the GPU's work. It is spared NMS."""

    def pixels(scene: Scene) -> np.ndarray:
        return scene.derived("pixels", lambda: resize(*scene.raster.showing((0, 0, *scene.raster.size)), SIDE, SIDE))

    def read(image: Path) -> Scene:
        pixels(scene := Scene(read_image(image, draft=True)))
        return scene

    def start(scenes: list[Scene]) -> Callable[[], list[object]]:
        download = Download(peer.match_batch(upload([pixels(scene) for scene in scenes], device), concept), device)
        return lambda: list(zip(*download.wait(), strict=True))

    return in_batches(images, read, start, PEER_BATCH, overlap=True)


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of photographs")
    parser.add_argument("--images", type=int, default=2000, help="in one run of the fastest work")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(given.folder, Path(scratch), given.device)
    model, images, concept = setup.model, list_images([given.folder]), setup.concept
    peer = OwlVit("float16" if model.device.type == "cuda" else "float32", "sdpa", str(model.device), None)
    sought, concepts = peer.concept([(images[0], None)]), setup.concepts
    streams: list[tuple[str, Stream, int]] = [  # The last number divides the count of images.
        ("`find_many`", lambda some: model.find_many(some, concept), 1),
        (f"OWL-ViT, batches of {PEER_BATCH}", partial(peer_in_batches, peer, sought, model.device), 1),
        ("`find`, one image at a time", partial(map, setup.find), 10),
        ("OWL-ViT, one image at a time", partial(map, lambda image: peer.match(image, [sought])), 10),
        (f"`detect_many`, {len(concepts)} concepts", lambda some: model.detect_many(some, concepts), 4),
        ("`discover_many`", model.discover_many, 8),
    ]
    print(f"{model}: {torch.cuda.get_device_name(model.device) if model.device.type == 'cuda' else 'no GPU'}")
    print("\n| Work | Images | A second, first run | A second, warm |\n|---|---|---|---|")
    for name, stream, divisor in streams:
        first, warm = rate(stream, images, count := max(1, given.images // divisor))
        print(f"| {name} | {count} | {first:.0f} | {warm:.0f} |", flush=True)


if __name__ == "__main__":
    main()
