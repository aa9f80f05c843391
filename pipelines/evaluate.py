"""Measure the model by the papers' protocols, through its public verbs, beside the bundled one; draw some answers."""

import json

from pipelines.measuring import BASELINE, loss_curves, measure, protocol
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, output, run, write_json
from popout.data.dataset import Dataset
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import draw_examples
from popout.evaluation.markdown import comparison
from popout.evaluation.tables import write_tables
from popout.model import load


def main(settings: Settings) -> None:
    own, model, dataset = settings.evaluate, load(DATA / "model"), Dataset.load(DATASET)
    figures, bundled = measure(model, dataset, settings), json.loads(BASELINE.read_bytes())
    bars = [
        {"split": split, "figure": name, "model": which, "percent": value}
        for which, measured in (("trained", figures), ("bundled", bundled))
        for split, values in measured.items()
        for name, value in values.items()
    ]
    # DVC overwrites a field named `step` with the row's number.
    points = [
        {"curve": name, "update": x, "loss": y} for name, curve in loss_curves(settings).items() for x, y in curve
    ]
    figures |= {f"bundled_{split}": values for split, values in bundled.items()}
    print(comparison(figures))
    with output("report") as out:
        # MLflow compares only the top folder's files.
        draw_examples(model, protocol(dataset, "val", settings), dataset.corpus(), out)
        for folder in sorted(own.benchmarks.glob("*/")) if model.manifest.top_down else []:
            figures |= write_tables(
                model, dataset, ingest_plain(folder), own.synonyms, own.max_images, out / folder.name
            )
    with output("plots") as out:
        write_json(out / "figures.json", bars)
        write_json(out / "losses.json", points)
    write_json(METRICS / "model.json", figures)


if __name__ == "__main__":
    run(main)
