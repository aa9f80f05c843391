"""The `concept` command, and reading concepts from any command's options."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from popout.cli.options import Like, Unlike
from popout.errors import InputError, OnError
from popout.io.folders import is_video
from popout.io.options import check_class_count, parse_box

if TYPE_CHECKING:
    from popout.io.exemplars import ExemplarLike
    from popout.io.images import ImageLike
    from popout.structures.concept import Concept


def concept(
    file: Annotated[Path, Argument(metavar="NAME.concept", dir_okay=False)], like: Like = None, unlike: Unlike = None
) -> None:
    """Save exemplars as a concept, for --concept and `serve --concepts`.

    \b
    Example:
      popout concept dog.concept --like dog.jpg --like park.jpg@40,60,300,280
    """
    from popout.structures.concept import SUFFIX

    if file.suffix != SUFFIX:
        raise InputError(f"{file} must end in {SUFFIX}")
    replace(concept_from_options(like, unlike, None), name=file.stem).save(file)


def concept_from_options(like: list[str] | None, unlike: list[str] | None, saved: Path | None) -> Concept:
    """Return the concept that `--like` and `--unlike` describe, or the one in the file that `--concept` names."""
    from popout.io.exemplars import read_concept
    from popout.structures.concept import Concept

    if saved and (like or unlike):
        raise InputError("--concept stands in for --like and --unlike; give one or the other")
    if not saved and not like:
        raise InputError("say what to look for, with --like IMAGE")
    return Concept.load(saved) if saved else read_concept(map(_exemplar, like or []), map(_exemplar, unlike or []))


def concepts_from_options(
    examples: Path | None, saved: list[Path], images: list[Path], on_error: OnError
) -> list[Concept]:
    """Return a named concept for each class in `--examples`, or for each file that `--concept` names.

    Labels that come without their images are matched with `images`. An unusable example goes to `on_error`.
    """
    from popout.io.examples import read_examples
    from popout.structures.concept import Concept

    if bool(examples) == bool(saved):
        raise InputError("say what to look for, with either --examples PATH or --concept FILE, or a trained --model")
    if examples:
        with tempfile.TemporaryDirectory() as scratch:
            concepts = read_examples(examples, [image.absolute() for image in images], on_error, Path(scratch)).concepts
        check_class_count(len(concepts))
        return list(concepts.values())
    check_class_count(len(saved))
    return [replace(concept := Concept.load(file), name=concept.name or file.stem) for file in saved]


def _exemplar(text: str) -> ExemplarLike:
    """Parse `dog.jpg` or `dog.jpg@40,60,300,280`. If a file has the whole text as its name, that file is meant."""
    path, at, box = text.rpartition("@")
    if not at or Path(text).exists() or not ("," in box or Path(path).is_file()):
        return _image_or_frame(text)
    return _image_or_frame(path), parse_box(box, text)


def _image_or_frame(text: str) -> ImageLike:
    """Return an image's path as it is, the first frame of `clip.mp4`, or frame 120 of `clip.mp4#120`."""
    numbered = None if Path(text).exists() else re.fullmatch(r"(.+)#(\d{1,9})", text)
    path, number = (Path(numbered[1]), int(numbered[2])) if numbered else (Path(text), 0)
    if not is_video(path):
        return text
    from popout.io.video import read_frame

    return read_frame(path, number)
