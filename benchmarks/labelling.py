"""What labelling with `popout label` costs a simulated user: python -m benchmarks.labelling FOLDER

Each subfolder is a labelled data set. The user starts from nothing, takes the images in the editor's order at its
default thresholds, and corrects each from its true boxes. Drawing or adjusting a box costs 1, and deleting or renaming
one 1/3. The result is that cost as a share of drawing every box.

This drives the editor's own session and model, without the browser. The user waits until the model has done what it
does for the open and the next image, and until it is trained. For each image it may also search `--ahead` others.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipelines.domains import domain_folders
from popout.annotation.corrections import Correction, Finished
from popout.annotation.image_files import ImageFile
from popout.annotation.live.app import opened
from popout.annotation.live.assistant import Assistant
from popout.annotation.live.session import Session
from popout.annotation.live.training import TrainingJob
from popout.data.ingest import ingest_plain
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import Metrics
from popout.evaluation.protocol import some_images
from popout.io.exports.export import Label
from popout.io.labels.entry import Instance
from popout.structures.boxes import iou

SMALL_EDIT = 1 / 3  # The cost of deleting or renaming a box.
SAME_OBJECT = 0.1  # A suggestion that overlaps an object this much is adjusted. Any other is deleted.


def pair(boxes: list[Label], objects: list[Instance]) -> list[tuple[Label, Instance, float]]:
    """Match boxes with objects one to one, the largest IoU first. Return each pair with its IoU."""
    overlaps = iou(*(np.reshape([one.xyxy for one in some], (-1, 4)) for some in (boxes, objects)))
    pairs = []
    while overlaps.size and overlaps.max() > SAME_OBJECT:
        row, column = np.unravel_index(overlaps.argmax(), overlaps.shape)
        pairs.append((boxes[row], objects[column], float(overlaps[row, column])))
        overlaps[row], overlaps[:, column] = 0, 0
    return pairs


@dataclass
class User:
    """Someone who knows the true boxes, and accepts a suggestion whose IoU with one is `min_iou` or more."""

    session: Session
    assistant: Assistant
    min_iou: float
    clock: itertools.count[int]

    def wait(self) -> None:
        """Let the model do its urgent work."""
        while self.assistant.step(idle=False):
            pass

    def label(self, index: int, objects: list[Instance]) -> float:
        """Correct and finish an image, and return the cost."""
        session, image, cost = self.session, self.session.identify(index), 0.0
        session.open(index)
        # A class's first box is drawn before anything else, since the model then suggests the others.
        for name in sorted({one.label for one in objects} - set(session.naming.labels)):
            first = next(one for one in objects if one.label == name)
            session.apply([self._box(image, first, f"u{next(self.clock)}", next(self.clock))])
            objects, cost = [one for one in objects if one is not first], cost + 1
        self.wait()

        at, shown = next(self.clock), session.labels(image)
        edits = [replace(box, at=at) for box in session.edits.on(image.key)]
        suggested = [box for box in shown if not box.confirmed]
        pairs = pair(suggested, objects)
        for box, true, overlap in pairs:
            edit = self._box(image, true, box.id, at)
            if overlap < self.min_iou:
                # Adjusting a box of the wrong class and renaming it costs as much as deleting it and drawing another.
                edit, cost = replace(edit, origin=box.xyxy), cost + 1
            else:
                edit = replace(edit, xyxy=box.xyxy, new=box.name != true.label)
            edits.append(edit)
            cost += SMALL_EDIT * (box.name != true.label)
        for box in (box for box in suggested if all(box is not paired for paired, _, _ in pairs)):
            edits.append(
                Correction(image.name, image.key, box.name, box.xyxy, False, id=box.id, at=at, origin=box.xyxy)
            )
            cost += SMALL_EDIT
        for true in (true for true in objects if all(true is not paired for _, paired, _ in pairs)):
            edits.append(self._box(image, true, f"u{next(self.clock)}", at))
            cost += 1
        session.apply([*edits, Finished(image.name, image.key, True, at)])
        return cost

    def _box(self, image: ImageFile, true: Instance, identity: str, at: int) -> Correction:
        return Correction(image.name, image.key, true.label, true.xyxy, True, True, id=identity, at=at)


def simulate(folder: Path, options: argparse.Namespace) -> Metrics:
    """Label up to `options.limit` images of a data set, and return the costs in percent."""
    records = [record for record in ingest_plain(folder).records if record.instances is not None]
    records, costs, counts = some_images(records, options.limit), [], []
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for record in records:
            shutil.copyfile(record.path, images / f"{record.key}{Path(record.path).suffix}")
        truth, start = {record.key: list(record.instances or []) for record in records}, time.process_time()
        with opened(images, Path(scratch, "out"), options.model) as session:
            assistant = Assistant(session, options.device, TrainingJob.run)
            assistant.can_train = options.train
            user = User(session, assistant, options.iou, itertools.count(time.time_ns() // 10**6 + 10**9))
            index: int | None = 0
            while index is not None:
                objects = truth[session.library.images[index].path.stem]
                costs.append(user.label(index, objects))
                counts.append(len(objects))
                index = assistant.next_index
                for _ in range(options.ahead):
                    if (other := assistant.unsearched()) not in (None, index):
                        assistant.search(other, patient=True)
    half = len(costs) // 2
    return {
        "images": len(costs),
        "boxes": sum(counts),
        "cost": round(100 * sum(costs) / max(sum(counts), 1), 1),
        "second_half": round(100 * sum(costs[half:]) / max(sum(counts[half:]), 1), 1),
        "core_seconds": round(time.process_time() - start),
    }


def main() -> None:
    """Print a row for each data set, and then their means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with one labelled data set in each subfolder")
    parser.add_argument("--limit", type=int, default=60, help="the most images to label in each data set")
    parser.add_argument("--iou", type=float, default=0.5, help="the least IoU of a box that the user accepts")
    parser.add_argument("--ahead", type=int, default=2, help="other images that are searched for each one labelled")
    parser.add_argument("--train", action=argparse.BooleanOptionalAction, default=True, help="in the background")
    parser.add_argument("--model", default="accurate")
    parser.add_argument("--device", default="auto")
    options, rows = parser.parse_args(), {}
    for folder in domain_folders(options.folder):
        rows[folder.name] = simulate(folder, options)
        print(folder.name, rows[folder.name], flush=True)
    mean = {key: round(float(np.mean([row[key] for row in rows.values()])), 1) for key in ("cost", "second_half")}
    print(metrics_table([*rows.items(), ("mean", mean)]))


if __name__ == "__main__":
    main()
