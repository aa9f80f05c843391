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
CACHE = DATA / "cache"  # no stage's output: DVC would delete it before each run
WEIGHTS, CURVES = "weights.safetensors", "curves.json"  # in a training stage's folder


@contextmanager
def output(name: str) -> Iterator[Path]:
    """A folder that becomes data/NAME only once the stage has succeeded."""
    partial = DATA / f".{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    shutil.rmtree(DATA / name, ignore_errors=True)
    partial.rename(DATA / name)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n")


def run(main: Callable[[Settings], None]) -> None:
    try:
        main(read_settings())
    except PopoutError as error:
        sys.exit(f"popout: {error}")


def build(method: str, name: str, main: Callable[[Settings, Path], None]) -> None:
    """Run a stage of one method, which fills data/NAME. DVC has no optional stages: the other leaves a note."""

    def chosen(settings: Settings) -> None:
        with output(name) as out:
            if settings.method == method:
                main(settings, out)
            else:
                (out / "skipped.txt").write_text(f"Only `method: {method}` needs this stage.\n")

    run(chosen)
