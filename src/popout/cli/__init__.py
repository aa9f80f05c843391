"""The command line. Heavy imports wait inside the commands, so that `--help` and wrong calls answer at once."""

import io
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from popout.cli import annotate, concept, evaluate, index, label, predict, rollback, search, serve, train
from popout.cli.command import StrictCommand
from popout.errors import PopoutError
from popout.io.terminal import print_error

COMMANDS = (
    *(label.label, annotate.annotate, train.train, evaluate.evaluate),
    *(predict.find, predict.detect, predict.identify, predict.discover, search.search, index.index),
    *(concept.concept, serve.serve, serve.swap, rollback.rollback),
)

app = Typer(
    epilog="Exit status: 0 done, 1 done but some inputs failed, 2 wrong call or nothing usable.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command(cls=StrictCommand)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"popout {version('popout')}")
        raise Exit


@app.callback()
def _popout(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show popout's version and exit.")
    ] = False,
) -> None:
    """Find objects in images from a few examples, or from none.

    \b
    Example:
      popout find photos/ --like dog.jpg --out pictures/
    """


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can mend is printed as one line, with exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe's encoding lacks most characters of file names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (PopoutError, OSError) as error:
        print_error(error)
        sys.exit(2)
