"""Metrics as Markdown tables that also read well in a terminal."""

import re
from collections.abc import Iterable, Sequence

from popout.evaluation.metrics import Metrics


def table(rows: Sequence[Sequence[object]]) -> str:
    """Return a table whose header is the first row. Markdown's special characters in cells are escaped."""
    cells = [[re.sub(r"([|<\[*`\\])", r"\\\1", " ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        map(str.ljust, row, widths, strict=True) for row in (cells[0], ["-" * width for width in widths], *cells[1:])
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def metrics_table(rows: Iterable[tuple[str, Metrics]]) -> str:
    """Return a table with a row for each (title, metrics) pair, and a column for each metric."""
    rows = list(rows)
    names = sorted({name for _, metrics in rows for name in metrics})
    return table([["", *names], *([title, *(metrics.get(name, "") for name in names)] for title, metrics in rows)])


def comparison(metrics: dict[str, Metrics]) -> str:
    """Return a table for each of the splits "val" and "test", beside the `bundled_val` and `bundled_test` metrics."""
    tables = []
    for split in (split for split in ("val", "test") if split in metrics):
        ours, bundled = metrics[split], metrics.get(f"bundled_{split}", {})
        rows = [
            (name, value, bundled.get(name, ""), f"{value - bundled[name]:+.1f}" if name in bundled else "")
            for name, value in ours.items()
        ]
        tables.append(table([(f"{split}, in percent", "this model", "bundled", "gain"), *rows]))
    return "\n\n".join(tables) or "No held-out image has labels, so neither this model nor the bundled one has metrics."
