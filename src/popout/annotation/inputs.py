"""A job's examples, tags and model: as named now, or as remembered, wherever they have gone since.

The `--out` folder keeps a copy of the exemplars and the tags, so that the job goes on after their files are deleted.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from popout.annotation.corrections import Correction, as_json, follow, parse_edit
from popout.annotation.image_files import file_key
from popout.annotation.matching import ImageMatcher
from popout.annotation.out_folder import OutFolder
from popout.annotation.outputs import CONCEPTS, save_concepts
from popout.errors import InputError, ModelError, OnError, PopoutError
from popout.io.classes import read_class_names
from popout.io.examples import Examples, read_examples
from popout.io.exemplars import load_concepts
from popout.io.labels.tags import read_tags
from popout.io.manifest import ORIGIN_FILE, Manifest
from popout.io.model_source import model_folder, portable_folder, portable_name
from popout.structures.concept import SUFFIX, Concept

if TYPE_CHECKING:  # The editor opens before PyTorch is imported.
    from popout.model import Model

PathLike = str | os.PathLike[str]
EXAMPLES_COPY, LEARNT_MODEL = "examples", "learnt-model"  # In the work folder.


@dataclass(frozen=True)
class ChosenModel:
    """The model of this run, not yet loaded."""

    source: str  # As a worker on another machine would name it.
    folder: Path
    manifest: Manifest

    @property
    def classes(self) -> list[str]:
        """The model's own classes. Only a trained model has any."""
        return read_class_names(self.folder, self.manifest)


@dataclass
class Supervision:
    """What the user has said of the classes: examples, tags or nothing."""

    path: Path | None = None
    examples: Examples = field(default_factory=Examples)
    drawn: list[Correction] = field(default_factory=list)  # The examples' boxes that lie on the folder's own images.
    renamed: list[Correction] = field(default_factory=list)  # Those of them that the examples' files no longer match.
    tags: dict[str, list[str]] = field(default_factory=dict)  # By image key.
    from_copy: bool = False  # The files at `path` are gone or unusable.


def follow_moves(out: OutFolder, folder: Path) -> None:
    """Update the remembered paths of inputs that have moved along with `out` or with the images' `folder`."""
    state = out.state

    def locate(remembered: str) -> str:
        if not (path := Path(remembered)).is_absolute():
            return remembered
        places = []
        for earlier, now in ((state.out, out.path), (state.folder, folder)):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                places += [(now / os.path.relpath(path, earlier)).resolve()] if earlier else []
        if not state.out:  # Version 1 didn't record its own place. A project usually keeps its inputs beside `out`.
            places = [out.path.parent.joinpath(*path.parts[start:]) for start in range(1, len(path.parts))]
        # In a copy of the whole project, the copied inputs come before the originals.
        places = [path, *places] if state.folder in (None, str(folder)) else [*places, path]
        return str(next((place for place in places if place.exists()), path))

    state.inputs = {kind: locate(path) for kind, path in state.inputs.items()}
    state.model = state.model and locate(state.model)
    state.folder, state.out = str(folder), str(out.path)


def choose_model(out: OutFolder, named: Model | PathLike | None) -> ChosenModel:
    """Return the `named` model, or else the remembered one."""
    if named is not None and (source := _portable(named)) != out.state.model:
        out.state.model, out.state.learnt = source, {}
    source = out.state.model or "fast"
    try:
        return ChosenModel(source, folder := portable_folder(source), Manifest.read(folder))
    except PopoutError as error:
        if named is not None or source in ("fast", "accurate"):
            raise
        raise ModelError(f"{out.path} was labelled with a model that can't be read; give --model. {error}") from error


def learnt_model(out: OutFolder) -> ChosenModel | None:
    """Return the model that `popout label` has trained from the job's present model and examples, if there is one."""
    folder = out.work / LEARNT_MODEL
    with suppress(PopoutError):  # It is only a cache.
        return ChosenModel(str(folder), folder, Manifest.read(folder)) if out.state.learnt else None
    return None


def _portable(model: Model | PathLike) -> str:
    """Return the model's name for a later run, or for a worker on another machine."""
    if isinstance(model, str) and model.startswith("models:/"):
        return model
    if isinstance(model, str | os.PathLike):
        return portable_name(model_folder(model))
    origin = model.folder / ORIGIN_FILE
    if origin.exists() and model.folder.is_relative_to(tempfile.gettempdir()):  # This download ends with the program.
        return f"models:/{origin.read_text('utf-8')}"
    return portable_name(model.folder)


