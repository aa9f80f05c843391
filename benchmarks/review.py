"""What 50 corrections gain: python -m benchmarks.review IMAGES EXAMPLES LABELLED_FOLDER OUT

It labels IMAGES, corrects the 50 most uncertain boxes from the true labels in LABELLED_FOLDER, and labels them again.
OUT may hold an earlier run's work, but no review.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import popout
from popout.annotation.corrections import Correction, corrections_to_bytes
from popout.data.dataset import Record
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import LOW_THRESHOLD, percent, truth
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import HIT, RankingAccumulator
from popout.structures.boxes import Boxes, iou

CORRECTIONS = 50

Predictions = dict[str, dict[str, Boxes]]  # By image name and class.


def read(out: Path) -> Predictions:
    """Read the boxes of the COCO export in `out`."""
    coco, rows = json.loads((out / "annotations.json").read_bytes()), defaultdict(list)
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        rows[annotation["image_id"], annotation["category_id"]].append(
            (x, y, x + width, y + height, annotation["score"])
        )
    return {
        Path(image["file_name"]).name: {
            category["name"]: Boxes.of(*np.split(np.reshape(rows[image["id"], category["id"]], (-1, 5)), [4], 1))
            for category in coco["categories"]
        }
        for image in coco["images"]
    }


def metrics(predictions: Predictions, records: dict[str, Record]) -> dict[str, float]:
    """Return the mean AP and F1 over the classes, in percent, on the images of `records`."""
    accumulators: dict[str, RankingAccumulator] = defaultdict(RankingAccumulator)
    for name in sorted(predictions.keys() & records.keys()):
        for label, boxes in predictions[name].items():
            accumulators[label].add_boxes(boxes, *truth(records[name], label))
    return percent(
        {
            "box_ap50": [t.average_precision() for t in accumulators.values()],
            "box_f1": [t.f1() for t in accumulators.values()],
        }
    )


def main(images: Path, examples: Path, labelled: Path, out: Path) -> None:
    """Print the metrics before and after the corrections."""
    records = {Path(record.path).name: record for record in ingest_plain(labelled).records}
    popout.annotate(images, out, examples=examples, threshold=LOW_THRESHOLD)
    before, corrections = read(out), []
    cards = [
        (score, name, label, box) for name in before for label, some in before[name].items() for box, score in some
    ]
    for _, name, label, box in sorted(cards, key=lambda card: abs(card[0] - 0.5))[:CORRECTIONS]:
        right = (iou(box[None], truth(records[name], label)[0]) > HIT).any()
        corrections.append(Correction(name, records[name].key, label, tuple(box.tolist()), bool(right)))
    (out / "answers.json").write_bytes(corrections_to_bytes(corrections))
    popout.annotate(images, out, review=out / "answers.json", threshold=LOW_THRESHOLD)
    reviewed = {correction.image for correction in corrections}
    unreviewed = {name: record for name, record in records.items() if name not in reviewed}
    runs, parts = {"before": before, "after": read(out)}, {"all images": records, "unreviewed images": unreviewed}
    print(metrics_table((f"{part}, {run}", metrics(runs[run], parts[part])) for part in parts for run in runs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]))
