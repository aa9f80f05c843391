"""A model's card, and its figures beside the bundled model's, as Markdown that also reads well in a terminal."""

import re
from collections.abc import Sequence

from popout.training.trial import Figures, Trial


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header. Cells stay text."""
    cells = [[re.sub(r"([|<\[*`\\])", r"\\\1", " ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = (map(str.ljust, row, widths) for row in (cells[0], ["-" * width for width in widths], *cells[1:]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comparison(figures: dict[str, Figures]) -> str:
    tables = []
    for split in (split for split in ("val", "test") if split in figures):
        ours, bundled = figures[split], figures.get(f"bundled_{split}", {})
        rows = [
            (name, value, bundled.get(name, ""), f"{value - bundled[name]:+.1f}" if name in bundled else "")
            for name, value in ours.items()
        ]
        tables.append(table([(f"{split}, in percent", "this model", "bundled", "gain"), *rows]))
    return "\n\n".join(tables) or "No held-out image has labels, so neither this model nor the bundled one has figures."


def model_card(trial: Trial, tags: dict[str, str]) -> str:
    method, start = trial.parameters["method"], trial.parameters["start.weights"]
    sections = [
        f"A popout model of the `{method}` method, trained from "
        f"{'the bundled heads' if method == 'fast' and start == 'bundled' else 'new heads'}. "
        "Its figures hold for images like its held-out ones; on other kinds of image, measure it again. "
        "A `test` split is reported, and never decides which model is champion.",
    ]
    tables = {
        "Figures": comparison(trial.figures),
        "Data": table([("data", "count"), *trial.counts.items()]),
        "Origin": table([("origin", "value"), *tags.items()]),
    }
    # As code, since MLflow draws a table's cells with no space between them.
    sections += [f"### {heading}\n\n```\n{text}\n```" for heading, text in tables.items()]
    return "\n\n".join(sections) + "\n"
