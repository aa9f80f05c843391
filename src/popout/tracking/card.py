"""The model card: Markdown that describes a run, and that also reads well in a terminal."""

from popout.evaluation.markdown import comparison, table
from popout.tracking.run import Run


def model_card(run: Run, tags: dict[str, str]) -> str:
    """Return a card with the run's metrics beside the bundled model's, the size of its data, and its `tags`."""
    method, start = run.parameters["method"], run.parameters["start.weights"]
    sections = [
        f"A popout model of the `{method}` method, trained from "
        f"{'the bundled heads' if method == 'fast' and start == 'bundled' else 'new heads'}. "
        "Its metrics hold for images like its held-out ones; on other kinds of image, measure it again. "
        "A `test` split is reported, and never decides which model is champion.",
    ]
    tables = {
        "Metrics": comparison(run.metrics),
        "Data": table([("data", "count"), *run.counts.items()]),
        "Origin": table([("origin", "value"), *tags.items()]),
    }
    # The tables are code blocks, since MLflow draws a table's cells with no space between them.
    sections += [f"### {heading}\n\n```\n{text}\n```" for heading, text in tables.items()]
    return "\n\n".join(sections) + "\n"
