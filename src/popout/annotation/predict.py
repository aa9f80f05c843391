"""Running the model on a batch of images. This is the costly part of a job, and the same here and on a cluster."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from popout.annotation.image_files import ImageFile, file_key
from popout.annotation.predictions import OBJECT, Predictions
from popout.annotation.thumbnails import appearance_of, make_thumbnail
from popout.backbones.precision import choose_precision
from popout.errors import InputError, TooLargeError
from popout.io.exports.export import Outline
from popout.io.images import read_image
from popout.io.labels.entry import Box
from popout.model import Model
from popout.structures.boxes import Boxes, nms_groups
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.scene import Scene

MIN_SCORE = 0.01  # A search keeps boxes down to this score, so that any threshold can be applied later.
PROPOSALS = 30  # The number of boxes that `discover` gives for an image.
SAME_WINDOW = 0.75  # The IoU above which two classes of a `paper` model claim one object.


@dataclass(frozen=True)
class PredictionTask:
    """What to predict on each image. With no concepts, the model discovers."""

    source: str  # The model, as another machine would load it.
    device: str
    fingerprint: str  # Of the model's weights.
    concepts: tuple[Concept, ...]


@dataclass(frozen=True)
class Request:
    """An image to run the model on: to search it or, if there are `boxes`, to outline the objects in those."""

    image: ImageFile
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Predicted:
    """What a worker returns for an image that it searched."""

    predictions: bytes  # From `Predictions.to_bytes`.
    thumbnail: bytes
    precision: str  # The arithmetic that this worker used.


@dataclass(frozen=True)
class Traced:
    """The outlines of some boxes of one image, and the time that the model took for them."""

    outlines: dict[Box, Outline]
    seconds: float


Outcome = tuple[ImageFile, Predicted | Traced | InputError]


def predict_batch(model: Model, task: PredictionTask, requests: Sequence[Request]) -> list[Outcome]:
    """Return each request's image with what it asked for, or with the error that it caused."""
    outcomes: list[Outcome] = []
    searched: deque[ImageFile] = deque()
    start = time.perf_counter()

    def to_search() -> Iterator[Raster]:
        for request in requests:
            try:
                raster = _read(request.image, model.manifest.drafts)
            except (InputError, OSError) as error:
                outcomes.append((request.image, InputError(str(error))))
                continue
            if request.boxes:
                outcomes.append((request.image, _trace(model, raster, request.boxes)))
            else:
                searched.append(request.image)
                yield raster

    for scene in model.encode_many(to_search()):
        assert isinstance(scene, Scene)
        image = searched.popleft()
        try:
            outcomes.append((image, _predict(model, task, scene, start)))
        except TooLargeError as error:
            outcomes.append((image, InputError(str(error))))
        start = time.perf_counter()
    return outcomes


def _read(image: ImageFile, draft: bool) -> Raster:
    raster = read_image(image.path, draft=draft)
    if file_key(image.path) != image.key:
        raise InputError(f"{image.path} changed during the run; run the command again")
    return raster


def _predict(model: Model, task: PredictionTask, scene: Scene, start: float) -> Predicted:
    boxes = _search(model, scene, task.concepts) if task.concepts else model.discover(scene, PROPOSALS, 0).boxes
    labels = np.array([concept.name for concept in task.concepts] or [OBJECT], object)[boxes.labels]
    described, thumbnail = model.describe(scene, boxes.xyxy), make_thumbnail(scene.raster.preview)
    seconds, appearance = time.perf_counter() - start, appearance_of(thumbnail)
    found = Predictions(scene.raster.size, seconds, labels, boxes.xyxy, boxes.scores, described, appearance)
    return Predicted(found.to_bytes(), thumbnail, str(choose_precision(model.device)))


def _search(model: Model, scene: Scene, concepts: Sequence[Concept]) -> Boxes:
    """Return one box for each object, labelled with the index of its concept."""
    if model.manifest.method != "paper":
        return model.detect(scene, concepts, MIN_SCORE).boxes
    each = [found.boxes for found in model.find_each(scene, concepts, MIN_SCORE)]
    boxes = Boxes.join([Boxes.of(own.xyxy, own.scores, [label] * len(own)) for label, own in enumerate(each)])
    return boxes[[group[0] for group in nms_groups([boxes], SAME_WINDOW, 0)]]


def _trace(model: Model, raster: Raster, boxes: Sequence[Box]) -> Traced:
    start = time.perf_counter()
    masks = model.segment(raster, np.array(boxes, np.float32))
    outlines = {box: [part.round(2).ravel().tolist() for part in masks.polygons(i)] for i, box in enumerate(boxes)}
    return Traced(outlines, time.perf_counter() - start)
