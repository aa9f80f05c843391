"""Running the model on a batch of images. This is the costly part of a job, and the same here and on a cluster."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from popout.annotation.image_files import ImageFile, file_key
from popout.annotation.predictions import OBJECT, Predictions
from popout.annotation.thumbnails import appearance_of, make_thumbnail
from popout.backbones.precision import choose_precision
from popout.errors import InputError
from popout.io.exports.export import Outline
from popout.io.images import read_image
from popout.io.labels.entry import Box
from popout.model import Model
from popout.structures.boxes import Boxes, nms_groups
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene

MIN_SCORE = 0.01  # A search keeps boxes down to this score, so that any threshold can be applied later.
PROPOSALS = 30  # The number of boxes that `discover` gives for an image.
SAME_WINDOW = 0.75  # The IoU above which two classes of a `paper` model claim one object.
BATCH_PIXELS = 100_000_000  # Images are searched together until they have this many pixels.


@dataclass(frozen=True)
class PredictionTask:
    """What to predict on each image. With neither concepts nor `own_classes`, the model discovers."""

    source: str  # The model, as another machine would load it.
    device: str
    fingerprint: str  # Of the model's weights.
    concepts: tuple[Concept, ...]
    own_classes: bool = False  # Whether a trained model's classes are sought too.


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
    waiting: dict[ImageFile, Raster] = {}
    start = time.perf_counter()
    for number, request in enumerate(requests, 1):
        try:
            raster = _read(request.image, model.manifest.drafts)
        except (InputError, OSError) as error:
            outcomes.append((request.image, InputError(str(error))))
        else:
            if request.boxes:
                outcomes.append((request.image, trace(model, raster, request.boxes)))
            else:
                waiting[request.image] = raster
        if waiting and (number == len(requests) or sum(prod(one.size) for one in waiting.values()) >= BATCH_PIXELS):
            outcomes += zip(waiting, _predict(model, task, list(waiting.values()), start), strict=True)
            waiting, start = {}, time.perf_counter()
    return outcomes


def _read(image: ImageFile, draft: bool) -> Raster:
    raster = read_image(image.path, draft=draft)
    if file_key(image.path) != image.key:
        raise InputError(f"{image.path} changed during the run; run the command again")
    return raster


def _predict(
    model: Model, task: PredictionTask, rasters: list[Raster], start: float
) -> Iterator[Predicted | InputError]:
    scenes = [scene for scene in model.encode_many(rasters) if isinstance(scene, Scene)]  # They are decoded already.
    outcomes = list(predict_scenes(model, scenes, task.concepts, task.own_classes))
    seconds = (time.perf_counter() - start) / len(rasters)
    for raster, found in zip(rasters, outcomes, strict=True):
        if isinstance(found, InputError):
            yield InputError(str(found))
            continue
        thumbnail = make_thumbnail(raster.preview)
        found = replace(found, seconds=seconds, appearance=appearance_of(thumbnail))
        yield Predicted(found.to_bytes(), thumbnail, str(choose_precision(model.device)))


def predict_scenes(
    model: Model, scenes: Sequence[Scene], concepts: Sequence[Concept], own_classes: bool
) -> Iterator[Predictions | InputError]:
    """Search scenes for the `concepts` and, if asked, for the model's own classes. With neither, discover."""
    sought = [*(model.class_concepts.values() if own_classes else ()), *concepts]
    names = np.array([concept.name for concept in sought] or [OBJECT], object)
    results: Iterable[Result | Boxes | InputError]
    if not sought:
        results = model.discover_many(scenes, PROPOSALS, 0)
    elif model.manifest.method == "paper":
        results = (_search_each(model, scene, sought) for scene in scenes)
    else:
        results = model.detect_many(scenes, sought if concepts else None, MIN_SCORE)
    for scene, result in zip(scenes, results, strict=True):
        if isinstance(result, InputError):
            yield result
            continue
        boxes = result if isinstance(result, Boxes) else result.boxes
        described = model.describe(scene, boxes.xyxy)
        yield Predictions(scene.raster.size, 0, names[boxes.labels], boxes.xyxy, boxes.scores, described)


def _search_each(model: Model, scene: Scene, concepts: Sequence[Concept]) -> Boxes:
    """Search for each concept alone, and return one box for each object, labelled with the index of its best one."""
    each = [found.boxes for found in model.find_each(scene, concepts, MIN_SCORE)]
    boxes = Boxes.join([Boxes.of(own.xyxy, own.scores, [label] * len(own)) for label, own in enumerate(each)])
    return boxes[[group[0] for group in nms_groups([boxes], SAME_WINDOW, 0)]]


def trace(model: Model, raster: Raster, boxes: Sequence[Box]) -> Traced:
    """Outline the objects in some boxes of an image."""
    start = time.perf_counter()
    masks = model.segment(raster, np.array(boxes, np.float32))
    outlines = {box: [part.round(2).ravel().tolist() for part in masks.polygons(i)] for i, box in enumerate(boxes)}
    return Traced(outlines, time.perf_counter() - start)
