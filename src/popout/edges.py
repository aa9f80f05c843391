"""From a coarse grid of probabilities to a map that follows the image's own edges."""

from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image

from popout.encoders.grid import Window

FINE = 5  # working pixels across a cell
REACHES = (1, 3, 6)  # working pixels to a neighbour
ROUNDS = 4
SHARPNESS = 1.6  # of the odds, to undo the averaging
DARK = 0.05  # a map that stays below this has no outline to follow


def stretch(cells: np.ndarray, width: int, height: int) -> np.ndarray:
    """A grid of probabilities at any size, interpolated."""
    import cv2

    full = cv2.resize(cells, (width, height), interpolation=cv2.INTER_LINEAR)
    return np.clip(full, 0, 1, out=full)


class Edges:
    """Each pixel repeatedly takes the mean of its neighbours of like colour, so values spread up to edges and stop."""

    def __init__(self, image: Image.Image, window: Window, shape: tuple[int, int]) -> None:
        self._image, self._window, self._size = image, window, (FINE * shape[1], FINE * shape[0])

    def follow(self, cells: np.ndarray, scale: float, width: int, height: int) -> np.ndarray:
        """The map of `scale * cells`, (height, width) float32."""
        if scale * cells.max() < DARK:
            return stretch(scale * cells, width, height)
        fine = stretch(cells, *self._size)
        for _ in range(ROUNDS):
            fine = np.einsum("nyx,nyx->yx", self._weights, _neighbours(fine))
        odds = (fine.clip(0, 1) / (1 - fine).clip(1e-6)) ** SHARPNESS
        return stretch(scale * odds / (1 + odds), width, height)

    @cached_property
    def _weights(self) -> np.ndarray:
        colours = np.asarray(self._image.resize(self._size, Image.Resampling.BOX, self._window), np.float32)
        distances = np.sqrt(sum((_neighbours(band) - band) ** 2 for band in colours.transpose(2, 0, 1)))
        weights = np.exp(-distances / (0.25 * distances.mean(0) + 1))  # against local contrast, so dim images work too
        return weights / weights.sum(0)


def _neighbours(plane: np.ndarray) -> np.ndarray:
    (height, width), pad = plane.shape, max(REACHES)
    padded = np.pad(plane, pad, "edge")
    steps = [(y * reach, x * reach) for reach in REACHES for y, x in product((-1, 0, 1), repeat=2) if y or x]
    return np.stack([padded[pad + y : pad + y + height, pad + x : pad + x + width] for y, x in steps])
