"""The commands that run a model on images: `find`, `detect`, `identify` and `discover`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from popout.cli.concept import concept_from_options, concepts_from_options
from popout.cli.options import Device, ExamplesPath, Like, Source, Unlike
from popout.errors import InputError
from popout.io.folders import list_images
from popout.io.options import check_options
from popout.io.terminal import print_error

if TYPE_CHECKING:
    from popout.model import Model

Inputs = Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", readable=False, show_default=False)]
Saved = Annotated[Path | None, Option("--concept", metavar="FILE", help="A saved concept, in place of --like.")]
Threshold = Annotated[float, Option(help="Keep the boxes that score at least this, from 0 to 1.")]
Out = Annotated[Path | None, Option(metavar="DIR", file_okay=False, help="Write a picture of each result here.")]
Json = Annotated[bool, Option("--json", help="Print a line of JSON for each image, and no table.")]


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
    """Find the things that look like the exemplars.

    \b
    Examples:
      popout find photos/ --like dog.jpg --out pictures/
      popout find park.jpg --like yard.jpg@40,60,300,280 --unlike cat.jpg --json
    """
    check_options(threshold)
    images, concept = list_images(inputs), concept_from_options(like, unlike, saved)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.find(scene, concept, threshold), out, as_json))


def detect(
    inputs: Inputs,
    examples: ExamplesPath = None,
    saved: Annotated[
        list[Path] | None, Option("--concept", metavar="FILE...", help="A saved concept for each class.")
    ] = None,
    threshold: Threshold = 0.5,
    out: Out = None,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print a row of CSV for each box, and no table.")] = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find several classes at once. They compete, so that each object gets one class.

    \b
    Examples:
      popout detect shelves/ --examples products/ --csv
      popout detect shelf.jpg --concept cola.concept fanta.concept --model accurate --out pictures/
    """
    check_options(threshold)
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    from popout.structures.concept import SUFFIX

    # The parser takes one file after `--concept`, and leaves any further ones among the inputs.
    further = [path for path in inputs if saved and path.suffix == SUFFIX]
    if further == inputs:
        raise InputError("name an image or a folder to search, besides the concepts")
    images, errors = list_images(path for path in inputs if path not in further), []

    def report(error: InputError) -> None:
        print_error(error)
        errors.append(error)

    concepts = concepts_from_options(examples, [*(saved or []), *further], images, report)
    model = _load(source, device)
    from popout.cli.folder_job import run

    status = run(model, images, lambda scene: model.detect(scene, concepts, threshold), out, as_json, as_csv=as_csv)
    raise typer.Exit(max(status, int(bool(errors))))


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
    """Say whether each cropped object is of the exemplars' class.

    \b
    Example:
      popout identify crops/ --like dog1.jpg --like dog2.jpg
    """
    images, concept = list_images(inputs), concept_from_options(like, unlike, saved)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.identify(scene, concept), out, as_json, crops=True))


def discover(
    inputs: Inputs,
    top: Annotated[int, Option(help="Return at most this many boxes for an image.")] = 10,
    threshold: Threshold = 0.5,
    sampling: Annotated[str | None, Option(help="How to pick boxes: nms, coherent or the model's default.")] = None,
    out: Out = None,
    as_json: Json = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find whatever stands out, with no exemplars.

    \b
    Example:
      popout discover photos/ --top 3 --out pictures/
    """
    check_options(threshold, top, sampling)
    images = list_images(inputs)
    model = _load(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(model, images, lambda scene: model.discover(scene, top, threshold, sampling), out, as_json))


def _load(source: str | None, device: str) -> "Model":
    """Load a model. Garbage collection skips torch's objects, which saves half a second at import and exit."""
    gc.disable()
    try:
        from popout.model import load

        return load(source, device)
    finally:
        gc.freeze()
        gc.enable()
