"""A quick first search for a new class. `accurate` takes several times as long as `fast`, and the user is waiting."""

from collections.abc import Mapping
from functools import lru_cache

from popout.annotation.image_files import ImageFile
from popout.annotation.live.library import Library
from popout.annotation.predict import predict_scenes
from popout.annotation.predictions import Predictions
from popout.io.model_source import portable_folder
from popout.model import load
from popout.structures.concept import Concept


class FirstLook:
    """The `fast` model, whose boxes stand in on the open image until those of `accurate` are ready."""

    def __init__(self, library: Library, device: str) -> None:
        self._model = load(portable_folder("fast"), device)
        self.scene = lru_cache(1)(lambda image: self._model.encode(library.read(image)))

    def __call__(self, image: ImageFile, concepts: Mapping[str, Concept]) -> Predictions | None:
        """Search an image. Return None if its objects are so small that tiles would take most of the time."""
        contexts = [one.context for concept in concepts.values() for one in concept.like if one.context]
        small = self._model.config.tiling.small_share
        if not concepts or any(context.box_side < small * context.image_side for context in contexts):
            return None
        (found,) = predict_scenes(self._model, [self.scene(image)], list(concepts.values()), own_classes=False)
        return found if isinstance(found, Predictions) else None
