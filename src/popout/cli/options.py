"""Option types that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = "A model's folder, models:/NAME@ALIAS, models:/NAME/VERSION or `paper`."
EXEMPLAR = "IMAGE[@X0,Y0,X1,Y1]"

Source = Annotated[str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} By default the bundled model.")]
Device = Annotated[str, Option(help="Where to compute: auto, cpu, cuda or cuda:N.")]
Like = Annotated[
    list[str] | None, Option(metavar=EXEMPLAR, help="An exemplar: a crop, or a box on an image. Give 1 to 16.")
]
Unlike = Annotated[list[str] | None, Option(metavar=EXEMPLAR, help="A counter-example. Give up to 16.")]
ServerPort = Annotated[int, Option(help="The port of the running server, if it was started without --dir.")]
ServerFolder = Annotated[
    Path | None,
    Option("--dir", metavar="DIR", help="The server's folder for logs and sockets. By default under ~/.local/state."),
]
