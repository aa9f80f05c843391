"""Option types that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = (
    "fast, accurate (slower, with tighter boxes and masks), paper, a model's folder, "
    "models:/NAME@ALIAS or models:/NAME/VERSION."
)
EXEMPLAR = "IMAGE[@X0,Y0,X1,Y1]"

Source = Annotated[str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} By default fast.")]
Device = Annotated[str, Option(help="Where to compute: auto, cpu, cuda or cuda:N.")]
Like = Annotated[
    list[str] | None, Option(metavar=EXEMPLAR, help="An exemplar: a crop, or a box on an image. Give 1 to 16.")
]
Unlike = Annotated[list[str] | None, Option(metavar=EXEMPLAR, help="A counter-example. Give up to 16.")]
ExamplesPath = Annotated[
    Path | None, Option(metavar="PATH", help="A folder of crops for each class, or a labelling tool's boxes.")
]
ServerPort = Annotated[int, Option(help="The port of the running server, if it was started without --dir.")]
ServerFolder = Annotated[
    Path | None,
    Option("--dir", metavar="DIR", help="The server's folder for logs and sockets. By default under ~/.local/state."),
]