def read_supervision(
    out: OutFolder, named: dict[str, Path], matcher: ImageMatcher, scratch: Path, on_error: OnError
) -> Supervision:
    """Read the examples or tags that are `named` by kind, or else the remembered ones.

    Labels that name an image go on applying to it after it is renamed, because the state holds them by key.
    """
    state, inputs = out.state, {kind: str(path.resolve()) for kind, path in named.items()}
    if inputs and inputs != state.inputs:
        state.inputs, state.drawn, state.tags, state.learnt = inputs, [], [], {}
        state.user_class_numbers = state.user_class_numbers or {}
    if not state.inputs:
        return Supervision()
    ((kind, path),) = state.inputs.items()
    given = Supervision(Path(path) if path else None, from_copy=not named and not (path and Path(path).exists()))
    if kind == "tags":
        _read_tags(given, out, matcher, on_error)
    else:
        _read_examples(given, out, matcher, scratch, on_error, bool(named))
    return given


def _read_tags(given: Supervision, out: OutFolder, matcher: ImageMatcher, on_error: OnError) -> None:
    errors: list[str] = []
    by_name = read_tags(given.path, list(matcher.by_name), errors) if given.path and not given.from_copy else {}
    for error in errors:
        on_error(InputError(error))
    rows = [{"image": name, "key": matcher.by_name[name].key, "labels": tags} for name, tags in by_name.items()]
    keys = {row["key"] for row in rows}
    earlier = [row for row in out.state.tags if given.from_copy or row["image"] not in matcher.by_name]
    out.state.tags = rows + [row for row in earlier if row["key"] not in keys]
    for row in out.state.tags:
        for match in matcher.find(row["image"], row["key"]):
            given.tags[match.image.key] = sorted({*given.tags.get(match.image.key, []), *row["labels"]})
    if not given.tags:
        raise InputError(f"{given.path} tags none of the images")


def _read_examples(
    given: Supervision, out: OutFolder, matcher: ImageMatcher, scratch: Path, on_error: OnError, named: bool
) -> None:
    copies = _copies(out)
    if given.path and not given.from_copy:
        try:
            paths = [image.path for image in matcher.by_name.values()]
            given.examples = read_examples(given.path, paths, on_error, scratch)
        except InputError as error:
            if not copies or (named and not out.state.drawn):
                raise
            on_error(error)
            given.from_copy = True
    if given.from_copy:
        for copy in reversed(copies):
            with suppress(InputError):
                given.examples = read_examples(copy, [], on_error, scratch)
        if not given.examples.concepts:
            raise InputError(f"{out.path} was labelled from {given.path}, which is gone; give --examples")

    keys = {path: file_key(path) for path in {box.image for box in given.examples.drawn}}
    boxes = [Correction("", keys[box.image], box.label, box.xyxy, True, True) for box in given.examples.drawn]
    fresh = [moved for box in boxes for moved in follow(box.identified(), matcher)]
    drawn_on = {box.key for box in fresh}
    earlier = [box for box in given_boxes(out) if box.key not in drawn_on]
    earlier = [box for box in earlier if given.from_copy or box.image not in matcher.by_name]
    carried = [moved for box in earlier for moved in follow(box, matcher) if moved.key not in drawn_on]
    given.drawn, given.renamed = fresh + carried, [] if given.from_copy else carried
    out.state.drawn = [as_json(box) for box in fresh + earlier]


def given_boxes(out: OutFolder) -> list[Correction]:
    """Return the examples' boxes on the folder's own images, as the last run found them."""
    return [box for box in map(parse_edit, out.state.drawn) if isinstance(box, Correction)]


def kept_examples(out: OutFolder) -> dict[str, Concept]:
    """Return the concepts of the job's examples, from its own copy of them."""
    copies = _copies(out) if "examples" in out.state.inputs else []
    return {one.name or stem: one for copy in copies[:1] for stem, one in load_concepts(copy).items()}


def _copies(out: OutFolder) -> list[Path]:
    # A folder of version 1 has no copy, but its exported concepts hold the same exemplars.
    return [folder for folder in (out.work / EXAMPLES_COPY, out.path / CONCEPTS) if any(folder.glob(f"*{SUFFIX}"))]


def keep_exemplars(out: OutFolder, examples: Examples) -> None:
    """Copy the examples' concepts into the work folder, in place of the earlier ones."""
    with out.staging() as staged:
        save_concepts(examples.concepts, staged)
        shutil.rmtree(out.work / EXAMPLES_COPY, ignore_errors=True)
        staged.rename(out.work / EXAMPLES_COPY)
