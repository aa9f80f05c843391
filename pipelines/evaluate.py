"""Measure the model as `popout evaluate` does and by the papers' protocols, and compare it with the bundled one."""

import json

from pipelines.measuring import BASELINE, EVALUATION_FILE, loss_curves, measure_splits, pretrained_classes, protocol
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, output, run, write_json
from popout.data.dataset import Dataset
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import draw_examples
from popout.evaluation.markdown import comparison
from popout.evaluation.options import REPORT_FILE
from popout.evaluation.report import write_report
from popout.evaluation.tables import write_tables
from popout.model import load


def main(settings: Settings) -> None:
    """Write the metrics, the plots' data, and a report with pictures and each benchmark's tables."""
    own, model, dataset = settings.evaluate, load(DATA / "model"), Dataset.load(DATASET)
    pretrained = pretrained_classes(settings, settings.method == "fast" and settings.start.weights == "bundled")
    splits = measure_splits(model, dataset, settings, pretrained)
    metrics, bundled = {split: one.metrics for split, one in splits.items()}, json.loads(BASELINE.read_bytes())
    bars = [
        {"split": split, "metric": name, "model": which, "percent": value}
        for which, measured in (("trained", metrics), ("bundled", bundled))
        for split, values in measured.items()
        for name, value in values.items()
    ]
    # DVC overwrites a field named `step` with the row's number.
    points = [{"curve": name, "update": x, "loss": y} for name, curve in loss_curves().items() for x, y in curve]
    metrics |= {f"bundled_{split}": values for split, values in bundled.items()}
    print(comparison(metrics))
    with output("report") as out:
        for split, (evaluation, predictions) in ((s, one.detection) for s, one in splits.items() if one.detection):
            print(f"\n{evaluation}")
            prefix = "" if split == "val" else f"{split}_"
            write_report(evaluation, predictions, out / f"{prefix}{REPORT_FILE}")
            write_json(out / f"{prefix}{EVALUATION_FILE}", evaluation.to_dict())
        # MLflow compares only the top folder's files.
        draw_examples(model, protocol(dataset, "val", settings), dataset.corpus(), out)
        for folder in sorted(own.benchmarks.glob("*/")) if model.manifest.top_down else []:
            metrics |= write_tables(model, dataset, ingest_plain(folder), pretrained, own.max_images, out / folder.name)
    with output("plots") as out:
        write_json(out / "metrics.json", bars)
        write_json(out / "losses.json", points)
    write_json(METRICS / "model.json", metrics)


if __name__ == "__main__":
    run(main)
