"""The model, and its verbs."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch

from popout.backbones.precision import choose_device
from popout.errors import InputError, ModelError
from popout.inference.batches import attempted, in_batches, or_raise
from popout.inference.method import BatchedBottomUp, BatchedTopDown, BottomUpHalf, ClosedSetPart, Method, TopDownHalf
from popout.inference.views import PatchScene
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


def load(source: str | os.PathLike[str] | None = None, device: str = "auto") -> Model:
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
        with torch.random.fork_rng([]):  # Building layers draws random numbers, so leave the caller's stream alone.
            method = resolve_name(METHODS[self.manifest.method])
            self._method: Method[Scene] = method(folder, self.manifest, self.config, device)

    def __repr__(self) -> str:
        return f"Model({self.manifest.method}, {self.manifest.fingerprint[:12]}, on {self.device})"

    @property
    def classes(self) -> list[str]:
        """The names of the classes that `popout train` taught the model. Any other model has none."""
        return list(self.class_concepts)

    @property
    def top_down(self) -> TopDownHalf[Scene]:
        """The half of the model that searches from exemplars, which training builds on."""
        return self._top_down()

    @property
    def class_concepts(self) -> dict[str, Concept]:
        """A concept of each of the model's own `classes`, by name, made of boxes that it was trained on."""
        return {str(one.name): one for one in self._method.closed_set.concepts} if self._method.closed_set else {}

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

    def encode_many(self, images: Iterable[ImageLike | Scene], crops: bool = False) -> Iterator[Scene | InputError]:
        """Encode images in batches, and yield each one's scene, or the error that it caused, in order.

        `crops` prepares the scenes for `identify`, which reads fewer patches than `find` and `discover`.
        """

        def start(scenes: list[Scene]) -> Callable[[], list[Scene]]:
            self._method.encode(scenes, crops)
            return lambda: scenes

        return self._in_batches(images, start, crops)

    def find(self, image: ImageLike | Scene, concept: Concept, threshold: float = 0.5) -> Result:
        """Find the concept in an image, with one box for each instance that scores `threshold` or more."""
        return self.find_each(image, [concept], threshold)[0]

    def find_each(self, image: ImageLike | Scene, concepts: Iterable[Concept], threshold: float = 0.5) -> list[Result]:
        """Return what `find` gives for each of the concepts, sharing the work between them."""
        check_options(threshold)
        concepts = list(concepts)
        return self._top_down(*concepts).find_each(self._scene(image), concepts, threshold) if concepts else []

    def find_many(
        self, images: Iterable[ImageLike | Scene], concept: Concept, threshold: float = 0.5
    ) -> Iterator[Result | InputError]:
        """Yield what `find` gives for each image, or the error that the image caused, in order.

        On a GPU this is many times as fast, since the images are searched in batches while threads decode the next.
        """
        check_options(threshold)
        if isinstance(top_down := self._top_down(concept), BatchedTopDown):
            return self._in_batches(images, lambda scenes: top_down.start_detecting(scenes, [concept], threshold))
        return self._one_by_one(images, partial(self.find, concept=concept, threshold=threshold))

    def detect(
        self, image: ImageLike | Scene, concepts: Iterable[Concept] | None = None, threshold: float = 0.5
    ) -> Result:
        """Find several concepts at once. They compete, so that each object gets one box and one class.

        The result's `names` are the concepts' names, and `boxes.labels` index them. A concept with no name is called
        by its position in `concepts`, from "0". With no concepts, a trained model finds its own `classes`.
        """
        check_options(threshold)
        chosen, names, half = self._competing(concepts)
        if not isinstance(half, BatchedTopDown):
            return replace(half.detect(self._scene(image), chosen, threshold), names=names)
        return replace(or_raise(*half.start_detecting([self._scene(image)], chosen, threshold)()), names=names)

    def detect_many(
        self, images: Iterable[ImageLike | Scene], concepts: Iterable[Concept] | None = None, threshold: float = 0.5
    ) -> Iterator[Result | InputError]:
        """Yield what `detect` gives for each image, or the error that it caused, in order and as `find_many` does."""
        check_options(threshold)
        chosen, names, half = self._competing(concepts)
        if not isinstance(half, BatchedTopDown):
            return self._one_by_one(images, partial(self.detect, concepts=chosen, threshold=threshold))
        outcomes = self._in_batches(images, lambda scenes: half.start_detecting(scenes, chosen, threshold))
        return (replace(found, names=list(names)) if isinstance(found, Result) else found for found in outcomes)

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
        return self._bottom_up().discover(self._scene(image), top, threshold, sampling)

    def discover_many(
        self, images: Iterable[ImageLike | Scene], top: int = 10, threshold: float = 0.5, sampling: str | None = None
    ) -> Iterator[Result | InputError]:
        """Yield what `discover` gives for each image, or the error that it caused, in order and as `find_many` does."""
        check_options(threshold, top, sampling)
        if isinstance(half := self._bottom_up(), BatchedBottomUp):
            return self._in_batches(images, lambda scenes: half.start_discovering(scenes, top, threshold, sampling))
        return self._one_by_one(images, partial(self.discover, top=top, threshold=threshold, sampling=sampling))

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

    def _in_batches[Outcome](
        self,
        images: Iterable[ImageLike | Scene],
        start: Callable[[list[Scene]], Callable[[], Sequence[Outcome]]],
        crops: bool = False,
    ) -> Iterator[Outcome | InputError]:
        def read(image: ImageLike | Scene) -> Scene:
            if isinstance(scene := self._scene(image), PatchScene):
                scene.prepare(scene.as_crop if crops else scene.whole)
            return scene

        if isinstance(images, str | bytes | os.PathLike):
            raise InputError("give a list or another iterable of images here, and not one path or one image's bytes")
        return in_batches(images, read, start, self._method.batch_size(crops), overlap=self.device.type == "cuda")

    def _one_by_one(
        self, images: Iterable[ImageLike | Scene], verb: Callable[[Scene], Result]
    ) -> Iterator[Result | InputError]:
        """Encode the images in batches, and apply a `verb` that has no batched form to each."""
        return (attempted(verb, scene) if isinstance(scene, Scene) else scene for scene in self.encode_many(images))

    def _competing(
        self, given: Iterable[Concept] | None
    ) -> tuple[list[Concept], list[str], TopDownHalf[Scene] | ClosedSetPart[Scene]]:
        """Check the concepts that `detect` was given, and return them with their names and what searches for them."""
        closed_set = self._method.closed_set
        if given is None:
            if not closed_set:
                raise InputError("this model has no classes of its own; give concepts, or make one with popout train")
            given = closed_set.concepts
        concepts: list[Concept] = [given] if isinstance(given, Concept | str) else list(given)
        top_down = self._top_down(*concepts)
        if not 1 <= len(concepts) <= MAX_CLASSES:
            raise InputError(f"detect takes 1 to {MAX_CLASSES} concepts, not {len(concepts)}")
        names = [str(i) if concept.name is None else concept.name for i, concept in enumerate(concepts)]
        trained = closed_set and any(concept in closed_set.concepts for concept in concepts)
        return concepts, names, closed_set if closed_set and trained else top_down

    def _bottom_up(self) -> BottomUpHalf[Scene]:
        if not self._method.bottom_up:
            raise ModelError("this model has no discovery half, so it can't discover; use the bundled model")
        return self._method.bottom_up

    def _top_down(self, *concepts: Concept) -> TopDownHalf[Scene]:
        """Return the top-down half, after checking that there is one and that these are concepts."""
        if not self._method.top_down:
            raise ModelError(f"this model can only discover: {self._method.how_to_get_top_down}")
        if wrong := [type(concept).__name__ for concept in concepts if not isinstance(concept, Concept)]:
            raise InputError(f"a concept comes from model.concept([...]) or Concept.load(path); got {wrong[0]}")
        return self._method.top_down
