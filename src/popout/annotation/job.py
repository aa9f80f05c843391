"""`popout annotate`, from its inputs to its outputs."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Container, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from popout.annotation.corrections import Correction, corrections_to_bytes, merge_corrections, read_corrections
from popout.annotation.examples import Examples, read_examples
from popout.annotation.feedback import with_exemplars
from popout.annotation.image_files import ImageFile, key_of, list_image_files, random_sample
from popout.annotation.labeller import Labeller
from popout.annotation.out_folder import REVIEWED, OutFolder, claimed
from popout.annotation.outputs import output_names, write_outputs
from popout.annotation.predict import PredictionTask
from popout.annotation.prediction_cache import PredictionCache
from popout.annotation.predictions import OBJECT
from popout.annotation.summary import Summary
from popout.annotation.workers import in_process, on_cluster
from popout.errors import InputError, OnError
from popout.io.exports.export import Export, LabelledImage
from popout.io.labels.tags import read_tags
from popout.io.manifest import BUNDLED, PAPER, Manifest
from popout.io.model_source import model_folder
from popout.io.options import check_annotate_options
from popout.io.progress import track
from popout.model import Model
from popout.structures.saving import write_atomically

PathLike = str | os.PathLike[str]


def annotate(
    folder: PathLike,
    out: PathLike,
    *,
    examples: PathLike | None = None,
    tags: PathLike | None = None,
    review: PathLike | None = None,
    format: str = "coco",
    threshold: float = 0.5,
    masks: bool = False,
    rounds: int = 3,
    sample: int | None = None,
    scheduler: str | None = None,
    model: Model | PathLike | None = None,
    device: str = "auto",
    on_fault: OnError | None = None,
) -> Summary:
    """Label the images below `folder`, from `examples`, from `tags` or from nothing. docs/annotate.md has the rest.

    A later call on the same `out` reuses its work, and its examples, tags and model unless it names others.
    An input that can't be used is left out, listed in the summary's `faults`, and passed to `on_fault` at once.
    """
    check_annotate_options(examples, tags, format, threshold, masks, rounds, sample)
    summary = Summary(Path(out))

    def note(error: InputError) -> None:
        summary.faults.append(str(error))
        if on_fault:
            on_fault(error)

    fresh, pictures = read_corrections(Path(review)) if review else [], list_image_files(Path(folder), note)
    with claimed(Path(out)) as place:
        formats = sorted({format, *place.memory.get("formats", [])})  # an earlier format is kept up to date
        masks = masks if format == "coco" else place.memory.get("masks", False)
        place.check(output_names(formats))
        source = place.memory.get("model") if model is None else _portable(model)
        manifest = Manifest.read(model_path := model_folder(source))
        named = {"examples": examples, "tags": tags} if examples or tags else place.memory.get("asked", {})
        asked = {name: Path(path).resolve() for name, path in named.items() if path}
        summary.source, paths = next(iter(asked.values()), None), [picture.path for picture in pictures]
        given = (
            read_examples(asked["examples"], paths, note, Path(tempfile.gettempdir()))
            if "examples" in asked
            else Examples()
        )
        tagged = _tags_by_key(asked["tags"], pictures, note) if "tags" in asked else {}
        if tagged:
            summary.untagged = len(pictures) - len(pictures := [p for p in pictures if p.key in tagged])
        by_key = {picture.key: picture for picture in pictures}
        said = _answers(place, fresh, by_key, note)
        concepts = {} if tagged else with_exemplars(given.concepts, said, by_key)
        place.remember(asked={name: str(path) for name, path in asked.items()}, model=source)

        task = PredictionTask(source, device, manifest.fingerprint, tuple(concepts.values()), masks)
        run = partial(on_cluster, task, scheduler) if scheduler else partial(in_process, task, model_path)
        chosen = sorted(random_sample(pictures, sample), key=lambda picture: picture.name) if sample else pictures
        work = PredictionCache(place, task)
        summary.encoded = work.do(chosen, run, note)
        if not (done := [picture for picture in chosen if work.has(picture.key)]):
            raise InputError(f"none of the images in {folder} can be read")

        boxes = [Correction(b.image.name, key_of(b.image.read_bytes()), b.label, b.xyxy, True) for b in given.drawn]
        keys = {picture.key for picture in done}
        answers = merge_corrections(answer for answer in boxes + said if answer.key in keys)
        studied = work.sample(done, tagged, save=not sample)
        labeller = Labeller(work.read, studied, concepts, tagged, rounds, manifest.method, answers)
        names = {*concepts, *(tag for some in tagged.values() for tag in some)} or {OBJECT}
        names |= {answer.label for some in answers.values() for answer in some if answer.yes}
        summary.boxes = Counter(dict.fromkeys(sorted(names), 0))
        with place.publishing() as staged, tempfile.TemporaryFile(dir=staged) as spool:
            for picture in track(done, "Labelling"):
                image = LabelledImage(picture.path, picture.name, picture.key, *labeller(picture.key))
                summary.add(image.above(threshold))
                pickle.dump(image, spool)
            everything = partial(_replayed, spool, len(done))
            export = Export(
                staged, place.path, lambda: (i.above(threshold) for i in everything()), sorted(names), masks
            )
            write_outputs(export, everything, threshold, formats, concepts, said)
            written = spool.seek(0, os.SEEK_END) * (1 + len(formats))  # near enough
        place.remember(formats=formats, masks=masks)
        if sample:
            summary.estimate = work.estimate(done, pictures, written)
    return summary


def _tags_by_key(file: Path, pictures: list[ImageFile], on_fault: OnError) -> dict[str, list[str]]:
    faults: list[str] = []
    tags, by_key = read_tags(file, [picture.name for picture in pictures], faults), dict[str, list[str]]()
    for fault in faults:
        on_fault(InputError(fault))
    for picture in (picture for picture in pictures if picture.name in tags):
        by_key[picture.key] = sorted({*by_key.get(picture.key, []), *tags[picture.name]})
    if not by_key:
        raise InputError(f"{file} tags none of the images")
    return by_key


def _answers(place: OutFolder, fresh: list[Correction], keys: Container[str], on_fault: OnError) -> list[Correction]:
    """Every answer so far on the images of these `keys`. The fresh ones are kept with the rest before any is used."""
    file = place.path / REVIEWED
    answers = [*chain(*merge_corrections((read_corrections(file) if file.exists() else []) + fresh).values())]
    if fresh:
        write_atomically(file, corrections_to_bytes(answers))
    for name in sorted({answer.image for answer in fresh if answer.key not in keys}):
        on_fault(InputError(f"{name} has changed or left the folder since it was reviewed, so its answers are unused"))
    return [answer for answer in answers if answer.key in keys]


def _portable(model: Model | PathLike) -> str | None:
    """As a later run, or a worker on another machine, would name it."""
    if isinstance(model, str) and model.startswith("models:/"):
        return model
    folder = model.folder if isinstance(model, Model) else model_folder(model)
    return {BUNDLED: None, PAPER: "paper"}.get(folder, str(folder.resolve()))


def _replayed(spool: IO[bytes], count: int) -> Iterator[LabelledImage]:
    """From this run's own unnamed file. Several readers may take turns."""
    position = 0
    for _ in range(count):
        spool.seek(position)
        image, position = pickle.load(spool), spool.tell()
        yield image
