"""`popout.train`: from a folder of labelled images to a model that knows their classes."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from popout.errors import OnError
from popout.io.classes import write_classes
from popout.io.exemplars import read_concept
from popout.io.labels.entry import Entry
from popout.io.labels.folder import read_labels
from popout.io.manifest import CLASSES_FILE, Manifest
from popout.io.terminal import print_error
from popout.model import Model, load


def train(
    data: str | os.PathLike[str], out: str | os.PathLike[str], model: str = "accurate", device: str = "auto"
) -> None:
    """Train a model on the labels in `data`, starting from `model`, and write it to `out`."""
    train_on(read_labels(Path(data)).entries, Path(out), load(model, device))


def train_on(
    entries: Sequence[Entry],
    out: Path,
    start: Model,
    effort: float = 1.0,
    on_error: OnError = print_error,
    seed: int = 0,
) -> None:
    """Train a model on labelled images, starting from `start`, and write it to `out`."""
    boxes = [(i.label, (e.image, i.xyxy)) for e in entries for i in e.instances or [] if not i.difficult]
    names = sorted({name for name, _ in boxes})
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch)
        for name in start.manifest.files:
            if name != CLASSES_FILE and not name.startswith("class_"):
                shutil.copyfile(start.folder / name, built / name)
        write_classes(built, [read_concept([box for n, box in boxes if n == name][:8], name=name) for name in names])
        Manifest.seal(built, start.manifest.method, start.manifest.encoder, start.config)
        shutil.copytree(built, out, dirs_exist_ok=True)
