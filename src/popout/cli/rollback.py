"""The `rollback` command."""

from typing import Annotated

from typer import Argument, Option

from popout.cli.options import ServerFolder, ServerPort
from popout.cli.serve import swap
from popout.io.terminal import printable


def rollback(
    name: Annotated[str, Argument(metavar="NAME", help="The model: popout-DATASET-METHOD.", show_default=False)],
    to: Annotated[int | None, Option(metavar="VERSION", help="By default, the previous champion.")] = None,
    serving: Annotated[bool, Option("--swap", help="Also move the server at --port or --dir to it.")] = False,
    port: ServerPort = 8080,
    folder: ServerFolder = None,
) -> None:
    """Make an earlier version the registry's champion.

    \b
    Example:
      popout rollback popout-voc-fast --swap
    """
    from popout.io.registry import import_mlflow

    import_mlflow()  # If MLflow is missing, this names the extra to install.
    from popout.tracking.champion import roll_back

    version = roll_back(name, to).version
    print(f"{printable(name)} version {version} is @champion")
    if serving:
        swap(f"models:/{name}/{version}", port, folder)
