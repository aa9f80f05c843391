"""The commands that run a model on images and videos: `find`, `detect`, `identify` and `discover`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from popout.cli.concept import concept_from_options, concepts_from_options
from popout.cli.job import Job
from popout.cli.options import Device, ExamplesPath, Like, Source, Unlike
from popout.cli.report import UNNAMED, Counts, Csv, Format, Json, chosen_format
from popout.errors import InputError
from popout.io.folders import is_video, list_images
from popout.io.options import check_options
from popout.io.terminal import print_error

if TYPE_CHECKING:
    from popout.model import Model

Inputs = Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", readable=False, show_default=False)]
Media = Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER_OR_VIDEO...", readable=False, show_default=False)]
Saved = Annotated[Path | None, Option("--concept", metavar="FILE", help="A saved concept, in place of --like.")]
Threshold = Annotated[float, Option(help="Keep the boxes that score at least this, from 0 to 1.")]
Out = Annotated[Path | None, Option(metavar="DIR", file_okay=False, help="Write a picture of each result here.")]
Drawn = Annotated[
    Path | None, Option(metavar="DIR", file_okay=False, help="Write each image and video here, with its boxes drawn.")
]
Crops = Annotated[
    Path | None, Option(metavar="DIR", file_okay=False, help="Write each object here, transparent outside its mask.")
]
Every = Annotated[
    str | None,
    Option(metavar="STEP", help="Of videos, use one frame in so many (10) or so many seconds (0.5s). By default, all."),
]
Track = Annotated[bool, Option("--track", help="Follow objects through videos: give each an id, and count it once.")]


def find(
    inputs: Media,
    like: Like = None,
    unlike: Unlike = None,
    saved: Saved = None,
    threshold: Threshold = 0.5,
    out: Drawn = None,
    crops: Crops = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_counts: Counts = False,
    every: Every = None,
    track: Track = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find the things that look like the exemplars.

    \b
    Examples:
      popout find photos/ --like dog.jpg --out pictures/
      popout find park.jpg --like yard.jpg@40,60,300,280 --unlike cat.jpg --json
      popout find belt.mp4 --like belt.mp4#30@40,60,120,140 --track --counts
    """
    check_options(threshold)
    job = Job.of(inputs, chosen_format(as_json, as_csv, as_counts), out, crops, every, track)
    concept, model = concept_from_options(like, unlike, saved), load_model(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(job, lambda images: model.find_many(images, concept, threshold), [concept.name or UNNAMED]))


def detect(
    inputs: Media,
    examples: ExamplesPath = None,
    saved: Annotated[
        list[Path] | None, Option("--concept", metavar="FILE...", help="A saved concept for each class.")
    ] = None,
    threshold: Threshold = 0.5,
    out: Drawn = None,
    crops: Crops = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_counts: Counts = False,
    every: Every = None,
    track: Track = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find several classes at once. They compete, so that each object gets one class.

    A model from `popout train` needs no examples, and finds its own classes.

    \b
    Examples:
      popout detect shelves/ --examples products/ --csv
      popout detect shelf.jpg --concept cola.concept fanta.concept --model accurate --out pictures/
      popout detect aisle.mov --model mine/ --every 0.5s --counts
    """
    check_options(threshold)
    from popout.structures.concept import SUFFIX

    # The parser takes one file after `--concept`, and leaves any further ones among the inputs.
    further = [path for path in inputs if saved and path.suffix == SUFFIX]
    if further == inputs:
        raise InputError("name an image or a folder to search, besides the concepts")
    inputs = [path for path in inputs if path not in further]
    job, errors = Job.of(inputs, chosen_format(as_json, as_csv, as_counts), out, crops, every, track), []

    def report(error: InputError) -> None:
        print_error(error)
        errors.append(error)

    concepts = None
    if examples or saved or not source:
        images = [file for file in job.files if not is_video(file)]
        concepts = concepts_from_options(examples, [*(saved or []), *further], images, report)
    model = load_model(source, device)
    classes = [str(concept.name) for concept in concepts] if concepts else model.classes
    if not classes:
        raise InputError(f"{source} has no classes of its own; give --examples PATH or --concept FILE, or train it")
    from popout.cli.folder_job import run

    status = run(job, lambda images: model.detect_many(images, concepts, threshold), classes)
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
    model = load_model(source, device)
    from popout.cli.folder_job import run_identify

    format: Format = "json" if as_json else "table"
    raise typer.Exit(run_identify(model, images, lambda scene: model.identify(scene, concept), out, format))


def discover(
    inputs: Media,
    top: Annotated[int, Option(help="Return at most this many boxes for an image.")] = 10,
    threshold: Threshold = 0.5,
    sampling: Annotated[str | None, Option(help="How to pick boxes: nms, coherent or the model's default.")] = None,
    out: Drawn = None,
    crops: Crops = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_counts: Counts = False,
    every: Every = None,
    track: Track = False,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find whatever stands out, with no exemplars.

    \b
    Example:
      popout discover photos/ --top 3 --out pictures/
    """
    check_options(threshold, top, sampling)
    job = Job.of(inputs, chosen_format(as_json, as_csv, as_counts), out, crops, every, track)
    model = load_model(source, device)
    from popout.cli.folder_job import run

    raise typer.Exit(run(job, lambda images: model.discover_many(images, top, threshold, sampling)))


def load_model(source: str | None, device: str) -> Model:
    """Load a model. Garbage collection skips torch's objects, which saves half a second at import and exit."""
    gc.disable()
    try:
        from popout.model import load

        return load(source, device)
    finally:
        gc.freeze()
        gc.enable()
