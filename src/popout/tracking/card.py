"""A model's card, and its figures beside the bundled model's, as Markdown that also reads well in a terminal."""

from popout.evaluation.markdown import comparison, table
from popout.tracking.run import Run


def model_card(trial: Run, tags: dict[str, str]) -> str:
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
