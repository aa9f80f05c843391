"""The command line. Heavy imports wait inside the commands, so that `--help` and wrong calls answer at once."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from popout.cli import operations
from popout.cli.annotate import annotate
from popout.cli.options import Device, Source
from popout.errors import InputError, PopoutError
from popout.io.folders import list_images
from popout.io.options import check_options, parse_box
from popout.io.terminal import print_error

if TYPE_CHECKING:
    from popout.io.exemplars import ExemplarLike
    from popout.model import Model
    from popout.structures.concept import Concept

app = typer.Typer(
    help="Find objects in images from a few examples, or from none.",
    epilog="Exit status: 0 done, 1 done but some inputs failed, 2 wrong call or nothing usable.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Inputs = Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", readable=False, show_default=False)]
Like = Annotated[list[str] | None, Option(metavar="IMAGE[@X0,Y0,X1,Y1]", help="An exemplar; give 1 to 16.")]
Unlike = Annotated[list[str] | None, Option(metavar="IMAGE[@X0,Y0,X1,Y1]", help="A counter-example; up to 16.")]
Saved = Annotated[Path | None, Option("--concept", metavar="FILE", help="A saved concept, in place of --like.")]
Threshold = Annotated[float, Option(help="The least score of a box.")]
Out = Annotated[Path | None, Option(metavar="DIR", file_okay=False, help="Write a picture of each answer here.")]
Json = Annotated[bool, Option("--json", help="Print a line of JSON for each image.")]


@app.command()
def find(
    inputs: Inputs,
    like: Like = None,
    unlike: Unlike = None,
    saved: Saved = None,
    threshold: Threshold = 0.5,
    out: Out = None,
    as_json: Json = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find the things that look like the exemplars."""
    check_options(threshold)
    images, concept = list_images(inputs), _concept(like, unlike, saved)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.find(scene, concept, threshold), out, as_json))


@app.command()
def identify(
    inputs: Inputs,
    like: Like = None,
    unlike: Unlike = None,
    saved: Saved = None,
    out: Out = None,
    as_json: Json = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Say whether each cropped object is of the exemplars' kind."""
    images, concept = list_images(inputs), _concept(like, unlike, saved)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.identify(scene, concept), out, as_json, crops=True))


@app.command()
def discover(
    inputs: Inputs,
    top: Annotated[int, Option(help="The most boxes in an image.")] = 10,
    threshold: Threshold = 0.5,
    sampling: Annotated[str | None, Option(help="nms or coherent; by default the model's own.")] = None,
    out: Out = None,
    as_json: Json = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find whatever stands out, with no exemplars."""
    check_options(threshold, top, sampling)
    images = list_images(inputs)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.discover(scene, top, threshold, sampling), out, as_json))


app.command()(annotate)


@app.command()
def index(
    inputs: Annotated[list[Path], Argument(metavar="FOLDER...", readable=False, show_default=False)],
    out: Annotated[Path, Option(metavar="MODEL", file_okay=False, help="The new model's folder.")],
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Adapt `discover` to your own unlabelled images. Run it again after adding some."""
    images, faults = list_images(inputs), []
    from popout.training.bottom_up.adapt import adapt

    def note(error: InputError) -> None:
        print_error(error)
        faults.append(error)

    done = adapt(images, out, source, device, note)
    print(f"Images: {done.images}, newly encoded: {done.encoded}, fixed scenes: {done.scenes}")
    raise typer.Exit(int(bool(faults)))


@app.command()
def concept(
    file: Annotated[Path, Argument(metavar="NAME.concept", dir_okay=False)], like: Like = None, unlike: Unlike = None
) -> None:
    """Save exemplars as a concept, for --concept and `serve --concepts`."""
    from dataclasses import replace

    from popout.structures.concept import SUFFIX

    if file.suffix != SUFFIX:
        raise InputError(f"{file} must end in {SUFFIX}")
    replace(_concept(like, unlike, None), name=file.stem).save(file)


for command in (operations.serve, operations.swap, operations.rollback):
    app.command()(command)


def _load(source: str | None, device: str) -> "Model":
    """Collecting garbage among torch's objects, as they are imported and again at exit, would take half a second."""
    gc.disable()
    try:
        from popout.model import load

        return load(source, device)
    finally:
        gc.freeze()
        gc.enable()


def _concept(like: list[str] | None, unlike: list[str] | None, saved: Path | None) -> "Concept":
    from popout.io.exemplars import read_concept
    from popout.structures.concept import Concept

    if saved and (like or unlike):
        raise InputError("--concept stands in for --like and --unlike; give one or the other")
    if not saved and not like:
        raise InputError("say what to look for, with --like IMAGE")
    return Concept.load(saved) if saved else read_concept(map(_exemplar, like or []), map(_exemplar, unlike or []))


def _exemplar(text: str) -> "ExemplarLike":
    """`dog.jpg`, or `dog.jpg@40,60,300,280`. A file whose own name has an @ comes first."""
    path, at, box = text.rpartition("@")
    if not at or Path(text).exists() or not ("," in box or Path(path).is_file()):
        return text
    return path, parse_box(box, text)


def main() -> None:
    try:
        app()
    except (PopoutError, OSError) as error:
        print_error(error)
        sys.exit(2)
