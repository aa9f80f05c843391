"""`popout.train`: from labelled images to a model that knows their classes."""

import hashlib
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from popout.errors import InputError, ModelError, OnError
from popout.evaluation.coco import rank
from popout.evaluation.leakage import TRAINING_IMAGES_FILE, record_training_images
from popout.evaluation.scores import score_classes
from popout.evaluation.summary import counted, too_few
from popout.inference.top_down.search import Searcher
from popout.io.classes import class_files, write_classes
from popout.io.labels.archive import unpacked
from popout.io.labels.entry import Entry
from popout.io.labels.folder import read_labels
from popout.io.manifest import CLASSES_FILE, CLOSED_SET_FILE, CONFIG_FILE, MANIFEST_FILE, Manifest, move_model
from popout.io.options import check_class_count
from popout.io.tensors import save_tensors
from popout.io.terminal import print_error
from popout.model import Model, load
from popout.store.cache import Store
from popout.training.closed_set.images import MAX_HELD_OUT, count_boxes, hold_out, read_labelled
from popout.training.closed_set.recipe import Learnt, TrainingSet, learn
from popout.training.closed_set.selection import unlabelled_objects
from popout.training.closed_set.summary import TrainingSummary

PathLike = str | os.PathLike[str]
WORK = ".popout-train"  # An unfinished run's work. It lies inside the model's folder, but is no part of the model.
MAX_EFFORT = 100


