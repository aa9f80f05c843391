"""The `label` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from popout.cli.annotate import Every
from popout.cli.options import MODEL_HELP, Device
from popout.errors import InputError
from popout.io.sampling import parse_every


def label(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The images to label, or a video.", show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for your edits, the data set and the model.")],
    labels: Annotated[Path | None, Option(metavar="PATH", help="Existing labels to start from.")] = None,
    finished: Annotated[bool, Option("--finished", help="Every object on the images of --labels has a box.")] = False,
    every: Every = None,
    source: Annotated[str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} At first accurate.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1. 0 takes any free one.")] = 8090,
    browser: Annotated[bool, Option(help="Open the editor in your browser.")] = True,
    device: Device = "auto",
) -> None:
    """Label a folder in your browser: draw a few boxes, correct the suggestions, and export the data set.

    The model learns from your edits as you go. Run the same command again to go on where you stopped.

    \b
    Example:
      popout label photos/ --out labels/
    """
    parse_every(1 if every is None else every)
    if finished and not labels:
        raise InputError("--finished says that the images of --labels are complete, so it needs --labels")
    from popout.annotation.live.app import listening, opened, serve

    with listening(port) as listener, opened(folder, out, source, every, labels, finished) as session:
        serve(session, listener, device, browser)
