"""Running the model on a batch of requests' form fields. Nothing here knows of TorchServe."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from PIL import Image

from popout.io.exemplars import read_exemplar
from popout.io.images import read_image
from popout.io.manifest import version_name
from popout.model import Model
from popout.serving.replies import BUG, EXEMPLARS, NOVELTY, Refusal, Reply, model_header, refusing
from popout.serving.validation import Fields, Request, check_request
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.result import png_bytes, scored
from popout.structures.scene import Scene

CACHED_EXEMPLARS = 128  # Exemplars that a worker keeps, over all recent concepts. Each takes 2 MB at most.


@dataclass(frozen=True)
class _Job:
    """A valid request whose image is on its way through the encoder."""

    number: int  # Its position in the batch.
    request: Request
    concept: Concept | None
    headers: dict[str, str]


class Endpoints:
    """The endpoints of one worker: a model, the server's named concepts, and a cache of recent exemplars."""

    def __init__(self, model: Model, concepts: Mapping[str, Concept]) -> None:
        self._model, self._named, self._version = model, concepts, version_name(model.folder, model.manifest)
        # The model keeps a concept's encoding for as long as the concept lives.
        self._recent: LRUCache[str, Concept] = LRUCache(CACHED_EXEMPLARS, lambda kept: len(kept.like + kept.unlike))

    def respond(self, batch: Sequence[tuple[str, Fields]]) -> list[Reply]:
        """Return a reply for each (endpoint, fields) pair, in order. A request that fails doesn't affect the others."""
        replies: dict[int, Reply] = {}
        for crops in (False, True):
            jobs: deque[_Job] = deque()
            asked = {i: one for i, one in enumerate(batch) if (one[0] == "identify") == crops}
            for scene in self._model.encode_many(self._read(asked, jobs, replies), crops):
                assert isinstance(scene, Scene)
                with _isolated((job := jobs.popleft()).number, replies), refusing("model"):
                    replies[job.number] = self._reply(job, scene)
        return [replies[i] for i in range(len(batch))]

    def _read(
        self, asked: dict[int, tuple[str, Fields]], jobs: deque[_Job], replies: dict[int, Reply]
    ) -> Iterator[Raster]:
        """Yield each valid request's image when the encoder has room for it, and add its job to `jobs`."""
        for number, (endpoint, fields) in asked.items():
            with _isolated(number, replies):
                request, headers = check_request(endpoint, fields, self._named), model_header(self._version)
                raster = _decode("image", fields, draft=self._model.manifest.drafts)
                jobs.append(_Job(number, request, self._concept(request, headers), headers))
                yield raster

    def _concept(self, request: Request, headers: dict[str, str]) -> Concept | None:
        if not request.like:
            return None if request.named is None else self._named[request.named]
        fields = request.fields
        digests = [hashlib.sha256(fields[name]).digest() for name in (*request.like, *request.unlike)]
        key = repr((digests, list(request.like.values())))
        headers[EXEMPLARS] = "cached" if key in self._recent else "encoded"
        if key not in self._recent:
            # Each image is cut down before the next is decoded, so that 32 large ones are never in memory together.
            with refusing("concept"):
                like = tuple(read_exemplar(_decode(name, fields), box) for name, box in request.like.items())
                unlike = tuple(read_exemplar(_decode(name, fields), None) for name in request.unlike)
            self._recent[key] = Concept(like, unlike)
        return self._recent[key]

    def _reply(self, job: _Job, scene: Scene) -> Reply:
        model, request, headers = self._model, job.request, job.headers
        named = {"image": "image", "model": self._version}
        if request.endpoint == "identify" and job.concept:
            return Reply.of(200, named | scored(scene.raster, model.identify(scene, job.concept)), headers)
        found = (
            model.find(scene, job.concept, **request.options)
            if job.concept
            else model.discover(scene, **request.options)
        )
        if (novelty := model.novelty(scene)) is not None:
            headers[NOVELTY] = f"{novelty:.4f}"
        if request.endpoint == "saliency":
            grey = Image.fromarray((found.saliency * 255 + 0.5).astype(np.uint8))
            return Reply(200, "image/png", png_bytes(grey), headers)
        return Reply.of(200, named | found.to_dict(), headers)


def _decode(name: str, fields: Fields, draft: bool = False) -> Raster:
    with refusing("image"):
        return read_image(fields[name], name, draft=draft)


@contextmanager
def _isolated(number: int, replies: dict[int, Reply]) -> Iterator[None]:
    """Turn an exception in the block into the reply of request `number` alone."""
    try:
        yield
    except Refusal as refusal:
        replies[number] = refusal.reply()
    except Exception:
        logging.exception("A request failed")
        replies[number] = BUG
