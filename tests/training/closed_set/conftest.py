import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from popout import train
from popout.io.manifest import BUNDLED
from tests.models import reconfigured

ARROW = np.array([(-1, -0.25), (0, -0.25), (0, -0.8), (1, 0), (0, 0.8), (0, 0.25), (-1, 0.25)])


def draw_arrows(seed):
    """A left and a right arrow, boxed with a margin of 30%, and a disc of their colour that has no box."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(150, 220, (6, 6, 3), np.uint8)).resize((240, 240), Image.Resampling.BICUBIC)
    places = random.permutation([(60, 60), (180, 60), (60, 180), (180, 180)]) + random.integers(-12, 12, (4, 2))
    pen, boxes = ImageDraw.Draw(image), {}
    for name, direction, place in zip(("right", "left"), (1, -1), places, strict=False):
        points = place + ARROW * (direction, 1) * random.uniform(26, 34)
        pen.polygon(points.ravel().tolist(), "navy")
        half = 1.3 * np.ptp(points, axis=0) / 2
        boxes[name] = np.r_[place - half, place + half]
    pen.circle(places[2].tolist(), 26, "navy")
    return image, boxes


@pytest.fixture(scope="package")
def arrows():
    return draw_arrows


@pytest.fixture(scope="package")
def write_arrows():
    def write(folder, seeds):
        folder.mkdir(parents=True)
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "right"}, {"id": 2, "name": "left"}]}
        for seed in seeds:
            image, boxes = draw_arrows(seed)
            image.save(folder / f"{seed}.png")
            coco["images"].append({"id": seed, "file_name": f"{seed}.png", "width": 240, "height": 240})
            for number, (x0, y0, x1, y1) in enumerate(boxes.values(), 1):
                box = {"image_id": seed, "category_id": number, "bbox": [x0, y0, x1 - x0, y1 - y0]}
                coco["annotations"].append(box | {"id": len(coco["annotations"]) + 1})
        (folder / "labels.json").write_text(json.dumps(coco))
        return folder

    return write


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """The bundled model with views of 10 x 10 cells, which take a sixth of the time."""
    folder = tmp_path_factory.mktemp("small") / "model"
    return reconfigured(BUNDLED, folder, encoder={"scene_patches": 100}, tiling={"tile_cells": 10})


@pytest.fixture(scope="package")
def data(tmp_path_factory, write_arrows):
    return write_arrows(tmp_path_factory.mktemp("arrows") / "data", range(10))


@pytest.fixture(scope="package")
def summary(data, small):
    with pytest.MonkeyPatch.context() as patch:  # Two held-out images could tip the choice either way.
        patch.setattr("popout.training.closed_set.selection.EXCELLENT", 0)
        return train(data, data.parent / "my model", small, effort=0.4)
