"""`popout.evaluate`: from a folder of labelled images to a model's scores and their report."""

import os
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from popout.errors import InputError, OnError
from popout.evaluation.detection import predict, summarise
from popout.evaluation.leakage import training_images
from popout.evaluation.options import check_evaluate_options, report_path
from popout.evaluation.protocol import draw_sets_from
from popout.evaluation.report import write_report
from popout.evaluation.selection import EXEMPLARS, TRAINED, Selection, exemplar_sketches, in_split, select
from popout.evaluation.summary import Evaluation, left_out_heading
from popout.io.examples import read_examples
from popout.io.labels.archive import unpacked
from popout.io.labels.entry import Entry
from popout.io.labels.folder import read_labels
from popout.io.manifest import version_name
from popout.io.options import check_class_count
from popout.model import Model, load
from popout.structures.concept import Concept

PathLike = str | os.PathLike[str]


def evaluate(
    data: PathLike,
    model: PathLike | Model | None = None,
    examples: PathLike | None = None,
    out: PathLike | None = None,
    *,
    exemplars: int | None = None,
    split: str | None = None,
    limit: int | None = None,
    threshold: float = 0.5,
    device: str = "auto",
    on_error: OnError | None = None,
) -> Evaluation:
    """Score a model's `detect` on the labels in `data`, which is a folder, a zip file or a label file.

    `model` is a loaded model, or what `popout.load` takes. It searches for its own classes, for those of `examples`, or
    for those of `data` itself, from which that many `exemplars` of each are then drawn. Images that it was trained on,
    or that exemplars came from, are left out. `split` is "train", "val", "test" or "all"; by default val and test are
    scored if `data` gives them, and else all. `limit` scores a random sample. Precision and recall are of the boxes
    that score `threshold` or more. With `out`, a folder or an .html file, the report is written there.

    Each file that can't be used is left out, listed in the result's `errors`, and passed to `on_error` at once.
    """
    check_evaluate_options(examples, exemplars, split, limit, threshold)
    report, data, errors = None if out is None else report_path(Path(out)), Path(data).expanduser(), []

    def note(error: InputError) -> None:
        if str(error) not in errors:  # The examples may be the same files.
            errors.append(str(error))
            if on_error:
                on_error(error)

    with tempfile.TemporaryDirectory() as scratch:
        source = unpacked(data, Path(scratch, "data"))
        entries = _read_entries(source, Path(scratch, "data"), note)
        if not (wanted := in_split(entries, split)):
            raise InputError(f"{data} gives no {split} split; leave out --split, or use --split all")
        concepts, sources = dict[str, Concept](), list[Path]()
        if examples is not None:
            concepts, sources = _given_concepts(Path(examples).expanduser(), entries, Path(scratch, "examples"), note)
        elif exemplars:
            concepts, sources = _drawn_concepts(entries, exemplars)
        check_class_count(len(concepts))
        loaded = model if isinstance(model, Model) else load(model, device)
        if not (names := concepts or loaded.classes):
            raise InputError(
                "this model has no classes of its own; give --examples PATH, draw them from the labels with "
                "--exemplars 4, or give the --model that `popout train` made"
            )
        _check_classes(data, wanted, names)
        seen = {TRAINED: training_images(loaded.folder), EXEMPLARS: exemplar_sketches(concepts.values(), sources)}
        selection = select(wanted, seen, limit, note)
        _check_selection(data, selection, names)
        predictions = predict(loaded, concepts, selection, source if source.is_dir() else source.parent, threshold)
        name = version_name(loaded.folder, loaded.manifest) if isinstance(model, Model) else os.fspath(model or "fast")
        evaluation = summarise(predictions, name, float(threshold), errors)
        if report:
            write_report(evaluation, predictions, report)
    return evaluation


def _read_entries(source: Path, scratch: Path, on_error: OnError) -> list[Entry]:
    labels = read_labels(source, scratch=scratch)
    for error in labels.image_errors + labels.label_errors + labels.box_errors:
        on_error(InputError(error))
    if not any(entry.instances for entry in labels.entries):
        raise InputError(f"{source} has no images with labelled boxes, so there is nothing to score a model against")
    return labels.entries


def _given_concepts(
    examples: Path, entries: Sequence[Entry], scratch: Path, on_error: OnError
) -> tuple[dict[str, Concept], list[Path]]:
    """Return the concepts of `--examples`, and the images whose boxes are among their exemplars."""
    given = read_examples(examples, [entry.image.absolute() for entry in entries], on_error, scratch)
    used = {exemplar.crop.name for concept in given.concepts.values() for exemplar in concept.like}
    return given.concepts, sorted({box.image for box in given.drawn if str(box.image) in used})


def _drawn_concepts(entries: Sequence[Entry], count: int) -> tuple[dict[str, Concept], list[Path]]:
    """Return concepts of `count` random boxes each, from the training split if there is one, and their images."""
    pool = [entry for entry in entries if entry.split == "train" and entry.instances] or entries
    sets = draw_sets_from(((str(entry.image), entry.instances or []) for entry in pool), count, 1)
    return {one.label: one.boxed() for one in sets}, sorted({Path(path) for one in sets for path, _ in one.like})


def _labelled_classes(entries: Sequence[Entry]) -> set[str]:
    return {one.label for entry in entries for one in entry.instances or [] if not one.difficult}


def _check_classes(data: Path, entries: Sequence[Entry], names: Collection[str]) -> None:
    if (labelled := _labelled_classes(entries)).isdisjoint(names):
        raise InputError(
            f"the classes searched for are {sorted(names)}, but the images to score in {data} are labelled with "
            f"{sorted(labelled)}; give both the same names"
        )


def _check_selection(data: Path, selection: Selection, names: Collection[str]) -> None:
    if _labelled_classes(selection.entries).isdisjoint(names):
        reasons = [
            f"{left_out_heading(reason, len(images))}, such as {images[0].name}."
            for reason, images in selection.left_out.items()
        ]
        raise InputError(
            " ".join([f"no image of {data} that shows one of the classes is left to score.", *reasons])
            + " Score the model on labelled images that it has not seen."
        )
