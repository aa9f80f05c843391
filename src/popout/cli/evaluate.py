"""The `evaluate` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popout.cli.options import Device, ExamplesPath, Source
from popout.evaluation.options import check_evaluate_options, report_path
from popout.io.terminal import print_error, printable


def evaluate(
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled images: a folder, a zip file or a label file.")],
    source: Source = None,
    examples: ExamplesPath = None,
    exemplars: Annotated[
        int | None, Option(metavar="N", help="In place of --examples, draw N boxes of each class from DATA.")
    ] = None,
    split: Annotated[str | None, Option(help="train, val, test or all. By default val and test, if given.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Score only N random images.")] = None,
    threshold: Annotated[float, Option(help="The lowest score of the boxes that precision and recall count.")] = 0.5,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON, and no table.")] = False,
    device: Device = "auto",
) -> None:
    """Score a trained model, or a model with examples, on your labels.

    Images that the model was trained on, or that exemplars came from, are left out.

    \b
    Examples:
      popout evaluate held_out/ --model mine/ --out report/
      popout evaluate labelled/ --examples examples/ --model accurate
    """
    check_evaluate_options(examples, exemplars, split, limit, threshold)
    report = out and report_path(out)
    from popout.evaluation import job

    evaluation = job.evaluate(
        data,
        source,
        examples,
        report,
        exemplars=exemplars,
        split=split,
        limit=limit,
        threshold=threshold,
        device=device,
        on_error=print_error,
    )
    print(json.dumps(evaluation.to_dict()) if as_json else evaluation)
    if report:
        print(f"The report is {printable(report)}", file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(int(bool(evaluation.errors)))
