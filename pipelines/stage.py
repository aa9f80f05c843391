"""What the stages share: where their files lie, and how one is run."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipelines.settings import Settings, read_settings
from popout.errors import PopoutError
from popout.structures.saving import write_atomically

DATA, METRICS = Path("data"), Path("metrics")
DATASET = DATA / "dataset.json"
CACHE = DATA / "cache"  # This is no stage's output, since DVC would delete it before each run.
WEIGHTS, CURVES = "weights.safetensors", "curves.json"  # The files in a training stage's folder.


@contextmanager
def output(name: str) -> Iterator[Path]:
    """Give an empty folder that becomes data/NAME only once the stage has succeeded."""
    partial = DATA / f".{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    shutil.rmtree(DATA / name, ignore_errors=True)
    partial.rename(DATA / name)


def write_json(path: Path, value: object) -> None:
    """Write a value as indented JSON, whole or not at all."""
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n")


def run(main: Callable[[Settings], None]) -> None:
    """Run a stage's `main` on params.yaml. An error of popout's ends it with one line, not a traceback."""
    try:
        main(read_settings())
    except PopoutError as error:
        sys.exit(f"popout: {error}")
