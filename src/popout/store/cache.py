"""The one content-addressed store, in which everything that popout computes from an image is cached."""

import hashlib
import shutil
import zlib
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

from popout.io.files import code_sha256
from popout.structures.saving import write_atomically

CHECKSUM_BYTES = 4
LIBRARIES = ("torch", "numpy", "pillow")  # They decode, resize and encode, so a new release may give other values.


class Store:
    """A folder of entries, each named by the hash of the image or pixels that it was computed from.

    An entry ends in a checksum. A damaged one counts as missing, so its caller simply computes it again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def for_computation(
        cls, root: Path, weights: str, precision: str, configuration: object, packages: Collection[str] = ()
    ) -> Store:
        """Open the store below `root` that holds the results of one exact computation.

        Other `weights` (a hash), another `precision`, another `configuration` (by its repr), other library versions
        or a change to the source of `packages` (by default all of popout) each lead to another, empty store.
        """
        libraries = [version(name) for name in LIBRARIES]
        identity = repr((weights, precision, configuration, libraries, code_sha256(*packages)))
        return cls(root / hashlib.sha256(identity.encode()).hexdigest()[:16])

    def path(self, key: str) -> Path:
        """Return the file of the entry with this hexadecimal `key`."""
        return self.folder / key[:2] / key

    def read(self, key: str) -> bytes | None:
        """Return an entry's content, or None if it is missing or damaged."""
        try:
            stored = self.path(key).read_bytes()
        except FileNotFoundError:
            return None
        content = stored[:-CHECKSUM_BYTES]
        return content if stored[-CHECKSUM_BYTES:] == _checksum(key, content) else None

    def write(self, key: str, content: bytes) -> None:
        """Add or replace an entry. A kill at any moment leaves either all of it or none."""
        write_atomically(self.path(key), content + _checksum(key, content))

    def __contains__(self, key: str) -> bool:
        return self.read(key) is not None

    def keys(self) -> list[str]:
        """Return the keys of all entries, sorted."""
        return sorted(file.name for file in self.folder.glob("*/[!.]*"))

    def keep_only(self, keys: Collection[str]) -> None:
        """Delete every entry but these."""
        for key in set(self.keys()) - set(keys):
            self.path(key).unlink(missing_ok=True)

    def delete_siblings(self) -> None:
        """Delete the stores of all other computations below the same root, which must hold nothing but stores."""
        for folder in self.folder.parent.glob("*/"):
            if folder != self.folder:
                shutil.rmtree(folder, ignore_errors=True)


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)
