"""The image files of the folder to label, each identified by the hash of its bytes."""

from dataclasses import dataclass
from pathlib import Path

from popout.errors import OnError
from popout.io.files import file_sha256
from popout.io.folders import keyed, list_images


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One image of the folder to label."""

    path: Path  # Absolute.
    name: str  # Its path below the folder.
    key: str  # From `file_key`.


def file_key(path: Path) -> str:
    """Return the hash of a file's bytes, under which its predictions and corrections are kept."""
    return file_sha256(path)[:32]


def list_image_files(folder: Path, on_error: OnError) -> list[ImageFile]:
    """Return the images below an absolute `folder`. A file that can't be opened goes to `on_error`."""
    images = keyed(list_images([folder]), on_error)
    return [ImageFile(path, path.relative_to(folder).as_posix(), key) for key, path in images]


def random_sample(images: list[ImageFile], count: int) -> list[ImageFile]:
    """Return the `count` images with the lowest hashes. That is a fair sample, and no file name affects it."""
    return sorted(images, key=lambda image: image.key)[:count]
