"""A folder's images, known by their bytes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from popout.encoders.weights import file_sha256
from popout.errors import InputError
from popout.folders import list_images
from popout.progress import track

OnFault = Callable[[InputError], None]


@dataclass(frozen=True, slots=True)
class Picture:
    path: Path  # absolute
    name: str  # its path below the folder
    key: str


def key_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def list_pictures(folder: Path, on_fault: OnFault) -> list[Picture]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    pictures, root = [], folder.resolve()
    for path in track(list_images([root]), "Hashing"):
        try:
            pictures.append(Picture(path, path.relative_to(root).as_posix(), file_sha256(path)[:32]))
        except OSError as error:
            on_fault(InputError(f"{path} can't be read: {error.strerror}"))
    return pictures


def drawn(pictures: list[Picture], count: int) -> list[Picture]:
    """The first by their hashes: a fair sample, which no file name affects."""
    return sorted(pictures, key=lambda picture: picture.key)[:count]
