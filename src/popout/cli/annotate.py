"""The `annotate` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popout.cli.options import MODEL_HELP, Device, ExamplesPath
from popout.io.options import check_annotate_options
from popout.io.terminal import print_error

Every = Annotated[
    str | None, Option(metavar="N|SECONDSs", help="Label every Nth frame of videos, or one every 0.5s; at first 1s.")
]


def annotate(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The images to label, or a video.", show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the data set, the review page and the cache.")],
    examples: ExamplesPath = None,
    tags: Annotated[Path | None, Option(metavar="FILE", help="A CSV with the columns image and label.")] = None,
    review: Annotated[Path | None, Option(metavar="FILE", help="Corrections saved from review.html.")] = None,
    format: Annotated[str | None, Option(help="coco (at first), voc or yolo.")] = None,
    threshold: Annotated[float | None, Option(help="The lowest score of an exported box; at first 0.5.")] = None,
    masks: Annotated[bool | None, Option(help="Export each object's mask, in COCO and YOLO.")] = None,
    links: Annotated[bool | None, Option(help="Link to your images in place of copying them.")] = None,
    rounds: Annotated[int | None, Option(help="Rounds of training on --tags; at first 3.")] = None,
    every: Every = None,
    sample: Annotated[int | None, Option(metavar="N", help="Try N random images, and estimate the whole job.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to run on.")] = None,
    source: Annotated[str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} At first accurate.")] = None,
    device: Device = "auto",
) -> None:
    """Label a folder for training a detector: from examples, a trained model, tags or nothing.

    DIR remembers the examples or tags, the model and the export's options, so a later run names only what changes.

    \b
    Example:
      popout annotate photos/ --examples examples/ --out labels/ --format yolo
      popout annotate photos/ --out labels/ --review answers.json
    """
    check_annotate_options(examples, tags, format, threshold, masks, rounds, sample)
    from popout.annotation import job

    summary = job.annotate(
        folder,
        out,
        examples=examples,
        tags=tags,
        review=review,
        format=format,
        threshold=threshold,
        masks=masks,
        links=links,
        rounds=rounds,
        every=every,
        sample=sample,
        scheduler=scheduler,
        model=source,
        device=device,
        on_fault=print_error,
    )
    print(summary)
    raise typer.Exit(int(bool(summary.faults)))
