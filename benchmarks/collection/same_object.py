"""Whether `popout search` ranks the very same object above others of its kind.

    python -m benchmarks.collection.same_object SUBJECT_FOLDER... [--others IMAGE_OR_FOLDER...]

Each folder has photographs of one object, as in DreamBooth's data set (Ruiz et al., 2023). Its first photograph gives
the exemplar, cropped to the box that `discover` puts first. The rest, of all the folders, are the collection, with
the `others`, which should show more objects of the same kinds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import popout
from popout.io.folders import list_images
from popout.io.images import read_image
from popout.io.labels.entry import whole_pixels

NO_TILES = 10_000  # These objects fill their photographs.


def average_precision(ranking: list[Path], subject: Path, wanted: int) -> float:
    """Return the average precision, in percent, of a ranking in which `wanted` images should be the subject's."""
    right = np.array([path.parent == subject for path in ranking])
    return 100 * (right.cumsum() / np.arange(1, len(right) + 1))[right].sum() / wanted


def main(subjects: list[Path], others: list[Path], store: Path) -> None:
    """Print a Markdown table of each subject's average precision."""
    model, photographs = popout.load(), {subject: list_images([subject]) for subject in subjects}
    collection, concepts = [path for _, *rest in photographs.values() for path in rest] + others, []
    for first, *_ in photographs.values():
        box = whole_pixels(tuple(model.discover(first, 1, 0).boxes.xyxy[0]))
        concepts.append(model.concept(read_image(first).rgb.crop(box)))
    scores = np.array([[found.score for found in model.find_each(path, concepts)] for path in collection])
    print(f"{len(collection)} images\n\n| Subject | `find` on every image | `search` |\n|---|---|---|")
    rows = []
    for subject, concept, column in zip(subjects, concepts, scores.T, strict=True):
        hits = popout.search(collection, concept, store=store, smallest=NO_TILES, model=model)
        rankings = [collection[i] for i in np.argsort(-column)[: len(hits)]], [path for path, _ in hits]
        rows.append([average_precision(ranking, subject, len(photographs[subject]) - 1) for ranking in rankings])
        print(f"| {subject.name} |", *(f"{value:.0f} |" for value in rows[-1]), flush=True)
    print("| Mean |", *(f"{value:.1f} |" for value in np.mean(rows, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, nargs="+")
    parser.add_argument("--others", type=Path, nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.subjects, list_images(given.others) if given.others else [], Path(scratch))
