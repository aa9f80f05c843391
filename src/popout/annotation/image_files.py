"""The image files of the folder to label, each identified by the hash of its bytes."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from popout.annotation.videos import DEFAULT_EVERY, sampled_frames
from popout.errors import InputError, OnError
from popout.io.exports.export import SourceFrame
from popout.io.files import file_sha256
from popout.io.folders import is_video, keyed, list_media


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One image of the folder to label."""

    path: Path  # Absolute.
    name: str  # Its path below the folder.
    key: str  # From `file_key`.
    frame: SourceFrame | None = None  # Set for a frame of a video, whose file is in the work folder.


def file_key(path: Path) -> str:
    """Return the hash of a file's bytes, under which its predictions and corrections are kept."""
    return file_sha256(path)[:32]


def list_sources(source: Path, work: Path, every: str | None, on_error: OnError) -> list[ImageFile]:
    """Return the images below an absolute `source`, and the sampled frames of its videos, without their keys.

    `source` may also be one video. Frames are kept in the `work` folder. What can't be read goes to `on_error`.
    """
    start, images = len(f"{source if source.is_dir() else source.parent}".rstrip(os.sep)) + 1, []
    for path in list_media([source], all_videos=every is not None):
        name = f"{path}"[start:].replace(os.sep, "/")  # `relative_to` would take most of the time on a large folder.
        if is_video(path):
            frames = sampled_frames(path, name, work, every or DEFAULT_EVERY, on_error)
            images += [ImageFile(file, f"{name}_{frame.frame:06d}.jpg", "", frame) for file, frame in frames]
        else:
            images.append(ImageFile(path, name, ""))
    if not images:
        raise InputError(f"no frame of the videos in {source} can be read")
    return images


def with_keys(images: list[ImageFile], on_error: OnError) -> list[ImageFile]:
    """Hash the images. A file that can't be opened goes to `on_error`."""
    keys = {path: key for key, path in keyed([image.path for image in images], on_error)}
    return [replace(image, key=keys[image.path]) for image in images if image.path in keys]


def random_sample(images: list[ImageFile], count: int) -> list[ImageFile]:
    """Return the `count` images with the lowest hashes. That is a fair sample, and no file name affects it."""
    return sorted(images, key=lambda image: image.key)[:count]
