"""The time to build an index and to query it, against `find` on every image.

python -m benchmarks.collection.speed EXEMPLAR FOLDER... [--images N]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import popout
from benchmarks.timing import run
from popout.io.folders import list_images
from popout.io.terminal import print_error
from popout.retrieval.collection import Collection
from popout.structures.saving import write_atomically


def seconds(work: Callable[[], object]) -> float:
    """Return the wall time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(exemplar: Path, images: list[Path], scratch: Path) -> None:
    """Print a Markdown table. A query includes listing the folder, encoding the exemplar, and the checks."""
    folder, store, model = scratch / "images", scratch / "store", popout.load()
    for number, image in enumerate(images):
        write_atomically(folder / f"{number}{image.suffix}", image.read_bytes())
    model.find(images[0], concept := model.concept(exemplar))
    command = sys.executable, "-m", "popout", "search", folder, "--like", exemplar, "--store", store
    works: dict[str, Callable[[], object]] = {
        "`find` on every image": lambda: sum(1 for _ in model.find_many(list_images([folder]), concept)),
        "Building the index": lambda: Collection([folder], model, print_error, store).update(),
        "A later `popout.search`": lambda: popout.search(folder, exemplar, store=store, model=model),
        "A later `popout search`, with Python's start": lambda: run(*command),
    }
    times = {name: seconds(work) for name, work in works.items()}
    everything = next(iter(times.values()))
    print(
        f"{len(images)} images\n\n| Work | Seconds | Share of `find`'s time | In images of `find` |\n"
        + "|---" * 4
        + "|"
    )
    for name, taken in times.items():
        print(f"| {name} | {taken:.1f} | {taken / everything:.3f} | {len(images) * taken / everything:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exemplar", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--images", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(given.exemplar, list_images(given.folders)[: given.images], Path(temporary))
