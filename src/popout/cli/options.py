"""Option types that several commands share."""

from typing import Annotated

from typer import Option

Source = Annotated[
    str | None,
    Option("--model", metavar="MODEL", help="A folder, models:/NAME@ALIAS or `paper`; by default the bundled model."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
