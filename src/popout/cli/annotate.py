"""The `annotate` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popout.cli.options import Device, Source
from popout.io.options import check_annotate_options
from popout.io.terminal import print_error


def annotate(
    folder: Annotated[Path, Argument(metavar="FOLDER", show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="For the labels, the review page and the work done so far.")],
    examples: Annotated[
        Path | None, Option(metavar="PATH", help="A folder of crops for each class, or boxes as COCO, VOC or YOLO.")
    ] = None,
    tags: Annotated[Path | None, Option(metavar="FILE", help="A CSV with the columns image and label.")] = None,
    review: Annotated[Path | None, Option(metavar="FILE", help="Answers saved from review.html.")] = None,
    format: Annotated[str, Option(help="coco, voc or yolo.")] = "coco",
    threshold: Annotated[float, Option(help="The least score of a box.")] = 0.5,
    masks: Annotated[bool, Option("--masks", help="Add each box's outline to the COCO file.")] = False,
    rounds: Annotated[int, Option(help="Of training on --tags; 0 keeps the first boxes.")] = 3,
    sample: Annotated[int | None, Option(metavar="N", help="Try N random images, and estimate the whole job.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to run on.")] = None,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Label a folder for training a detector: from examples, from tags or from nothing.

    \b
    Example:
      popout annotate photos/ --examples examples/ --out labels/ --format yolo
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
        rounds=rounds,
        sample=sample,
        scheduler=scheduler,
        model=source,
        device=device,
        on_fault=print_error,
    )
    print(summary)
    raise typer.Exit(int(bool(summary.faults)))
