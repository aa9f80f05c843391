"""Find objects in images from a few examples, or from none, with no detector trained per class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from popout.errors import InputError, ModelError, PopoutError, ServerError

if TYPE_CHECKING:
    from popout.annotation.job import annotate
    from popout.boxes import Boxes
    from popout.client import Client
    from popout.concept import Concept
    from popout.model import Model, load
    from popout.result import Result
    from popout.scene import Scene

__all__ = [
    "Boxes",
    "Client",
    "Concept",
    "InputError",
    "Model",
    "ModelError",
    "PopoutError",
    "Result",
    "Scene",
    "ServerError",
    "annotate",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import torch only once something needs it. Each class lives in the module of its own name."""
    if name not in __all__:
        raise AttributeError(f"module 'popout' has no attribute {name!r}")
    module = {"load": "model", "annotate": "annotation.job"}.get(name, name.lower())
    return getattr(import_module(f"popout.{module}"), name)


def __dir__() -> list[str]:
    return __all__
