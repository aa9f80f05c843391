"""Teach the model the data set's classes, as `popout train` does."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from pipelines.parts import exemplar_parts, seal
from pipelines.settings import Settings
from pipelines.stage import CACHE, CURVES, DATA, DATASET, write_json
from pipelines.start import start_config
from popout.config import ModelConfig
from popout.data.dataset import Dataset
from popout.io.limits import MAX_CLASSES
from popout.io.model_source import ACCURATE_CHANGES
from popout.model import load
from popout.training.closed_set.job import train_on

WORK = CACHE / "train"  # DVC leaves this alone, so a killed run resumes.


def main(settings: Settings, out: Path) -> None:
    """Write a model that knows its classes, and has no discovery half yet, to `out`/model. It needs labels."""
    entries = [record.entry() for record in Dataset.load(DATASET).training()]
    count = len({instance.label for entry in entries for instance in entry.instances or []})
    if not 0 < count <= MAX_CLASSES:
        print(f"Skipped: a model can have 1 to {MAX_CLASSES} classes of its own, and the data set has {count}.")
        return
    with tempfile.TemporaryDirectory() as start:
        seal(exemplar_parts(settings), Path(start), "fast", _config(settings.train.model))
        summary = train_on(entries, out / "model", load(start), settings.train.effort, seed=settings.seed, work=WORK)
    print(replace(summary, out=DATA / "model"))  # That is where `assemble` puts it.
    write_json(out / CURVES, summary.curves)


def _config(model: str) -> ModelConfig:
    """Return the starting configuration, with the changes that turn "fast" into `model`."""
    config, changes = start_config(), json.loads(ACCURATE_CHANGES.read_bytes()) if model == "accurate" else {}
    return replace(config, **{name: replace(getattr(config, name), **fields) for name, fields in changes.items()})
