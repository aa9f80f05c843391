"""How well `--track` counts the 20 objects of composed clips: python -m benchmarks.tracking [--clips 3] [--rate 10]"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from skimage import data

from benchmarks.clips import OBJECTS, coins, compose
from benchmarks.timing import peak_megabytes
from popout import Boxes, Result
from popout.io.exemplars import read_concept
from popout.io.video_writer import write_video
from popout.structures.boxes import area, iou
from popout.structures.frame import Frame

MIN_AREA = 600  # Pixels of an object that must be inside the frame for a miss to count.


def scenes() -> list[tuple[str, list[Image.Image], list[Image.Image], np.ndarray]]:
    """Return the kinds of clip, each as its name, the objects, the exemplars and the background."""
    cut_outs, face = coins(), Image.fromarray(data.astronaut()).convert("RGBA").crop((150, 20, 300, 190))
    return [
        ("20 different coins on a brick wall", cut_outs[:OBJECTS], cut_outs[OBJECTS:], data.brick()),
        ("20 copies of one face on grass", [face], [face], data.grass()),
        ("20 copies of one coin on a plain belt", cut_outs[:1], cut_outs[:1], np.full((9, 9, 3), (40, 70, 50), "u1")),
    ]


def idf1(lines: list[dict], truth: list[np.ndarray]) -> float:
    """Return the F1 of boxes at IoU 0.5 when each track may stand for one object only (Ristani et al., 2016)."""
    hits: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(OBJECTS))
    for line in lines:
        for box in line["boxes"]:
            hits[box["track"]] += iou(np.array([box["xyxy"]]), truth[line["frame"]])[0] > 0.5
    table = np.reshape(list(hits.values()), (-1, OBJECTS))
    total = sum(len(line["boxes"]) + (area(truth[line["frame"]]) > MIN_AREA).sum() for line in lines)
    return 2 * table[linear_sum_assignment(table, maximize=True)].sum() / total


def measure(number: int, rate: int, folder: Path) -> str:
    """Compose a clip in `folder`, run the command on it, and return a row of the table."""
    name, objects, exemplars, background = scenes()[number % len(scenes())]
    clip, concept, empty = folder / f"{number}.mp4", folder / f"{number}.concept", Boxes.of([], [])
    images, truth = zip(*compose(objects, Image.fromarray(background), rate, seed=number), strict=True)
    frames = (Frame(image, Path(), index, index / rate) for index, image in enumerate(images))
    write_video(clip, (Result(0, (0, 0), empty, frame, lambda w, h: np.zeros((h, w))) for frame in frames))
    read_concept(exemplars).save(concept)
    command = [sys.executable, "-m", "popout", "find", clip, "--concept", concept, "--track", "--json", "--out", folder]
    start = time.perf_counter()
    with peak_megabytes(own=False) as peak:
        lines = list(map(json.loads, subprocess.check_output(list(map(str, command))).splitlines()))
    seconds = (time.perf_counter() - start) / len(lines)
    count = len({box["track"] for line in lines for box in line["boxes"]})
    return f"| {name} | {count} | {100 * idf1(lines, list(truth)):.0f} | {seconds:.2f} | {peak[0]} |"


def main() -> None:
    """Print a row for each clip."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=3, help="How many clips. Each has other paths.")
    parser.add_argument("--rate", type=int, default=10, help="Frames a second.")
    parser.add_argument("--out", type=Path, help="Keep the clips here, with and without their tracks.")
    options = parser.parse_args()
    print("| Clip | Count | IDF1 | Seconds a frame | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(options.clips):
            print(measure(number, options.rate, options.out or Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
