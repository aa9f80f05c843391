"""Running the model on a batch of jobs. Nothing here knows of TorchServe."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL import Image

from popout.errors import InputError
from popout.io.exemplars import read_exemplar
from popout.io.images import read_image
from popout.io.limits import MAX_EXEMPLARS
from popout.io.manifest import version_name
from popout.io.progress import watched, watching
from popout.model import Model
from popout.serving.capacity import SMALL_COST
from popout.serving.concepts import NamedConcepts
from popout.serving.cost import MASKS, Meter, Stopped
from popout.serving.replies import BUG, COST, EXEMPLARS, NOVELTY, Refusal, Reply, model_header, refusing
from popout.serving.validation import Job
from popout.structures.concept import Concept, Exemplar
from popout.structures.raster import Raster
from popout.structures.result import Result, png_bytes, scored
from popout.structures.scene import Scene

CACHED_EXEMPLARS = 128  # Exemplars that a worker keeps, over all recent concepts. Each takes 2 MB at most.


@dataclass
class Task:
    """A job on its way through a worker. It ends with a `reply`."""

    job: Job
    meter: Meter = field(default_factory=Meter)
    concepts: list[Concept] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    found: Result | InputError | None = None  # Set if it was searched together with other tasks.
    reply: Reply = BUG

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meter the work in the block, and turn an exception there into the reply of this task alone."""
        try:
            with watching(self.meter), refusing("model"):
                yield
        except Stopped as stopped:
            self.reply = stopped.args[0]
        except Refusal as refusal:
            self.reply = refusal.reply()
        except Exception:
            logging.exception("A request failed")


