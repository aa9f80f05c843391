"""Running the model on a batch of images. This is the costly part of a job, and the same here and on a cluster."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from popout.annotation.image_files import ImageFile, file_key
from popout.annotation.predictions import OBJECT, Predictions
from popout.annotation.thumbnails import appearance_of, make_thumbnail
from popout.backbones.precision import choose_precision
from popout.errors import InputError
from popout.io.exports.export import Outline
from popout.io.images import read_image
from popout.model import Model
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene

MIN_SCORE = 0.01  # `find` keeps boxes down to this score, so that any threshold can be applied later.
PROPOSALS = 30  # The number of boxes that `discover` gives for an image.
MASK_SIDE = 1600  # Outlines are traced on a saliency map whose longer side has at most this many pixels.


@dataclass(frozen=True)
class PredictionTask:
    """What to predict on each image. With no concepts, the model discovers."""

    source: str | None  # The model, as another machine would load it.
    device: str
    fingerprint: str  # Of the model's weights.
    concepts: tuple[Concept, ...]
    masks: bool


@dataclass(frozen=True)
class Predicted:
    """What a worker returns for one image."""

    predictions: bytes  # From `Predictions.to_bytes`.
    thumbnail: bytes
    precision: str  # The arithmetic that this worker used.


Outcome = tuple[ImageFile, Predicted | InputError]


def predict_batch(model: Model, task: PredictionTask, images: Sequence[ImageFile]) -> list[Outcome]:
    """Return each image with its predictions, or with the error that it caused."""
    errors: list[Outcome] = []
    readable: list[ImageFile] = []

    def read(image: ImageFile) -> Raster | None:
        try:
            raster = read_image(image.path, draft=model.manifest.drafts)
            if file_key(image.path) != image.key:
                raise InputError(f"{image.path} changed during the run; run the command again")
        except (InputError, OSError) as error:
            errors.append((image, InputError(str(error))))
            return None
        readable.append(image)
        return raster

    predicted, precision, start = [], str(choose_precision(model.device)), time.perf_counter()
    for scene in model.encode_many(filter(None, map(read, images))):
        assert isinstance(scene, Scene)
        thumbnail = make_thumbnail(scene.raster.preview)
        predictions = replace(_predict(model, task, scene, start), appearance=appearance_of(thumbnail))
        predicted.append(Predicted(predictions.to_bytes(), thumbnail, precision))
        start = time.perf_counter()
    return [*zip(readable, predicted, strict=True), *errors]


def _predict(model: Model, task: PredictionTask, scene: Scene, start: float) -> Predictions:
    names = [concept.name for concept in task.concepts]
    results = dict(zip(names, model.find_each(scene, task.concepts, MIN_SCORE), strict=True))
    results = results or {OBJECT: model.discover(scene, PROPOSALS, 0)}
    boxes = Boxes.join([found.boxes for found in results.values()])
    labels = np.array([name for name, found in results.items() for _ in found.boxes], object)
    outlines = [outline for found in results.values() for outline in _outlines(found)] if task.masks else None
    described, seconds = model.describe(scene, boxes.xyxy), time.perf_counter() - start
    return Predictions((scene.width, scene.height), seconds, labels, boxes.xyxy, boxes.scores, described, outlines)


def _outlines(found: Result) -> list[Outline]:
    """Outline the largest region in each box whose saliency is over half the box's peak. With none, give []."""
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
