"""From a coarse grid of probabilities to a map that follows the image's own edges."""

from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image

from popout.config import EdgeConfig
from popout.structures.raster import Window


def stretch(cells: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a grid of probabilities to (height, width), by linear interpolation."""
    import cv2

    full = cv2.resize(cells, (width, height), interpolation=cv2.INTER_LINEAR)
    return np.clip(full, 0, 1, out=full)


class Edges:
    """Removes the halo that a raw map has because a patch beside an object carries some of its features.

    First each pixel is drawn towards the value that its colour has in the wider surroundings. Then it repeatedly takes
    the mean of its near neighbours of similar colour, so that values spread up to edges and stop there.
    """

    def __init__(self, image: Image.Image, window: Window, shape: tuple[int, int], config: EdgeConfig) -> None:
        self._image, self._window, self._config = image, window, config
        self._size = config.cell_pixels * shape[1], config.cell_pixels * shape[0]

    def follow(self, cells: np.ndarray, scale: float, width: int, height: int) -> np.ndarray:
        """Turn the grid `scale * cells` (rows, columns) into a map (height, width) float32."""
        if scale * cells.max() < self._config.min_peak:
            return stretch(scale * cells, width, height)
        fine = stretch(cells, *self._size)
        odds = _odds(fine) * self._colour_odds(fine) ** self._config.colour_weight
        fine = odds / (1 + odds)
        for _ in range(self._config.rounds):
            fine = np.einsum("nyx,nyx->yx", self._weights, self._neighbours(fine))
        odds = _odds(fine) ** self._config.sharpness
        return stretch(scale * odds / (1 + odds), width, height)

    def _colour_odds(self, fine: np.ndarray) -> np.ndarray:
        """Return how many times likelier each pixel's colour is on the object than off it, in the blocks around it."""
        import cv2

        (bins, (rows, columns)), count = self._bins, self._config.colour_bins
        probabilities = []
        for weights in (fine**2, (1 - fine) ** 2):
            counts = np.bincount(bins.ravel(), weights.ravel(), rows * columns * count).astype(np.float32)
            counts = cv2.GaussianBlur(counts.reshape(rows, columns, count), (5, 5), 1.2).reshape(-1, count)
            probabilities.append(((counts + 0.01) / (counts.sum(1, keepdims=True) + 1)).ravel()[bins])
        return ((probabilities[0] + 0.003) / (probabilities[1] + 0.003)).clip(0.05, 20)

    @cached_property
    def _small(self) -> Image.Image:
        return self._image.resize(self._size, Image.Resampling.BOX, self._window)

    @cached_property
    def _bins(self) -> tuple[np.ndarray, tuple[int, int]]:
        """Each working pixel's bin, by block and colour, and the rows and columns of blocks."""
        count, block = self._config.colour_bins, self._config.block_cells * self._config.cell_pixels
        levels = np.add(np.asarray(self._small.convert("YCbCr")), (0, 7, 7))  # grey lies in the middle of a bin
        codes: np.ndarray = (levels // self._config.colour_steps * (1024, 32, 1)).sum(2)
        common = np.bincount(codes.ravel()).argsort(kind="stable")[::-1][: count - 1]
        numbers = np.zeros(codes.max() + 1, np.int64)
        numbers[common] = 1 + np.arange(len(common))  # the rarest colours share number 0
        y, x = (np.arange(length) // block for length in codes.shape)
        rows, columns = int(y[-1]) + 1, int(x[-1]) + 1
        return (y[:, None] * columns + x) * count + numbers[codes], (rows, columns)

    @cached_property
    def _weights(self) -> np.ndarray:
        colours = np.asarray(self._small, np.float32)
        distances = np.sqrt(sum((self._neighbours(band) - band) ** 2 for band in colours.transpose(2, 0, 1)))
        weights = np.exp(-distances / (0.25 * distances.mean(0) + 1))  # against local contrast, so dim images work too
        return weights / weights.sum(0)

    def _neighbours(self, plane: np.ndarray) -> np.ndarray:
        (height, width), distances = plane.shape, self._config.neighbour_distances
        padded = np.pad(plane, pad := max(distances), "edge")
        steps = [(y * reach, x * reach) for reach in distances for y, x in product((-1, 0, 1), repeat=2) if y or x]
        return np.stack([padded[pad + y : pad + y + height, pad + x : pad + x + width] for y, x in steps])


def _odds(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.clip(0, 1) / (1 - probabilities).clip(1e-6)
