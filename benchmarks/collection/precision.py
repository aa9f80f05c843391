"""Precision of the top 10 of `popout search`, against ranking every image by `find`.

    python -m benchmarks.collection.precision LABELLED_FOLDER [--images N] [--concepts N] [--classes NAME...]

The collection is a seeded sample of the images. Each concept is four random objects of one class, cropped from the
other images. A hit is right if its image has that class.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import popout
from popout.io.images import read_image
from popout.io.labels.entry import Entry, whole_pixels
from popout.io.labels.folder import read_labels
from popout.io.terminal import print_error
from popout.retrieval.checking import Query
from popout.retrieval.collection import Collection, look_up
from popout.retrieval.options import RankingConfig
from popout.structures.boxes import side

TOP, EXEMPLARS, MIN_SIDE = 10, 4, 32


def draw_exemplars(pool: list[Entry], label: str, draw: random.Random) -> list[Image.Image]:
    """Return crops of EXEMPLARS random objects of a class, or none if the pool has too few."""
    objects = [
        (entry.image, one.xyxy)
        for entry in pool
        for one in entry.instances or []
        if one.label == label and not one.difficult and side(one.xyxy) >= MIN_SIDE
    ]
    chosen = draw.sample(objects, EXEMPLARS) if len(objects) >= EXEMPLARS else []
    return [read_image(image).rgb.crop(whole_pixels(box)) for image, box in chosen]


def main(folder: Path, images: int | None, count: int, classes: list[str] | None, store: Path) -> None:
    """Print a Markdown table of each class's precision, in percent. By default a fifth of the images give exemplars."""
    entries, draw = [entry for entry in read_labels(folder).entries if entry.instances], random.Random(0)
    draw.shuffle(entries)
    images = images or len(entries) * 4 // 5
    truth = {entry.image: {one.label for one in entry.instances or []} for entry in entries[:images]}
    labels, model, concepts = (
        classes or sorted(set().union(*truth.values())),
        popout.load(),
        dict[str, popout.Concept](),
    )
    for label in draw.sample(labels, len(labels)):
        common = sum(label in present for present in truth.values()) >= TOP
        if common and len(concepts) < count and (crops := draw_exemplars(entries[images:], label, draw)):
            concepts[label] = model.concept(crops)
    paths, collection = list(truth), Collection(list(truth), model, print_error, store)
    collection.update()
    by_key = dict(zip(collection.keys.tolist(), paths, strict=True))
    scores = np.array([[found.score for found in model.find_each(path, concepts.values())] for path in paths])
    print(f"{images} images\n\n| Class | `find` on every image | `search` | The index alone |\n" + "|---" * 4 + "|")
    rows = []
    for (label, concept), column in zip(concepts.items(), scores.T, strict=True):
        vector = Query(collection.space, concept, RankingConfig()).vector
        rankings = (
            [paths[i] for i in np.argsort(-column)[:TOP]],
            [path for path, _ in collection.search(concept, TOP)],
            [by_key[candidate.file] for candidate in look_up(collection.selection(), vector, TOP)],
        )
        rows.append([100 * sum(label in truth[path] for path in ranking) / TOP for ranking in rankings])
        print(f"| {label} |", *(f"{value:.0f} |" for value in rows[-1]), flush=True)
    print("| Mean |", *(f"{value:.1f} |" for value in np.mean(rows, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int)
    parser.add_argument("--concepts", type=int, default=25)
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--store", type=Path, help="keep the index here, for other benchmarks")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.folder, given.images, given.concepts, given.classes, given.store or Path(scratch))
