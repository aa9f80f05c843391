"""A folder's images, known by their bytes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from popout.errors import InputError, OnError
from popout.io.folders import keyed, list_images


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path  # absolute
    name: str  # its path below the folder
    key: str


def key_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def list_image_files(folder: Path, on_fault: OnError) -> list[ImageFile]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    root = folder.resolve()
    return [
        ImageFile(path, path.relative_to(root).as_posix(), key) for key, path in keyed(list_images([root]), on_fault)
    ]


def random_sample(pictures: list[ImageFile], count: int) -> list[ImageFile]:
    """The first by their hashes: a fair sample, which no file name affects."""
    return sorted(pictures, key=lambda picture: picture.key)[:count]
