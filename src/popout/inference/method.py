"""What a method must provide for `Model` to run it. Each method has its own type of scene."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from popout.errors import InputError
from popout.structures.concept import Concept
from popout.structures.masks import Masks
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene


class TopDownHalf[SceneInput: Scene](Protocol):
    """The half of a model that searches from exemplars."""

    def prepare(self, concept: Concept) -> object:
        """Encode a concept's exemplars, and keep the result for as long as the concept lives."""

    def find_each(self, scene: SceneInput, concepts: Sequence[Concept], threshold: float) -> list[Result]:
        """Return a result for each concept, with the boxes that score `threshold` or more."""

    def detect(self, scene: SceneInput, concepts: Sequence[Concept], threshold: float) -> Result:
        """Return one result, in which each object has the index of its best concept as its label."""

    def identify(self, scene: SceneInput, concept: Concept) -> float:
        """Return the probability that the object which fills the scene is of the concept's class."""


class BottomUpHalf[SceneInput: Scene](Protocol):
    """The half of a model that needs no exemplars."""

    def discover(self, scene: SceneInput, top: int, threshold: float, sampling: str | None) -> Result:
        """Return up to `top` boxes that score `threshold` or more. With no `sampling`, the method's own is used."""

    def novelty(self, scene: SceneInput) -> float | None:
        """Return how far the scene is from the corpus, if the method can tell."""


Finish = Callable[[], Sequence[Result | InputError]]  # It waits for the device, and gives each scene's outcome.


@runtime_checkable
class BatchedTopDown[SceneInput: Scene](Protocol):
    """A top-down half that can search many scenes at once."""

    def start_detecting(self, scenes: Sequence[SceneInput], concepts: Sequence[Concept], threshold: float) -> Finish:
        """Start `detect` on each scene. With one concept, that is `find`."""


class ClosedSetPart[SceneInput: Scene](BatchedTopDown[SceneInput], Protocol):
    """The part of a trained model that finds its own classes, beside any other concepts."""

    concepts: list[Concept]  # One of each class, with its name.


@runtime_checkable
class BatchedBottomUp[SceneInput: Scene](Protocol):
    """A bottom-up half that can work on many scenes at once."""

    def start_discovering(
        self, scenes: Sequence[SceneInput], top: int, threshold: float, sampling: str | None
    ) -> Finish:
        """Start `discover` on each scene."""


class Method[SceneType: Scene](Protocol):
    """A loaded `fast` or `paper` model. A half that the model lacks is None."""

    top_down: TopDownHalf[SceneType] | None
    bottom_up: BottomUpHalf[SceneType] | None
    closed_set: ClosedSetPart[SceneType] | None
    how_to_get_top_down: str  # Advice for a user whose model has no top-down half.

    def scene(self, image: Raster | Scene) -> SceneType:
        """Return a scene of this model for the image, without encoding it yet."""

    def batch_size(self, crops: bool) -> int:
        """Return how many scenes, or crops, are best encoded together."""

    def encode(self, scenes: list[SceneType], crops: bool) -> None:
        """Encode the scenes ahead of use: for `find` and `discover` or, with `crops`, for `identify`."""

    def describe(self, scene: SceneType, xyxy: np.ndarray) -> np.ndarray:
        """Return a feature vector (N, D) for each of (N, 4) boxes, in pixels."""

    def segment(self, scene: SceneType, xyxy: np.ndarray) -> Masks:
        """Return the mask of the object in each of (N, 4) boxes, in pixels."""
