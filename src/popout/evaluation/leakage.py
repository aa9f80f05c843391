"""Recognising the images that a model was trained on, so that it is never scored on them.

A model keeps a sketch of each training image: a count sketch of its grey thumbnail, in which every byte is the sum,
modulo 256, of 16 scattered pixels with random signs. Two sketches are close only if the thumbnails are nearly equal,
and no picture can be drawn from one.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save

from popout.errors import ModelError
from popout.io.images import ImageLike, read_image
from popout.io.progress import track
from popout.structures.saving import write_atomically

TRAINING_IMAGES_FILE, VERSION = "training_images.safetensors", 1
SIDE, BUCKETS = 64, 256  # The side of the thumbnail in pixels, and the number of bytes in a sketch.
# Saving again or resizing changes every byte of a sketch a little, and more so in an image with much fine detail.
# The root mean square of a copy's changes is at most NOISE, plus NOISE_PER_DETAIL times the image's `detail`.
NOISE, NOISE_PER_DETAIL = 2.0, 0.35
# An object that moves before a fixed camera changes a few bytes a lot. A copy's largest change is at most PEAK, plus
# PEAK_PER_NOISE times that root mean square.
PEAK, PEAK_PER_NOISE = 3.0, 4.0

_RANDOM = np.random.RandomState(0)  # NumPy never changes this legacy generator's numbers, so stored sketches last.
_PIXELS = _RANDOM.permutation(SIDE * SIDE).reshape(BUCKETS, -1)
_SIGNS = _RANDOM.choice([-1, 1], _PIXELS.shape)


@dataclass(frozen=True)
class Sketch:
    """What is needed to recognise an image."""

    values: np.ndarray  # (BUCKETS,) uint8.
    detail: float  # The root mean square of the differences between the thumbnail's neighbouring pixels.

    @classmethod
    def of(cls, image: ImageLike) -> Sketch:
        """Sketch an image. Raises `InputError` if it can't be read."""
        grey = read_image(image, draft=True).preview.convert("L").convert("F")
        thumbnail = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        sums = np.rint((thumbnail.ravel()[_PIXELS] * _SIGNS).sum(1)).astype(np.int64)
        steps = np.concatenate([np.diff(thumbnail, axis=axis).ravel() for axis in (0, 1)])
        return cls(sums.astype(np.uint8), float(np.sqrt(np.mean(steps**2))))

    def is_among(self, sketches: np.ndarray) -> bool:
        """Tell whether one of `sketches` (N, BUCKETS) is of this image, even renamed, resized or saved again."""
        changes = (sketches - self.values).view(np.int8).astype(np.float32)
        noise = np.sqrt(np.einsum("nb,nb->n", changes, changes) / BUCKETS)
        close = noise <= NOISE + NOISE_PER_DETAIL * self.detail
        return bool((np.abs(changes[close]).max(1) <= PEAK + PEAK_PER_NOISE * noise[close]).any())


def sketch_images(images: Iterable[ImageLike]) -> np.ndarray:
    """Return the sketches (N, BUCKETS) of some images."""
    return np.array([Sketch.of(image).values for image in images], np.uint8).reshape(-1, BUCKETS)


def record_training_images(paths: Iterable[str | os.PathLike[str]], folder: Path, start: Path | None = None) -> None:
    """Write the sketches of the images that a model learnt from into its `folder`, before the model is sealed.

    `start` is the folder of the model that training started from, if this model keeps what that one learnt. Its record
    is carried over. The file takes 256 bytes for each image, and doesn't depend on the images' names or order.
    """
    sketches = sketch_images(track(list(paths), "Recording the training images"))
    if start:
        sketches = np.concatenate([sketches, training_images(start)])
    content = save({"sketches": np.unique(sketches, axis=0)}, {"version": str(VERSION)})
    write_atomically(folder / TRAINING_IMAGES_FILE, content)


def training_images(folder: Path) -> np.ndarray:
    """Return the sketches (N, BUCKETS) of the images that the model in `folder` was trained on, if it has a record."""
    if not (folder / TRAINING_IMAGES_FILE).exists():
        return sketch_images([])
    with safe_open(folder / TRAINING_IMAGES_FILE, "numpy") as file:
        if int(file.metadata()["version"]) > VERSION:
            raise ModelError(f"{folder / TRAINING_IMAGES_FILE} was written by a newer popout; upgrade popout")
        return file.get_tensor("sketches")