def train(
    data: PathLike,
    out: PathLike,
    model: PathLike | Model = "accurate",
    device: str = "auto",
    *,
    effort: float = 1.0,
    seed: int = 0,
    on_error: OnError = print_error,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> TrainingSummary:
    """Train a model on the labels in `data`, which is a folder, a zip file or a label file, and write it to `out`.

    Every object of the classes must have a box in each labelled image, since the rest is learnt as background. `model`
    is where training starts from. `effort` scales the time that it takes, and with 0 the model only keeps exemplars.
    A given validation split is used to judge the model, and a test split is left alone.

    Each file that can't be used is left out and passed to `on_error`, and `on_stage` hears of each step as it starts.
    A killed run resumes when it is started again. An earlier model in `out` is replaced only at the very end.
    """
    source, out = Path(data).expanduser(), Path(out).expanduser()
    _check_options(out, effort, seed)
    with tempfile.TemporaryDirectory() as scratch:
        labels = read_labels(unpacked(source, Path(scratch)), scratch=Path(scratch))
        for error in labels.image_errors + labels.label_errors + labels.box_errors:
            on_error(InputError(error))
        if not any(entry.instances for entry in labels.entries):
            raise InputError(
                f"{source} has no images with labelled boxes; draw some with `popout label`, "
                "or export them from your labelling tool as COCO, VOC or YOLO"
            )
        order = sorted(labels.class_numbers, key=labels.class_numbers.__getitem__)
        start = model if isinstance(model, Model) else load(model, device)
        return train_on(labels.entries, out, start, effort, on_error, seed, order=order, on_stage=on_stage)


def train_on(
    entries: Sequence[Entry],
    out: Path,
    start: Model,
    effort: float = 1.0,
    on_error: OnError = print_error,
    seed: int = 0,
    *,
    order: Sequence[str] = (),
    work: Path | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> TrainingSummary:
    """Do as `train`, on labels that have been read. In an entry that isn't `complete`, nothing counts as background.

    The classes that `order` lists come first, and the rest follow by name. `work` is a folder of this function's own,
    which holds an unfinished run. By default it lies inside `out`.
    """
    _check_options(out, effort, seed)
    if start.manifest.method != "fast" or not isinstance(searcher := start.top_down, Searcher):
        raise ModelError(f"training can't start from {start!r}; start from fast, accurate or a model made from them")
    data, warnings = _training_set(entries, order, on_error)
    labels = [(i.key, i.instances, i.complete) for i in data.training + data.held_out]
    run = hashlib.sha256(repr((labels, data.names, len(data.training), data.given, effort, seed)).encode()).hexdigest()
    with _working_in(work or out / WORK, out) as folder, torch.random.fork_rng([]), torch.enable_grad():
        store = Store.for_computation(folder, start.manifest.fingerprint, str(searcher.encoder.precision), run)
        store.delete_siblings()
        learnt = learn(data, searcher, effort, seed, store, on_error, on_stage)
        learnt_from = data.training + ([] if data.given else data.held_out)
        built = store.folder / "model"
        shutil.rmtree(built, ignore_errors=True)
        built.mkdir(parents=True)
        record_training_images([image.path for image in learnt_from], built, start.folder)
        _seal(learnt, start, built)
        out.mkdir(parents=True, exist_ok=True)
        move_model(built, out)
    scores, mean = {}, None
    if learnt.predictions:
        truths = [image.instances for image in data.held_out[: len(learnt.predictions)]]
        each, mean = score_classes(rank(learnt.predictions, truths, data.names), 0.5)
        scores = dict(zip(data.names, each, strict=True))
        warnings += too_few(scores, mean) + _unlabelled_warning(learnt, data)
    elif effort:
        warnings.append("There are too few completely labelled images to hold any out, so the model is untested.")
    counts = len(learnt_from), count_boxes(learnt_from).total()
    return TrainingSummary(
        out, data.names, *counts, learnt.config.head_share, mean, scores, learnt.retrained, warnings, learnt.curves
    )


def _check_options(out: Path, effort: float, seed: int) -> None:
    if not isinstance(effort, int | float) or not (math.isfinite(effort) and 0 <= effort <= MAX_EFFORT):
        raise InputError(f"effort must be a number from 0 to {MAX_EFFORT}, not {effort!r}")
    if not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; a model is a folder, so give a new or empty one")
    visible, manifest = [path for path in out.glob("*") if not path.name.startswith(".")], out / MANIFEST_FILE
    if manifest.exists() and CLASSES_FILE in Manifest.parse(manifest.read_bytes(), out).files:
        return
    killed_while_moving = any((out / WORK).glob(f"runs/*/model/{MANIFEST_FILE}"))
    if visible and not killed_while_moving:
        raise InputError(f"{out} holds files that `popout train` didn't write; give a new or empty folder")


def _training_set(entries: Sequence[Entry], order: Sequence[str], on_error: OnError) -> tuple[TrainingSet, list[str]]:
    """Settle which images are trained on and which are held out. Also returns warnings about what was left out."""
    usable = [entry for entry in entries if entry.split in (None, "train")]
    check_class_count(len({instance.label for entry in usable for instance in entry.instances or []}))
    images = read_labelled(usable, on_error)
    if not (counts := count_boxes(images)):
        raise InputError(
            "no training image has a usable box; those of a validation or test split, and boxes that are marked "
            "`difficult` or `iscrowd`, are not trained on"
        )
    names, keys = [name for name in dict.fromkeys([*order, *sorted(counts)]) if name in counts], {i.key for i in images}
    validation = read_labelled([entry for entry in entries if entry.split == "val" and entry.complete], on_error)
    held_out = [image.knowing(names) for image in validation if image.key not in keys][:MAX_HELD_OUT]
    if not (given := bool(count_boxes(held_out))):
        held_out = hold_out(images)
    warnings = []
    if lost := sorted({i.label for entry in entries for i in entry.instances or []} - counts.keys()):
        warnings.append(f"The model lacks these classes, which have no usable training box: {', '.join(lost)}.")
    if unlabelled := sum(entry.instances is None for entry in usable):
        warnings.append(f"Left out {counted(unlabelled, 'image')} without labels.")
    aside = set(held_out)
    return TrainingSet(names, [image for image in images if image not in aside], held_out, given), warnings


@contextmanager
def _working_in(work: Path, out: Path) -> Iterator[Path]:
    """Hold the lock on a run's folder, and yield a folder for its stores. All is deleted if the run succeeds."""
    (work / "runs").mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            yield work / "runs"
            shutil.rmtree(work / "runs")
    except Timeout:
        raise InputError(f"another `popout train` is writing to {out}") from None
    shutil.rmtree(work, ignore_errors=True)


def _seal(learnt: Learnt, start: Model, built: Path) -> None:
    """Make a model of the starting model's weights and what was learnt, in the folder `built`."""
    manifest, config = start.manifest, start.config
    for name in manifest.files.keys() - class_files(manifest) - {CONFIG_FILE, TRAINING_IMAGES_FILE}:
        shutil.copyfile(start.folder / name, built / name)
    write_classes(built, learnt.concepts, learnt.config)
    if learnt.head:
        save_tensors({name: tensor.cpu() for name, tensor in learnt.head.state_dict().items()}, built / CLOSED_SET_FILE)
    if learnt.config.head_share == 1:  # The segmenter would only slow it down.
        config = replace(config, segmenter=replace(config.segmenter, enabled=False))
    Manifest.seal(built, manifest.method, manifest.encoder, config)


def _unlabelled_warning(learnt: Learnt, data: TrainingSet) -> list[str]:
    if not (counts := unlabelled_objects(learnt.predictions, data.held_out)):
        return []
    worst = ", ".join(image.path.name for image in sorted(counts, key=counts.__getitem__, reverse=True)[:3])
    return [
        f"The labels may be incomplete: the model is sure of {counted(sum(counts.values()), 'object')} with no box in "
        f"the held-out images, above all in {worst}. Whatever has no box is learnt as background, so look at those "
        "images, add any missing boxes, and train again."
    ]
