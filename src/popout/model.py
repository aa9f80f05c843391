"""The model, and its verbs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from popout.backbones.precision import choose_device
from popout.errors import InputError, ModelError
from popout.io.exemplars import ExemplarLike, read_concept
from popout.io.images import ImageLike, read_image
from popout.io.manifest import Manifest
from popout.io.model_source import model_folder
from popout.io.options import check_options
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene

BATCH_PIXELS = 30_000_000  # of decoded images waiting for the encoder


class Method(Protocol):
    """`fast` or `paper`. Each has its own kind of scene, and only the halves that its manifest lists."""

    sampling: str  # its default
    top_down: Any  # has `find_each` and `identify`
    bottom_up: Any  # has `discover`

    def scene(self, image: Raster | Scene) -> Scene: ...
    def batch(self, crops: bool) -> int: ...
    def encode(self, scenes: list[Any], crops: bool) -> None: ...
    def prepare(self, concept: Concept) -> None: ...
    def describe(self, scene: Any, xyxy: np.ndarray) -> np.ndarray: ...


def _open(folder: Path, manifest: Manifest, device: torch.device) -> Method:
    if manifest.method == "paper":
        from popout.papers.method import Paper

        return Paper(folder, manifest, device)
    from popout.inference.fast import Fast

    return Fast(folder, manifest, device)


def load(source: str | os.PathLike[str] | None = None, device: str = "auto") -> "Model":
    """The bundled model, the one in a folder, or one from the MLflow registry, as in "models:/NAME@champion".

    "paper" is Siva et al.'s published method without a corpus, which needs no training and no download.
    `device` is "cpu", "cuda", "cuda:N", or "auto" for CUDA where there is a GPU.
    """
    return Model(model_folder(source), choose_device(device))


class Model:
    """An image is a path, bytes, a PIL image, an RGB array, or a scene from `encode`."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.manifest, self.device = folder, Manifest.read(folder), device
        with torch.random.fork_rng([]):  # building layers draws random numbers; leave the caller's stream alone
            self._method = _open(folder, self.manifest, device)

    def __repr__(self) -> str:
        return f"Model({self.manifest.method}, {self.manifest.fingerprint[:12]}, on {self.device})"

    def concept(
        self,
        like: Iterable[ExemplarLike] | ExemplarLike,
        unlike: Iterable[ExemplarLike] | ExemplarLike = (),
        name: str | None = None,
    ) -> Concept:
        """What to look for: 1 to 16 exemplars and up to 16 counter-examples, each an image or `(image, xyxy)`."""
        concept = read_concept(like, unlike, name)
        self._check(concept)
        self._method.prepare(concept)
        return concept

    def encode(self, image: ImageLike | Scene) -> Scene:
        """Run the encoder once, so that several verbs and concepts can share the work."""
        scene = self._scene(image)
        self._method.encode([scene], False)
        return scene

    def encode_many(self, images: Iterable[ImageLike], crops: bool = False) -> Iterator[Scene | InputError]:
        """Each image's scene, or the error that it caused, in order and encoded in batches.

        `crops` prepares the scenes for `identify`, which reads fewer patches than `find` and `discover`.
        """
        waiting: list[Scene | InputError] = []
        scenes: list[Scene] = []
        for image in images:
            try:
                waiting.append(scene := self._scene(image))
                scenes.append(scene)
            except InputError as error:
                waiting.append(error)
            if len(scenes) >= self._method.batch(crops) or sum(s.width * s.height for s in scenes) >= BATCH_PIXELS:
                self._method.encode(scenes, crops)
                yield from waiting
                waiting, scenes = [], []
        self._method.encode(scenes, crops)
        yield from waiting

    def find(self, image: ImageLike | Scene, concept: Concept, threshold: float = 0.5) -> Result:
        """Where things like the concept are, if anywhere: one box for each instance that scores `threshold` or more."""
        return self.find_each(image, [concept], threshold)[0]

    def find_each(self, image: ImageLike | Scene, concepts: Iterable[Concept], threshold: float = 0.5) -> list[Result]:
        """What `find` gives for each of the concepts, worked out together."""
        check_options(threshold)
        concepts = list(concepts)
        for concept in concepts:
            self._check(concept)
        return self._method.top_down.find_each(self._scene(image), concepts, threshold) if concepts else []

    def identify(self, image: ImageLike | Scene, concept: Concept) -> float:
        """The probability that the object which fills `image` is of the concept's kind."""
        self._check(concept)
        return self._method.top_down.identify(self._scene(image), concept)

    def discover(
        self, image: ImageLike | Scene, top: int = 10, threshold: float = 0.5, sampling: str | None = None
    ) -> Result:
        """Where the objects are, from no exemplars: up to `top` boxes that score `threshold` or more.

        `sampling` is "nms" or "coherent"; by default, the one that is better for the model's method.
        """
        check_options(threshold, top, sampling)
        if not self.manifest.bottom_up:
            raise ModelError("this model has no discovery half, so it can't discover; use the bundled model")
        return self._method.bottom_up.discover(self._scene(image), top, threshold, sampling or self._method.sampling)

    def describe(self, image: ImageLike | Scene, xyxy: np.ndarray) -> np.ndarray:
        """A vector for each of (N, 4) boxes on the image, in which like things lie near. No label has shaped it."""
        return self._method.describe(self._scene(image), xyxy)

    def novelty(self, image: ImageLike | Scene) -> float | None:
        """How far the image is from the model's corpus: 1 less its cosine to the nearest image there.

        None for a `paper` model, and for one with no discovery half.
        """
        if self.manifest.method != "fast" or not self.manifest.bottom_up:
            return None
        return self._method.bottom_up.novelty(self._scene(image))

    def _scene(self, image: ImageLike | Scene) -> Scene:
        return self._method.scene(image if isinstance(image, Scene) else read_image(image, draft=self.manifest.drafts))

    def _check(self, concept: Concept) -> None:
        if not self.manifest.top_down and self.manifest.method == "paper":
            raise ModelError(
                "this `paper` model has no trained network, so it can only discover; to train one, set `method: paper` "
                "and `ingest.folder` in the repository's params.yaml, and run `dvc repro`"
            )
        if not self.manifest.top_down:
            raise ModelError("this model was built without labels, so it can only discover; use the bundled model")
        if not isinstance(concept, Concept):
            raise InputError(
                f"a concept comes from model.concept([...]) or Concept.load(path); got {type(concept).__name__}"
            )
