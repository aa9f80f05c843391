"""Find objects in images from a few examples, or from none, with no detector trained per class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from popout.errors import InputError, ModelError, PopoutError, ServerError

if TYPE_CHECKING:
    from popout.annotation.job import annotate
    from popout.evaluation.job import evaluate
    from popout.inference.object_tracks import track_objects
    from popout.io.video import read_video
    from popout.io.video_writer import write_video
    from popout.model import Model, load
    from popout.retrieval.job import search
    from popout.serving.client import Client
    from popout.structures.boxes import Boxes
    from popout.structures.concept import Concept
    from popout.structures.frame import Frame
    from popout.structures.result import Result
    from popout.structures.scene import Scene
    from popout.training.closed_set.job import train

__all__ = [
    "Boxes",
    "Client",
    "Concept",
    "Frame",
    "InputError",
    "Model",
    "ModelError",
    "PopoutError",
    "Result",
    "Scene",
    "ServerError",
    "annotate",
    "evaluate",
    "load",
    "read_video",
    "search",
    "track_objects",
    "train",
    "write_video",
]


_MODULES = {
    "Boxes": "structures.boxes",
    "Client": "serving.client",
    "Concept": "structures.concept",
    "Frame": "structures.frame",
    "Model": "model",
    "Result": "structures.result",
    "Scene": "structures.scene",
    "annotate": "annotation.job",
    "evaluate": "evaluation.job",
    "load": "model",
    "read_video": "io.video",
    "search": "retrieval.job",
    "track_objects": "inference.object_tracks",
    "train": "training.closed_set.job",
    "write_video": "io.video_writer",
}


def __getattr__(name: str) -> Any:
    """Import each public name when it is first used, so that `import popout` doesn't wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'popout' has no attribute {name!r}")
    return getattr(import_module(f"popout.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
