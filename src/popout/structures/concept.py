"""A concept: the exemplars that say what to look for.

It holds their pixels rather than their features, so a saved concept works with every model, also a later one.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from popout.errors import InputError
from popout.structures.raster import Raster
from popout.structures.saving import write_atomically

FORMAT, VERSION = "popout-concept", 1
SUFFIX = ".concept"


@dataclass(frozen=True)
class Context:
    """The surroundings and scale of an exemplar that was given as a box. A side is the root of an area, in pixels."""

    view: Raster  # The exemplar's image or, for a small exemplar, the part around it.
    shares: list[float]  # The exemplar's xyxy, as shares of that view's width and height.
    box_side: float
    image_side: float


@dataclass(frozen=True)
class Exemplar:
    """One example of an object."""

    crop: Raster
    context: Context | None  # None for a bare crop, which says nothing of scale.


@dataclass(frozen=True, eq=False, repr=False)
class Concept:
    """What to look for: exemplars (`like`) and counter-examples (`unlike`). `Model.concept` makes one."""

    like: tuple[Exemplar, ...]
    unlike: tuple[Exemplar, ...] = ()
    name: str | None = None

    def __repr__(self) -> str:
        return f"Concept(name={self.name!r}, exemplars={len(self.like)}, counter_examples={len(self.unlike)})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the concept to a file, which by convention ends in `.concept`."""
        write_atomically(Path(path), self.to_bytes())

    def to_bytes(self) -> bytes:
        """Return the content of a concept file: safetensors of pixels, with a JSON header."""
        arrays: dict[str, np.ndarray] = {}
        listed: dict[str, list[dict[str, Any] | None]] = {"like": [], "unlike": []}
        for role, exemplars in (("like", self.like), ("unlike", self.unlike)):
            for i, (crop, context) in enumerate((exemplar.crop, exemplar.context) for exemplar in exemplars):
                arrays[f"{role}.{i}"] = np.dstack([np.asarray(band) for band in (crop.rgb, crop.alpha) if band])
                listed[role].append({k: v for k, v in vars(context).items() if k != "view"} if context else None)
                if context:
                    arrays[f"{role}.{i}.view"] = np.asarray(context.view.rgb)
        return save(arrays, {FORMAT: json.dumps({"version": VERSION, "name": self.name, **listed})})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Concept:
        """Read a concept that `save` wrote."""
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()[FORMAT])
                if header["version"] > VERSION:
                    raise InputError(f"{path} was saved by a newer popout; upgrade, or rebuild the concept")
                like, unlike = (
                    tuple(_stored(file, f"{role}.{i}", context) for i, context in enumerate(header[role]))
                    for role in ("like", "unlike")
                )
                return cls(like, unlike, header["name"])
        except InputError:
            raise
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a saved concept: {error}") from error


def _stored(file: Any, key: str, context: dict[str, Any] | None) -> Exemplar:
    def raster(name: str) -> Raster:
        pixels = file.get_tensor(name)
        return Raster(
            Image.fromarray(pixels[..., :3]), Image.fromarray(pixels[..., 3]) if pixels.shape[2] == 4 else None, name
        )

    return Exemplar(raster(key), Context(raster(f"{key}.view"), **context) if context else None)
