"""The concepts that clients ask for by name. Workers read them from a live folder, which the front keeps up to date."""

from dataclasses import replace
from pathlib import Path

from popout.serving.replies import Refusal
from popout.structures.concept import SUFFIX, Concept
from popout.structures.saving import write_atomically


class NamedConcepts:
    """The `NAME.concept` files in the folder `live`. Changes also go to `stored`, which outlasts the server."""

    def __init__(self, live: Path | None, stored: Path | None = None) -> None:
        self._live, self._folders = live, [folder for folder in (stored, live) if folder]
        self._loaded: dict[str, tuple[tuple[int, int], Concept]] = {}

    def names(self) -> list[str]:
        """Return the names, sorted."""
        return sorted(file.stem for file in self._live.glob(f"[!.]*{SUFFIX}")) if self._live else []

    def get(self, wanted: list[str]) -> list[Concept]:
        """Return these concepts. One whose file is unchanged is the same object again, and so stays encoded."""
        names = self.names() if wanted else list(self._loaded)
        self._loaded = {name: self._loaded[name] for name in self._loaded.keys() & names}
        for name in wanted:
            if name not in names:
                raise Refusal("concept", f"there is no concept {name!r}; this server has {names or 'none'}")
            try:
                status = (file := self._folders[-1] / f"{name}{SUFFIX}").stat()
            except FileNotFoundError:
                raise Refusal("concept", f"the concept {name!r} has just been removed") from None
            stamp = status.st_ino, status.st_mtime_ns
            if name not in self._loaded or self._loaded[name][0] != stamp:
                self._loaded[name] = stamp, replace(Concept.load(file), name=name)
        return [self._loaded[name][1] for name in wanted]

    def put(self, name: str, content: bytes) -> None:
        """Add or replace a concept, given as the content of its file."""
        for folder in self._folders:
            write_atomically(folder / f"{name}{SUFFIX}", content)

    def remove(self, name: str) -> None:
        """Delete a concept's file."""
        if name not in self.names():
            raise Refusal("name", f"there is no concept {name[:255]!r}", "InputError")
        for folder in self._folders:
            (folder / f"{name}{SUFFIX}").unlink(missing_ok=True)
