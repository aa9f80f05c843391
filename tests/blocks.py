"""Pictures of coloured blocks, and a stand-in for the model that finds them by colour, for the editor's tests."""

import threading
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from popout.io.images import read_image
from popout.io.manifest import BUNDLED, Manifest
from popout.structures.boxes import Boxes
from popout.structures.masks import Masks
from popout.structures.scene import Scene

RED, BLUE, PINK = (220, 30, 30), (30, 30, 220), (220, 30, 130)


def blocks(number):
    """Return the boxes of an image's two red blocks, its blue one and its pink one, which looks rather red."""
    x = 20 + 6 * number
    return [(x, 30, x + 60, 90), (x + 100, 40, x + 160, 100), (x, 170, x + 70, 230), (x + 200, 160, x + 260, 220)]


def write_images(folder, count):
    folder.mkdir(parents=True)
    for number in range(count):
        pen = ImageDraw.Draw(image := Image.new("RGB", (400, 300), (128, 128, 128)))
        for (x0, y0, x1, y1), colour in zip(blocks(number), (RED, RED, BLUE, PINK), strict=True):
            pen.rectangle((x0, y0, x1 - 1, y1 - 1), colour)
        image.save(folder / f"{number}.png")
    return folder


def _boxes(raster):
    parts = ndimage.find_objects(ndimage.label((np.asarray(raster.rgb) != 128).any(2))[0])
    return np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in parts], (-1, 4)).astype(np.float32)


class ColourModel:
    """Scores a block 0.9 for a concept of its own colour, and pink 0.4 for red."""

    manifest, config = Manifest.read(BUNDLED), SimpleNamespace(segmenter=SimpleNamespace(enabled=False))
    classes, device = (), SimpleNamespace(type="cpu")

    def __init__(self, *_):
        pass

    def encode(self, image):
        return Scene(read_image(image))

    def encode_many(self, images):
        return map(self.encode, images)

    def describe(self, scene, xyxy):
        means = [np.asarray(scene.raster.rgb.crop(box.tolist())).mean((0, 1)) for box in xyxy]
        return np.reshape(means, (-1, 3)).astype(np.float32)

    def detect_many(self, scenes, concepts, threshold):
        colours = [np.array([np.median(one.crop.rgb, (0, 1)) for one in concept.like]) for concept in concepts]
        for scene in scenes:
            own = self.describe(scene, xyxy := _boxes(scene.raster))[:, None]
            gaps = np.stack([abs(own - some).sum(2).min(1) for some in colours], 1)
            found = Boxes.of(xyxy, 0.9 - gaps.min(1) / 200, gaps.argmin(1))
            yield SimpleNamespace(boxes=found[found.scores >= threshold])

    def discover_many(self, scenes, *_):
        for xyxy in (_boxes(scene.raster) for scene in scenes):
            yield SimpleNamespace(boxes=Boxes.of(xyxy, [0.8] * len(xyxy)))

    def segment(self, raster, xyxy):
        return Masks.of([np.tri(16)] * len(xyxy), xyxy, xyxy, raster.size)


class ColourPointer:
    """Outlines the block under a click."""

    def __init__(self, library, _):
        self.library, self.lock = library, threading.Lock()

    def prepare(self, image):
        pass

    def outline(self, image, x, y, *_):
        boxes = _boxes(self.library.read(image)).tolist()
        return [{"xyxy": b, "polygon": [b[:2], b[2:]]} for b in boxes if b[0] <= x <= b[2] and b[1] <= y <= b[3]]
