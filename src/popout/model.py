"""The model, and its verbs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch

from popout.backbones.precision import choose_device
from popout.errors import InputError, ModelError
from popout.inference.method import Method, TopDownHalf
from popout.io.classes import read_class_concepts, read_class_names
from popout.io.exemplars import ExemplarLike, read_concept
from popout.io.images import ImageLike, read_image
from popout.io.limits import MAX_CLASSES
from popout.io.manifest import Manifest
from popout.io.model_source import model_folder
from popout.io.options import check_options
from popout.structures.concept import Concept
from popout.structures.masks import Masks
from popout.structures.result import Result
from popout.structures.scene import Scene

METHODS = {"fast": "popout.inference.fast:Fast", "paper": "popout.papers.method:Paper"}  # Each is imported when used.
BATCH_PIXELS = 30_000_000  # The most pixels of decoded images that wait for the encoder.


def load(source: str | os.PathLike[str] | None = None, device: str = "auto") -> "Model":
    """Load a model by name, from a folder, or from the MLflow registry, as in "models:/NAME@champion".

    "fast" is the default. "accurate" adds a segmenter, for tighter boxes and masks. "paper" is Siva et al.'s published
    method without a corpus, which needs no training and no download.
    `device` is "cpu", "cuda", "cuda:N", or "auto" for CUDA where there is a GPU.
    """
    return Model(model_folder(source), choose_device(device))


class Model:
    """A loaded model, from `popout.load`. An image is a path, bytes, a PIL image, an RGB array, or a `Scene`."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.manifest, self.device = folder, Manifest.read(folder), device
        self.config = self.manifest.config(folder)
        self.classes = read_class_names(folder, self.manifest)  # Those that `popout train` taught it, if any.
        with torch.random.fork_rng([]):  # Building layers draws random numbers, so leave the caller's stream alone.
            method = resolve_name(METHODS[self.manifest.method])
            self._method: Method[Scene] = method(folder, self.manifest, self.config, device)

    def __repr__(self) -> str:
        return f"Model({self.manifest.method}, {self.manifest.fingerprint[:12]}, on {self.device})"

    @cached_property
    def class_concepts(self) -> dict[str, Concept]:
        """A concept of each of the model's own `classes`, by name, made of boxes that it was trained on."""
        return read_class_concepts(self.folder, self.classes)

    def concept(
        self,
        like: Iterable[ExemplarLike] | ExemplarLike,
        unlike: Iterable[ExemplarLike] | ExemplarLike = (),
        name: str | None = None,
    ) -> Concept:
        """Make a concept from 1 to 16 exemplars and up to 16 counter-examples, each an image or `(image, xyxy)`."""
        concept = read_concept(like, unlike, name)
        self._top_down().prepare(concept)
        return concept

    def encode(self, image: ImageLike | Scene) -> Scene:
        """Run the encoder once, so that several verbs and concepts can share the work."""
        scene = self._scene(image)
        self._method.encode([scene], False)
        return scene

    def encode_many(self, images: Iterable[ImageLike], crops: bool = False) -> Iterator[Scene | InputError]:
        """Encode images in batches, and yield each one's scene, or the error that it caused, in order.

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
            if len(scenes) >= self._method.batch_size(crops) or sum(s.width * s.height for s in scenes) >= BATCH_PIXELS:
                self._method.encode(scenes, crops)
                yield from waiting
                waiting, scenes = [], []
        self._method.encode(scenes, crops)
        yield from waiting

    def find(self, image: ImageLike | Scene, concept: Concept, threshold: float = 0.5) -> Result:
        """Find the concept in an image, with one box for each instance that scores `threshold` or more."""
        return self.find_each(image, [concept], threshold)[0]

    def find_each(self, image: ImageLike | Scene, concepts: Iterable[Concept], threshold: float = 0.5) -> list[Result]:
        """Return what `find` gives for each of the concepts, sharing the work between them."""
        check_options(threshold)
        concepts = list(concepts)
        return self._top_down(*concepts).find_each(self._scene(image), concepts, threshold) if concepts else []

    def detect(
        self, image: ImageLike | Scene, concepts: Iterable[Concept] | None = None, threshold: float = 0.5
    ) -> Result:
        """Find several concepts at once. They compete, so that each object gets one box and one class.

        The result's `names` are the concepts' names, and `boxes.labels` index them. A concept with no name is called
        by its position in `concepts`, from "0". With no concepts, a trained model finds its own `classes`.
        """
        check_options(threshold)
        if concepts is None:
            if not self._method.closed_set:
                raise InputError("this model has no classes of its own; give concepts, or make one with popout train")
            found = self._method.closed_set.detect(self._scene(image), list(self.class_concepts.values()), threshold)
            return replace(found, names=list(self.classes))
        concepts = [concepts] if isinstance(concepts, Concept | str) else list(concepts)
        top_down = self._top_down(*concepts)
        if not 1 <= len(concepts) <= MAX_CLASSES:
            raise InputError(f"detect takes 1 to {MAX_CLASSES} concepts, not {len(concepts)}")
        names = [str(i) if concept.name is None else concept.name for i, concept in enumerate(concepts)]
        return replace(top_down.detect(self._scene(image), concepts, threshold), names=names)

    def identify(self, image: ImageLike | Scene, concept: Concept) -> float:
        """Return the probability that the object which fills `image` is of the concept's class."""
        return self._top_down(concept).identify(self._scene(image), concept)

    def discover(
        self, image: ImageLike | Scene, top: int = 10, threshold: float = 0.5, sampling: str | None = None
    ) -> Result:
        """Find objects with no exemplars, giving up to `top` boxes that score `threshold` or more.

        `sampling` is "nms" or "coherent"; by default, the one that is better for the model's method.
        """
        check_options(threshold, top, sampling)
        if not self._method.bottom_up:
            raise ModelError("this model has no discovery half, so it can't discover; use the bundled model")
        return self._method.bottom_up.discover(self._scene(image), top, threshold, sampling)

    def describe(self, image: ImageLike | Scene, xyxy: np.ndarray) -> np.ndarray:
        """Return a feature vector (N, D) for each of (N, 4) boxes in pixels. No label has shaped these features."""
        return self._method.describe(self._scene(image), xyxy)

    def segment(self, image: ImageLike | Scene, xyxy: np.ndarray) -> Masks:
        """Return the instance mask of the object in each of (N, 4) boxes in pixels."""
        return self._method.segment(self._scene(image), xyxy)

    def novelty(self, image: ImageLike | Scene) -> float | None:
        """Return how far the image is from the model's corpus: 1 less its cosine to the nearest image there.

        It is None for a `paper` model, and for one with no discovery half.
        """
        return self._method.bottom_up.novelty(self._scene(image)) if self._method.bottom_up else None

    def _scene(self, image: ImageLike | Scene) -> Scene:
        return self._method.scene(image if isinstance(image, Scene) else read_image(image, draft=self.manifest.drafts))

    def _top_down(self, *concepts: Concept) -> TopDownHalf[Scene]:
        """Return the top-down half, after checking that there is one and that these are concepts."""
        if not self._method.top_down:
            raise ModelError(f"this model can only discover: {self._method.how_to_get_top_down}")
        if wrong := [type(concept).__name__ for concept in concepts if not isinstance(concept, Concept)]:
            raise InputError(f"a concept comes from model.concept([...]) or Concept.load(path); got {wrong[0]}")
        return self._method.top_down
