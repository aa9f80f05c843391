"""Time and score `fast`, `accurate` and OWL-ViT side by side: python -m benchmarks.domains FOLDER

Each subfolder is a labelled data set. Exemplars are boxes on its training images. Its held-out images are searched or,
if it has none, those that gave no exemplar. The models take turns on each image, so a noisy machine slows them alike.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import popout
from benchmarks import owlvit
from pipelines.domains import domain_folders
from popout.data.dataset import Dataset
from popout.data.ingest import ingest_plain
from popout.evaluation.detection import pascal_metrics
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import LOW_THRESHOLD, Metrics
from popout.evaluation.protocol import draw_sets, some_images
from popout.io.images import read_image

PEER = "OWL-ViT"


def compare(models: Mapping[str, Any], dataset: Dataset, exemplars: int, limit: int) -> dict[str, Metrics]:
    """Return each model's box metrics in percent, and its mean milliseconds, on up to `limit` images."""
    sets = draw_sets(dataset.training(), exemplars, 1)
    searched = dataset.labelled("val") + dataset.labelled("test") or dataset.training()
    records = some_images([r for r in searched if not any(one.came_from(r) for one in sets)], limit)
    if not sets or not records:
        raise popout.InputError(f"{dataset.name} needs boxes for exemplars, and further labelled images to search")
    boxed = {one.label: [(read_image(path).rgb, box) for path, box in one.like] for one in sets}
    concepts = {name: [model.concept(boxed[label], name=label) for label in boxed] for name, model in models.items()}
    found, seconds = defaultdict(list), defaultdict(list)
    for name, model in models.items():  # Warm up, on an image that is not scored.
        model.detect(boxed[sets[0].label][0][0], concepts[name], LOW_THRESHOLD)
    for record in records:
        image = read_image(record.path).rgb
        for name, model in models.items():
            start = time.perf_counter()
            found[name].append(model.detect(image, concepts[name], LOW_THRESHOLD).boxes)
            seconds[name].append(time.perf_counter() - start)
    truths = [record.instances or [] for record in records]
    times = {name: {"ms": round(1000 * np.mean(taken))} for name, taken in seconds.items()}
    return {name: pascal_metrics(found[name], truths, list(boxed)) | times[name] for name in models}


def main() -> None:
    """Print a table for each data set, and one of the means. There `speed` is OWL-ViT's time over the model's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with one labelled data set in each subfolder")
    parser.add_argument("--exemplars", type=int, default=4, help="for each class")
    parser.add_argument("--limit", type=int, default=30, help="the most images to search in each data set")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    given, measured = parser.parse_args(), []
    if not (folders := domain_folders(given.folder)):
        parser.error(f"{given.folder} has no subfolders")
    models: dict[str, Any] = {name: popout.load(name, given.device) for name in ("fast", "accurate")}
    models[PEER] = owlvit.load(device=given.device)
    for folder in folders:
        measured.append(compare(models, ingest_plain(folder, keep_splits=True), given.exemplars, given.limit))
        print(f"{folder.name}\n\n{metrics_table(measured[-1].items())}\n", flush=True)
    means = {name: _mean([one[name] for one in measured]) for name in models}
    rows = [(name, mean | {"speed": round(means[PEER]["ms"] / mean["ms"], 2)}) for name, mean in means.items()]
    print(f"Mean of {len(measured)} data sets\n\n{metrics_table(rows)}")


def _mean(rows: list[Metrics]) -> Metrics:
    """Return each metric's mean over the rows that have it. One with no objects to find has only a time."""
    keys = {key for row in rows for key in row}
    return {key: round(float(np.mean([row[key] for row in rows if key in row])), 1) for key in keys}


if __name__ == "__main__":
    main()
