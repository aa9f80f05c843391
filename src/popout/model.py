"""The model, and its verbs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file

from popout.bottom_up.discovery import BottomUp
from popout.concept import Concept, ExemplarLike
from popout.encoders.encoder import BATCH_PATCHES, Encoder, choose_device
from popout.errors import InputError, ModelError
from popout.images import ImageLike, read_image
from popout.manifest import TOP_DOWN_FILE, Manifest, model_folder
from popout.options import check_options
from popout.result import Result
from popout.scene import Scene, View, encode_views
from popout.top_down.heads import TopDown
from popout.top_down.search import Searcher

BATCH_PIXELS = 30_000_000  # of decoded images waiting for the encoder


def load(source: str | os.PathLike[str] | None = None, device: str = "auto") -> "Model":
    """The bundled model, the one in a folder, or one from the MLflow registry, as in "models:/NAME@champion".

    `device` is "cpu", "cuda", "cuda:N", or "auto" for CUDA where there is a GPU.
    """
    return Model(model_folder(source), choose_device(device))


class Model:
    """An image is a path, bytes, a PIL image, an RGB array, or a scene from `encode`."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.manifest, self.device = Manifest.read(folder), device
        self._encoder = Encoder(self.manifest.encoder, device)
        self._top_down = self._bottom_up = None
        with torch.random.fork_rng([]):  # building layers draws random numbers; leave the caller's stream alone
            if self.manifest.top_down:
                heads = TopDown()
                heads.load_state_dict(load_file(folder / TOP_DOWN_FILE))
                self._top_down = Searcher(heads.to(device))
            if self.manifest.bottom_up:
                self._bottom_up = BottomUp.load(folder, device)

    def __repr__(self) -> str:
        return f"Model({self.manifest.method}, {self.manifest.fingerprint[:12]}, on {self.device})"

    def concept(
        self,
        like: Iterable[ExemplarLike] | ExemplarLike,
        unlike: Iterable[ExemplarLike] | ExemplarLike = (),
        name: str | None = None,
    ) -> Concept:
        """What to look for: 1 to 16 exemplars and up to 16 counter-examples, each an image or `(image, xyxy)`."""
        concept = Concept.of(like, unlike, name)
        self._searcher(concept).query(concept, self._encoder)
        return concept

    def encode(self, image: ImageLike | Scene) -> Scene:
        """Run the encoder once, so that several verbs and concepts can share the work."""
        scene = self._scene(image)
        scene.features(scene.whole)
        return scene

    def encode_many(self, images: Iterable[ImageLike], crops: bool = False) -> Iterator[Scene | InputError]:
        """Each image's scene, or the error that it caused, in order and encoded in batches.

        `crops` prepares the scenes for `identify`, which reads fewer patches than `find` and `discover`.
        """
        waiting: list[Scene | InputError] = []
        views: list[tuple[Scene, View]] = []
        for image in images:
            try:
                waiting.append(scene := self._scene(image))
                views.append((scene, scene.as_crop if crops else scene.whole))
            except InputError as error:
                waiting.append(error)
            full = sum(view.patches for _, view in views) >= BATCH_PATCHES[self.device.type]
            if full or sum(scene.width * scene.height for scene, _ in views) >= BATCH_PIXELS:
                encode_views(views)
                yield from waiting
                waiting, views = [], []
        encode_views(views)
        yield from waiting

    def find(self, image: ImageLike | Scene, concept: Concept, threshold: float = 0.5) -> Result:
        """Where things like the concept are, if anywhere: one box for each instance that scores `threshold` or more."""
        check_options(threshold)
        return self._searcher(concept).find(self._scene(image), concept, threshold)

    def identify(self, image: ImageLike | Scene, concept: Concept) -> float:
        """The probability that the object which fills `image` is of the concept's kind."""
        return self._searcher(concept).identify(self._scene(image), concept)

    def discover(
        self, image: ImageLike | Scene, top: int = 10, threshold: float = 0.5, sampling: str = "nms"
    ) -> Result:
        """Where the objects are, from no exemplars: up to `top` boxes that score `threshold` or more."""
        check_options(threshold, top, sampling)
        if self._bottom_up is None:
            raise ModelError("this model has no discovery half, so it can't discover; use the bundled model")
        return self._bottom_up.discover(self._scene(image), top, threshold, sampling)

    def _scene(self, image: ImageLike | Scene) -> Scene:
        if isinstance(image, Scene):  # another model's scene is encoded again rather than misread
            return image if image.encoder is self._encoder else Scene(image.raster, self._encoder)
        return Scene(read_image(image), self._encoder)

    def _searcher(self, concept: Concept) -> Searcher:
        if self._top_down is None:
            raise ModelError("this model was built without labels, so it can only discover; use the bundled model")
        if not isinstance(concept, Concept):
            raise InputError(
                f"a concept comes from model.concept([...]) or Concept.load(path); got {type(concept).__name__}"
            )
        return self._top_down
