"""The `train` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popout.cli.options import Device
from popout.errors import InputError
from popout.io.terminal import print_error


def train(
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled images: a folder, a zip file or a label file.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The new model's folder.")],
    source: Annotated[
        str, Option("--model", metavar="MODEL", help="The model to start from: accurate, fast, or a model's folder.")
    ] = "accurate",
    effort: Annotated[float, Option(help="Scales the time that training takes. 0 only keeps exemplars.")] = 1.0,
    seed: Annotated[int, Option(help="The seed of training's random numbers.")] = 0,
    device: Device = "auto",
) -> None:
    """Train a model that knows the classes of your labelled images.

    In a labelled image, whatever has no box is learnt as background. If a run is killed, start it again to resume.

    \b
    Examples:
      popout train labelled/ --out mine/
      popout detect photos/ --model mine/
    """
    from popout.training.closed_set import job

    errors = []

    def report(error: InputError) -> None:
        print_error(error)
        errors.append(error)

    def announce(stage: str) -> None:
        print(f"{stage}.", file=sys.stderr)

    print(job.train(data, out, source, device, effort=effort, seed=seed, on_error=report, on_stage=announce))
    raise typer.Exit(int(bool(errors)))
