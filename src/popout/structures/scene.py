"""A decoded image, with everything that has been computed from it."""

from collections.abc import Callable, Hashable
from typing import Any

from popout.structures.raster import Raster


class Scene:
    """What `Model.encode` returns. Every verb takes one in place of an image, and reuses its features."""

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        self.width, self.height = raster.size
        self._derived: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"Scene({self.raster.name!r}, {self.width} x {self.height})"

    def derived[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value that is cached under `key`, calling `compute` the first time."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def has_derived(self, key: Hashable) -> bool:
        """Return whether a value is cached under `key`."""
        return key in self._derived
