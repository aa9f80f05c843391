"""What 50 answers gain: python -m benchmarks.review IMAGES EXAMPLES LABELLED_FOLDER OUT

It labels IMAGES, answers the 50 most doubtful boxes from the true labels in LABELLED_FOLDER, and labels them again.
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

ANSWERS = 50

Made = dict[str, dict[str, Boxes]]  # by image and class


def read(out: Path) -> Made:
    """Read the boxes that `annotate` wrote to `out`, by image and class."""
    coco, rows = json.loads((out / "annotations.json").read_bytes()), defaultdict(list)
    for note in coco["annotations"]:
        x, y, width, height = note["bbox"]
        rows[note["image_id"], note["category_id"]].append((x, y, x + width, y + height, note["score"]))
    return {
        Path(image["file_name"]).name: {
            kind["name"]: Boxes.of(*np.split(np.reshape(rows[image["id"], kind["id"]], (-1, 5)), [4], 1))
            for kind in coco["categories"]
        }
        for image in coco["images"]
    }


def figures(made: Made, records: dict[str, Record]) -> dict[str, float]:
    """Return the boxes' AP50 and F1 against the true `records`, in percent."""
    tallies: dict[str, RankingAccumulator] = defaultdict(RankingAccumulator)
    for name in sorted(made.keys() & records.keys()):
        for label, boxes in made[name].items():
            tallies[label].add_boxes(boxes, *truth(records[name], label))
    return percent(
        {"box_ap50": [t.average_precision() for t in tallies.values()], "box_f1": [t.f1() for t in tallies.values()]}
    )


def main(images: Path, examples: Path, labelled: Path, out: Path) -> None:
    """Print a Markdown table of the metrics before and after the corrections."""
    records = {Path(record.path).name: record for record in ingest_plain(labelled).records}
    popout.annotate(images, out, examples=examples, threshold=LOW_THRESHOLD)
    before, answers = read(out), []
    cards = [
        (score, name, label, box) for name in before for label, some in before[name].items() for box, score in some
    ]
    for _, name, label, box in sorted(cards, key=lambda card: abs(card[0] - 0.5))[:ANSWERS]:
        right = (iou(box[None], truth(records[name], label)[0]) > HIT).any()
        answers.append(Correction(name, records[name].key, label, tuple(box.tolist()), bool(right)))
    (out / "answers.json").write_bytes(corrections_to_bytes(answers))
    popout.annotate(images, out, review=out / "answers.json", threshold=LOW_THRESHOLD)
    unasked = {name: record for name, record in records.items() if name not in {answer.image for answer in answers}}
    runs, parts = {"before": before, "after": read(out)}, {"all images": records, "images with no answer": unasked}
    print(metrics_table((f"{part}, {run}", figures(runs[run], parts[part])) for part in parts for run in runs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]))
