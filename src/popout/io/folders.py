"""Finding the images and videos in users' folders, and naming what is written for each."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path

from popout.errors import InputError
from popout.io.files import file_sha256
from popout.io.progress import track
from popout.io.terminal import print_error

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
SUFFIXES |= {".ppm", ".pgm", ".avif", ".heic", ".heif"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf"}
VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".h264", ".h265", ".hevc"}
# These mark popout's own pictures and videos, which replace no user's file and are never read from a folder.
PICTURE_SUFFIX, VIDEO_SUFFIX = ".popout.png", ".popout.mp4"
# A folder of crops inside an input folder gets this marker, so that the next run doesn't take its crops for inputs.
CROPS_MARKER, CROP_SUFFIX = ".popout-crops", ".crop.png"
ANNOTATE_WORK, THUMBNAILS = ".popout-annotate", "thumbnails"  # Subfolders of `annotate`'s output.


def is_video(path: Path) -> bool:
    """Return whether a file has a video's suffix."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def images_in(folder: Path, suffixes: Container[str] = SUFFIXES) -> Iterator[Path]:
    """Yield the images below `folder` in sorted order, without hidden files and popout's own outputs.

    Links are followed, and a folder that several of them reach is listed once.
    """
    seen: set[Path] = set()
    crop_folders: set[Path] = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_refuse):
        real = Path(parent).resolve()
        if real in seen or (ANNOTATE_WORK in folders and len(seen)):
            folders.clear()
            continue
        if (CROPS_MARKER in files and seen) or Path(parent).parent in crop_folders:
            crop_folders.add(Path(parent))
        seen.add(real)
        outputs = (PICTURE_SUFFIX, VIDEO_SUFFIX, *[CROP_SUFFIX] * (Path(parent) in crop_folders))
        ours = THUMBNAILS if ANNOTATE_WORK in folders else None
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != ours)
        for name in sorted(files):
            if Path(name).suffix.lower() in suffixes and not name.startswith(".") and not name.endswith(outputs):
                yield Path(parent, name)


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename} can't be listed: {error.strerror}")


def list_images(inputs: Iterable[Path]) -> list[Path]:
    """Return each given file, and each image below each given folder, once. Raises `InputError` if there are none.

    A file that doesn't exist stays in the list, so that reading it reports it.
    """
    return _listed(list(inputs), images_in)


def list_media(inputs: Iterable[Path], all_videos: bool = False) -> list[Path]:
    """Return the images and videos among the inputs, as `list_images` does for images. `is_video` tells them apart.

    A folder's videos count if it has no images, or with `all_videos`. Otherwise a line on standard error says that they
    are left out: a phone's folder has a clip beside each photograph, and one clip takes as long as many photographs.
    """

    def media_in(folder: Path) -> list[Path]:
        media = list(images_in(folder, SUFFIXES | VIDEO_SUFFIXES))
        images = [path for path in media if not is_video(path)]
        if all_videos or len(images) in (0, len(media)):
            return media
        print_error(InputError(f"{folder} also has videos, which are left out; add --every 1s to include them"))
        return images

    return _listed(list(inputs), media_in)


def _listed(inputs: list[Path], files_in: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found: dict[Path, Path] = {}
    for given in inputs:
        for path in files_in(given) if given.is_dir() else [given]:
            found.setdefault(_absolute(path), path)
    if not found:
        raise InputError(f"there are no images in {', '.join(map(str, inputs))}")
    return list(found.values())


def keyed(images: Sequence[Path], on_error: Callable[[InputError], None]) -> Iterator[tuple[str, Path]]:
    """Yield (hash of its bytes, path) for each image. One that can't be opened is reported to `on_error` instead."""
    for path in track(images, "Hashing"):
        try:
            yield file_sha256(path)[:32], path
        except OSError as error:
            on_error(InputError(f"{path} can't be read: {error.strerror}"))


def picture_paths(images: Sequence[Path], out: Path) -> list[Path]:
    """Return a distinct path under `out` for each image's picture, or each video's, keeping its subfolders and name."""
    return [out / f"{name}{VIDEO_SUFFIX if is_video(name) else PICTURE_SUFFIX}" for name in relative_names(images)]


def relative_names(files: Sequence[Path]) -> list[Path]:
    """Return each file's path below the deepest folder that holds them all."""
    absolute = [_absolute(file) for file in files]
    shared = len(os.path.commonprefix([path.parent.parts for path in absolute]))  # noqa: RUF071 (of parts)
    # On Windows, files on different drives have no common folder, so each drive becomes one.
    return [Path(*p.parts[shared:]) if shared else Path(p.drive.strip("\\:"), *p.parts[1:]) for p in absolute]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolving would name a linked image after its target)
