"""From a coarse grid of probabilities to a map that follows the image's own edges."""

from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image

from popout.structures.raster import Window

FINE = 5  # working pixels across a cell
REACHES = (1, 3, 6)  # working pixels to a neighbour
ROUNDS = 4
SHARPNESS = 1.6  # of the odds, to undo the averaging
DARK = 0.05  # a map that stays below this has no outline to follow
COLOUR_STEPS, BLOCK = (24, 10, 10), 3 * FINE  # a bin of luma and chroma, and of working pixels
COLOURS = 128
COLOUR_WEIGHT = 0.5


def stretch(cells: np.ndarray, width: int, height: int) -> np.ndarray:
    """A grid of probabilities at any size, interpolated."""
    import cv2

    full = cv2.resize(cells, (width, height), interpolation=cv2.INTER_LINEAR)
    return np.clip(full, 0, 1, out=full)


class Edges:
    """A patch beside an object carries some of its features, so a raw map has a halo.

    First each pixel is drawn towards the value that its colour has in the wider surroundings. Then it repeatedly takes
    the mean of its near neighbours of like colour, so values spread up to edges and stop.
    """

    def __init__(self, image: Image.Image, window: Window, shape: tuple[int, int]) -> None:
        self._image, self._window, self._size = image, window, (FINE * shape[1], FINE * shape[0])

    def follow(self, cells: np.ndarray, scale: float, width: int, height: int) -> np.ndarray:
        """The map of `scale * cells`, (height, width) float32."""
        if scale * cells.max() < DARK:
            return stretch(scale * cells, width, height)
        fine = stretch(cells, *self._size)
        odds = _odds(fine) * self._colour_odds(fine) ** COLOUR_WEIGHT
        fine = odds / (1 + odds)
        for _ in range(ROUNDS):
            fine = np.einsum("nyx,nyx->yx", self._weights, _neighbours(fine))
        odds = _odds(fine) ** SHARPNESS
        return stretch(scale * odds / (1 + odds), width, height)

    def _colour_odds(self, fine: np.ndarray) -> np.ndarray:
        """How many times likelier each pixel's colour is on the object than off it, in the blocks around it."""
        import cv2

        bins, (rows, columns) = self._bins
        chances = []
        for weights in (fine**2, (1 - fine) ** 2):
            counts = np.bincount(bins.ravel(), weights.ravel(), rows * columns * COLOURS).astype(np.float32)
            counts = cv2.GaussianBlur(counts.reshape(rows, columns, COLOURS), (5, 5), 1.2).reshape(-1, COLOURS)
            chances.append(((counts + 0.01) / (counts.sum(1, keepdims=True) + 1)).ravel()[bins])
        return ((chances[0] + 0.003) / (chances[1] + 0.003)).clip(0.05, 20)

    @cached_property
    def _small(self) -> Image.Image:
        return self._image.resize(self._size, Image.Resampling.BOX, self._window)

    @cached_property
    def _bins(self) -> tuple[np.ndarray, tuple[int, int]]:
        """Each working pixel's bin, by block and colour, and the rows and columns of blocks."""
        levels = np.add(np.asarray(self._small.convert("YCbCr")), (0, 7, 7))  # grey lies in the middle of a bin
        codes: np.ndarray = (levels // COLOUR_STEPS * (1024, 32, 1)).sum(2)
        common = np.bincount(codes.ravel()).argsort(kind="stable")[::-1][: COLOURS - 1]
        numbers = np.zeros(codes.max() + 1, np.int64)
        numbers[common] = 1 + np.arange(len(common))  # the rarest colours share number 0
        y, x = (np.arange(length) // BLOCK for length in codes.shape)
        rows, columns = int(y[-1]) + 1, int(x[-1]) + 1
        return (y[:, None] * columns + x) * COLOURS + numbers[codes], (rows, columns)

    @cached_property
    def _weights(self) -> np.ndarray:
        colours = np.asarray(self._small, np.float32)
        distances = np.sqrt(sum((_neighbours(band) - band) ** 2 for band in colours.transpose(2, 0, 1)))
        weights = np.exp(-distances / (0.25 * distances.mean(0) + 1))  # against local contrast, so dim images work too
        return weights / weights.sum(0)


def _odds(chances: np.ndarray) -> np.ndarray:
    return chances.clip(0, 1) / (1 - chances).clip(1e-6)


def _neighbours(plane: np.ndarray) -> np.ndarray:
    (height, width), pad = plane.shape, max(REACHES)
    padded = np.pad(plane, pad, "edge")
    steps = [(y * reach, x * reach) for reach in REACHES for y, x in product((-1, 0, 1), repeat=2) if y or x]
    return np.stack([padded[pad + y : pad + y + height, pad + x : pad + x + width] for y, x in steps])
