"""The `index` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popout.cli.options import Device, Source
from popout.errors import InputError
from popout.io.folders import list_images
from popout.io.terminal import print_error


def index(
    inputs: Annotated[list[Path], Argument(metavar="FOLDER...", readable=False, show_default=False)],
    out: Annotated[Path, Option(metavar="MODEL", file_okay=False, help="The new model's folder.")],
    source: Source = None,
    device: Device = "auto",
) -> None:
    """Adapt `discover` to your own unlabelled images. Run it again after adding some.

    \b
    Examples:
      popout index photos/ --out my_model/
      popout discover photos/ --model my_model/
    """
    images, errors = list_images(inputs), []
    from popout.training.bottom_up.adapt import adapt

    def report(error: InputError) -> None:
        print_error(error)
        errors.append(error)

    done = adapt(images, out, source, device, report)
    print(f"Images: {done.images}, newly encoded: {done.encoded}, fixed scenes: {done.scenes}")
    raise typer.Exit(int(bool(errors)))
