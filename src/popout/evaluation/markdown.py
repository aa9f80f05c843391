"""Metrics as Markdown tables that also read well in a terminal."""

import re
from collections.abc import Sequence

from popout.evaluation.metrics import Metrics


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header. Cells stay text."""
    cells = [[re.sub(r"([|<\[*`\\])", r"\\\1", " ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = (map(str.ljust, row, widths) for row in (cells[0], ["-" * width for width in widths], *cells[1:]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comparison(figures: dict[str, Metrics]) -> str:
    tables = []
    for split in (split for split in ("val", "test") if split in figures):
        ours, bundled = figures[split], figures.get(f"bundled_{split}", {})
        rows = [
            (name, value, bundled.get(name, ""), f"{value - bundled[name]:+.1f}" if name in bundled else "")
            for name, value in ours.items()
        ]
        tables.append(table([(f"{split}, in percent", "this model", "bundled", "gain"), *rows]))
    return "\n\n".join(tables) or "No held-out image has labels, so neither this model nor the bundled one has figures."
