"""How small an object `popout search` finds in a large image.

    python -m benchmarks.collection.small_objects PHOTOGRAPHS SUBJECT_FOLDER...

The images are composed. Each is a mosaic of 16 photographs, with one subject's object pasted on it at each of SIDES in
turn. The exemplar is that object in another photograph. The subjects' folders are as in `same_object`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import popout
from popout.io.folders import list_images
from popout.io.images import read_image
from popout.structures.boxes import iou

SIDES, CELL = (48, 64, 96), (500, 375)


def cut_out(model: popout.Model, photograph: Path) -> Image.Image:
    """Return a photograph's main object, transparent outside its mask."""
    return model.discover(photograph, 1, 0).crop(0)


def main(photographs: list[Path], subjects: list[Path], scratch: Path) -> None:
    """Print, for each size, how many objects' images come first, and how many get a box on the object."""
    model, random, concepts, boxes = popout.load(), np.random.default_rng(0), [], {}
    for number, subject in enumerate(subjects):
        first, second = (cut_out(model, path) for path in list_images([subject])[:2])
        concepts.append(model.concept(first))
        mosaic = Image.new("RGB", (4 * CELL[0], 4 * CELL[1]))
        for i, path in enumerate(photographs[16 * number : 16 * number + 16]):
            mosaic.paste(read_image(path).rgb.resize(CELL), (i % 4 * CELL[0], i // 4 * CELL[1]))
        for side in SIDES:
            piece = second.resize((np.array(second.size) * side / np.sqrt(np.prod(second.size))).astype(int).tolist())
            x, y = random.integers(np.subtract(mosaic.size, piece.size)).tolist()
            (image := mosaic.copy()).paste(piece, (x, y), piece)
            (scratch / str(side)).mkdir(exist_ok=True)
            image.save(scratch / f"{side}/{number}.jpg", quality=90)
            boxes[side, number] = np.array([[x, y, x + piece.width, y + piece.height]])
    print(f"{len(subjects)} images\n\n| Side, pixels | The index's first | With a box on the object |\n|---|---|---|")
    for side in SIDES:
        first_count = boxed = 0
        for number, concept in enumerate(concepts):
            ((path, found),) = popout.search(scratch / str(side), concept, 1, checks=1, store=scratch, model=model)
            first_count += (right := path.stem == str(number))
            boxed += right and bool((iou(found.boxes.xyxy, boxes[side, number]) > 0.3).any())
        print(f"| {side} | {first_count} | {boxed} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(list_images([Path(sys.argv[1])]), list(map(Path, sys.argv[2:])), Path(temporary))
