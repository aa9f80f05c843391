"""The `search` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from popout.cli.concept import concept_from_options
from popout.cli.options import Device, Like, Source, Unlike
from popout.cli.predict import Crops, Saved, Threshold, load_model
from popout.cli.report import UNNAMED, Counts, Csv, Json, Report, chosen_format
from popout.errors import InputError
from popout.io.folders import relative_names
from popout.io.terminal import print_error
from popout.retrieval.options import MIN_SMALLEST, SMALLEST, TOP, RegionConfig, check_search_options

if TYPE_CHECKING:
    from popout.retrieval.collection import Changes
    from popout.structures.concept import Concept


def search(
    inputs: Annotated[list[Path], Argument(metavar="FOLDER_OR_VIDEO...", readable=False, show_default=False)],
    like: Like = None,
    unlike: Unlike = None,
    saved: Saved = None,
    top: Annotated[int, Option(help="Return this many images or frames.")] = TOP,
    threshold: Threshold = 0.5,
    store: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Keep the index here, and not in your cache folder.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Write a gallery of the hits here, as index.html.")
    ] = None,
    crops: Crops = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_counts: Counts = False,
    smallest: Annotated[
        int, Option(metavar="PIXELS", help="Tile large images so that objects of this size are found.")
    ] = SMALLEST,
    every: Annotated[
        str | None,
        Option(metavar="STEP", help="Of videos, use one frame in so many (10) or so many seconds. By default 1s."),
    ] = None,
    checks: Annotated[
        int | None, Option(metavar="N", help="Check N candidates with the model. By default a few more than --top.")
    ] = None,
    update: Annotated[bool, Option(help="Look for new, changed and deleted files first.")] = True,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to index on.")] = None,
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Find the best matches in a large collection. The first run builds an index, and later ones take a moment.

    \b
    Examples:
      popout search photos/ --like dog.jpg --out hits/
      popout search photos/ clips/ --like yard.jpg@40,60,300,280 --every 2s --top 50 --json
    """
    check_search_options(top, threshold, checks, smallest, every)
    format, concept = chosen_format(as_json, as_csv, as_counts), concept_from_options(like, unlike, saved)
    _advise_on_size(concept, smallest)
    model, classes, errors = load_model(source, device), [concept.name or UNNAMED], []
    from popout.io.crops import CropWriter
    from popout.retrieval import job

    def report_error(error: InputError) -> None:
        print_error(error)
        errors.append(error)

    writer = CropWriter(crops, classes, inputs) if crops else None
    hits = job.search(
        inputs,
        concept,
        top,
        store=store,
        out=out,
        threshold=threshold,
        smallest=smallest,
        every=every,
        checks=checks,
        update=update,
        scheduler=scheduler,
        model=model,
        device=device,
        on_error=report_error,
        on_update=_print_changes,
    )
    paths = [path for path, _ in hits]
    report = Report(paths, format, classes)
    for (path, result), name in zip(hits, relative_names(paths), strict=True):
        report.add({"image": str(path), **result.to_dict()})
        if writer:
            writer.add(name, result)
    raise typer.Exit(int(bool(errors)))


def _print_changes(changes: Changes) -> None:
    if changes.encoded or changes.dropped:
        print(f"Index updated: {changes.encoded:,} encoded, {changes.dropped:,} dropped.", file=sys.stderr)


def _advise_on_size(concept: Concept, smallest: int) -> None:
    """Say so if boxed exemplars show that the objects are too small for the index to see."""
    contexts = [exemplar.context for exemplar in concept.like if exemplar.context]
    small = [
        one.box_side for one in contexts if one.box_side < min(smallest, RegionConfig.small_share * one.image_side)
    ]
    if 2 * len(small) > len(concept.like) and (size := max(MIN_SMALLEST, int(min(small)))) < smallest:
        print(
            f"popout: objects under {smallest} pixels may be missed; for these, add --smallest {size}", file=sys.stderr
        )