class Endpoints:
    """The endpoints of one worker: a model, the server's named concepts, and a cache of recent exemplars."""

    def __init__(self, model: Model, named: NamedConcepts) -> None:
        self._model, self._named, self._version = model, named, version_name(model.folder, model.manifest)
        # The model keeps a concept's encoding for as long as the concept lives.
        self._recent: LRUCache[str, Concept] = LRUCache(CACHED_EXEMPLARS, lambda kept: len(kept.like + kept.unlike))

    def respond(self, batch: Sequence[Task]) -> list[Reply]:
        """Return a reply for each task, in order. One that fails doesn't affect the others."""
        for crops in (False, True):
            started, alike = list[Task](), defaultdict(list)
            images = self._start([task for task in batch if (task.job.endpoint == "identify") == crops], started)
            scenes: list[Any] = list(self._model.encode_many(images, crops))
            for task, scene in zip(started, scenes, strict=True):
                alike[task.job.endpoint, *task.concepts, *sorted(task.job.options.items())].append((task, scene))
            for group in alike.values():
                if len(group) > 1 and not crops:
                    self._search_together(*zip(*group, strict=True))
                for task, scene in group:
                    with task.running():
                        task.reply = self._reply(task, scene)
                    task.found = None
        return [task.reply for task in batch]

    def _start(self, tasks: list[Task], started: list[Task]) -> Iterator[Raster]:
        """Yield each task's image when the encoder has room for it, and add the task to `started`."""
        for task in tasks:
            raster = None
            with task.running():
                self._read_concepts(task)
                if task.job.endpoint == "concepts":
                    task.reply = self._saved(task)
                else:
                    raster = _decode(task.job, "image", self._model.manifest.drafts)
            if raster:
                started.append(task)
                yield raster

    def _read_concepts(self, task: Task) -> None:
        """Estimate the task's cost and, if it may go on, give it its concepts."""
        job, model = task.job, self._model
        with refusing("concept"):
            kept = task.concepts = self._named.get(job.named)
        if job.endpoint == "detect" and not (kept or job.sent):
            if not model.classes:
                raise Refusal("concept", "this model has no classes of its own: send concepts, or labelled exemplars")
            kept = list(model.class_concepts.values())
        digests = {name: hashlib.sha256(job.files[name]).digest() for name in job.files.keys() - {"image"}}
        keys = {
            label: repr((label, list(like.values()), [digests[name] for name in (*like, *job.unlike)]))
            for label, like in job.sent.items()
        }
        sent = {label: self._recent[key] for label, key in keys.items() if key in self._recent}
        new = [label for label in keys if label not in sent]
        tiled = model.manifest.method == "fast" and job.endpoint not in ("identify", "concepts")
        task.meter.estimate(job, kept, new, model.config.tiling if tiled else None)

        @cache  # Each image is cut down before the next is decoded, so that large ones are never in memory together.
        def exemplar(name: str, box: tuple[float, ...] | None = None) -> Exemplar:
            task.meter(0)
            with refusing("concept"):
                return read_exemplar(_decode(job, name), box)

        for label in new:
            like = tuple(exemplar(name, tuple(box) if box else None) for name, box in job.sent[label].items())
            sent[label] = self._recent[keys[label]] = Concept(like, tuple(map(exemplar, job.unlike)), label or None)
        task.concepts += [sent[label] for label in keys]
        task.headers = model_header(self._version) | ({EXEMPLARS: "encoded" if new else "cached"} if keys else {})

    def _saved(self, task: Task) -> Reply:
        """Reply with the file of the task's concept, once the model has shown that it can use it."""
        with refusing("concept"):
            concept = task.concepts[0] if task.concepts else _uploaded(task.job.files["file"])
        self._model.identify(Image.radial_gradient("L"), concept)
        return Reply(200, "application/octet-stream", concept.to_bytes(), task.headers)

    def _reply(self, task: Task, scene: Scene) -> Reply:
        model, endpoint, headers = self._model, task.job.endpoint, task.headers
        named = {"image": "image", "model": self._version}
        if endpoint == "identify":
            content: Any = named | scored(scene.raster, model.identify(scene, task.concepts[0]))
        else:
            if isinstance(found := task.found or next(self._search(task, [scene])), InputError):
                raise found
            if (novelty := model.novelty(scene)) is not None:
                headers[NOVELTY] = f"{novelty:.4f}"
            content = _grey_png(found.saliency) if endpoint == "saliency" else named | _fields(found, task)
        headers[COST] = str(math.ceil(task.meter.spent))
        return Reply(200, "image/png", content, headers) if endpoint == "saliency" else Reply.of(200, content, headers)

    def _search_together(self, tasks: Sequence[Task], scenes: Sequence[Scene]) -> None:
        """Search in one batch for tasks that ask the same. If any fails or needs many tiles, leave each to itself."""
        with suppress(Exception), watching(shared := Meter(limit=SMALL_COST)):
            for task, found in zip(tasks, list(self._search(tasks[0], scenes)), strict=True):
                task.found = found
                task.meter.spent += shared.spent / len(tasks)

    def _search(self, task: Task, scenes: Sequence[Scene]) -> Iterator[Result | InputError]:
        options = {name: value for name, value in task.job.options.items() if name != "masks"}
        if task.job.endpoint == "detect":
            return self._model.detect_many(scenes, task.concepts or None, **options)
        if task.concepts:
            return self._model.find_many(scenes, task.concepts[0], **options)
        return self._model.discover_many(scenes, **options)


def _fields(found: Result, task: Task) -> dict[str, Any]:
    """Return a result as JSON's values, with each box's mask as polygons if the job asks for masks."""
    fields = found.to_dict()
    if task.job.options.get("masks"):
        task.meter.add(len(found.boxes) / MASKS)
        masks = found.instance_masks
        for i, box in enumerate(watched(fields["boxes"], 0)):
            box["mask"] = [polygon.astype(float).round(2).ravel().tolist() for polygon in masks.polygons(i)]
    return fields


def _grey_png(saliency: np.ndarray) -> bytes:
    return png_bytes(Image.fromarray((saliency * 255 + 0.5).astype(np.uint8)))


def _decode(job: Job, name: str, draft: bool = False) -> Raster:
    with refusing("image"):
        return read_image(job.files[name], name, draft=draft)


def _uploaded(content: bytes) -> Concept:
    with NamedTemporaryFile() as file:  # safetensors reads a header only from a file.
        file.write(content)
        file.flush()
        try:
            concept = Concept.load(file.name)
        except InputError as error:
            raise InputError(f"{str(error).replace(file.name, 'file')}. Send an image as exemplar_0") from None
    if not 1 <= len(concept.like) <= MAX_EXEMPLARS or len(concept.unlike) > MAX_EXEMPLARS:
        raise InputError(f"a concept has 1 to {MAX_EXEMPLARS} exemplars, and up to as many counter-examples")
    return concept
