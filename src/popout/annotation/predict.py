"""The costly part of a job, a map over batches of images: the same function here and on a cluster."""

import hashlib
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popout.annotation.image_files import ImageFile, key_of
from popout.annotation.predictions import OBJECT, Predictions
from popout.errors import InputError
from popout.io.exports.export import Outline
from popout.io.images import read_image
from popout.model import Model
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.structures.drawing import shrunk
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene

VERSION = 1  # of findings. Raise it when the same model and concepts would give others.
FLOOR = 0.01  # the least score of a box that `find` gives
PROPOSALS = 30
THUMBNAIL_SIDE, MASK_SIDE = 480, 1600
BATCH = {"cpu": 2, "cuda": 32}

Outcome = tuple[ImageFile, tuple[bytes, bytes] | InputError]  # its findings and its thumbnail, or its fault


@dataclass(frozen=True)
class PredictionTask:
    """With no concepts, the model discovers."""

    source: str | None  # the model, as another machine would load it
    device: str
    fingerprint: str
    concepts: tuple[Concept, ...]
    masks: bool

    @cached_property
    def key(self) -> str:
        """Of all that findings depend on. Those with masks serve a job without them too."""
        concepts = b"".join(concept.to_bytes() for concept in self.concepts)
        return hashlib.sha256(f"{VERSION} {self.fingerprint}".encode() + concepts).hexdigest()[:16]


def predict_batch(model: Model, task: PredictionTask, pictures: Sequence[ImageFile]) -> list[Outcome]:
    faults: list[Outcome] = []
    readable: list[ImageFile] = []

    def read(picture: ImageFile) -> Raster | None:
        try:
            if key_of(content := picture.path.read_bytes()) != picture.key:
                raise InputError(f"{picture.path} changed during the run; run the command again")
            raster = read_image(content, str(picture.path), draft=model.manifest.drafts)
        except (InputError, OSError) as error:
            faults.append((picture, InputError(str(error))))
            return None
        readable.append(picture)
        return raster

    seen, start = [], time.perf_counter()
    for scene in model.encode_many(filter(None, map(read, pictures))):
        assert isinstance(scene, Scene)
        shrunk(scene.raster.preview, THUMBNAIL_SIDE).save(thumbnail := io.BytesIO(), "JPEG", quality=70, comment=b"")
        seen.append((_findings(model, task, scene, start).to_bytes(), thumbnail.getvalue()))
        start = time.perf_counter()
    return [*zip(readable, seen, strict=True), *faults]


def _findings(model: Model, task: PredictionTask, scene: Scene, start: float) -> Predictions:
    results = dict(zip([one.name for one in task.concepts], model.find_each(scene, task.concepts, FLOOR), strict=True))
    results = results or {OBJECT: model.discover(scene, PROPOSALS, 0)}
    boxes = Boxes.join([found.boxes for found in results.values()])
    labels = np.array([name for name, found in results.items() for _ in found.boxes], object)
    outlines = [outline for found in results.values() for outline in _outlines(found)] if task.masks else None
    described, seconds = model.describe(scene, boxes.xyxy), time.perf_counter() - start
    return Predictions((scene.width, scene.height), seconds, labels, boxes.xyxy, boxes.scores, described, outlines)


def _outlines(found: Result) -> list[Outline]:
    """In each box, the largest region at half the box's peak or more. Empty if there is none."""
    import cv2

    if not len(found.boxes):
        return []
    zoom, outlines = min(1, MASK_SIDE / max(found.raster.size)), []
    saliency = found.render(*(max(1, round(zoom * side)) for side in found.raster.size))
    for x0, y0, x1, y1 in (zoom * found.boxes.xyxy).round().astype(int).tolist():
        inside = saliency[y0:y1, x0:x1]
        region = (inside > inside.max(initial=0) / 2).astype(np.uint8)
        contours, _ = cv2.findContours(np.pad(region, 1), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 1, True)[:, 0] if contours else np.zeros((0, 2))
        outlines.append(((points + np.array([x0, y0]) - 0.5) / zoom).round(1).ravel().tolist() * (len(points) > 2))
    return outlines
