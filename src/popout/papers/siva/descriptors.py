"""Siva et al.'s descriptors (sections 3 and 5): Lab and SIFT for a patch, GIST and a thumbnail for an image."""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

PATCH = 7  # Pixels across a patch.
CELL, CELLS, BINS = 4, 4, 8  # SIFT's pixels across a cell, cells across a patch, and orientations
SIFT, REACH = CELLS**2 * BINS, CELL * CELLS // 2  # A descriptor's length, and its radius in pixels.
FAINT = 0.05  # A shorter SIFT descriptor isn't scaled up to unit length, or a clear sky would look like a texture.
THUMBNAIL = (30, 20)
GIST_SIDE, GIST_GRID, GIST_SCALES, GIST_ORIENTATIONS = 128, 4, 4, 8


def lab(image: Image.Image) -> np.ndarray:
    """Return an RGB image's Lab colours (H, W, 3), scaled so that black and white are 1 apart."""
    return cv2.cvtColor(np.asarray(image, np.float32) / 255, cv2.COLOR_RGB2Lab) / 100


def centres(length: int, stride: int) -> np.ndarray:
    """Return the centres of patches along a side, about `stride` pixels apart, but for those too near the rim."""
    count = round(length / stride)
    spread = ((np.arange(count) + 0.5) * length / count).astype(int)
    return spread[(spread >= REACH) & (spread < length - REACH)]


def patches(image: Image.Image, stride: int, sift_weight: float) -> np.ndarray:
    """Describe a grid of patches by their Lab pixels and their SIFT: (rows, columns, 3 * 49 + 128).

    The colours are scaled so that their distance is that of a mean pixel.
    """
    colours, (y, x) = lab(image), np.ix_(centres(image.height, stride), centres(image.width, stride))
    pixels = sliding_window_view(colours, (PATCH, PATCH), (0, 1))[y - PATCH // 2, x - PATCH // 2]
    sift = dense_sift(colours[..., 0], y, x)
    return np.dstack([pixels.reshape(y.size, x.size, 3 * PATCH**2) / PATCH, sift_weight * sift])


def dense_sift(grey: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return upright SIFT (R, C, 128) of a `grey` image (H, W), at rows `y` (R, 1) and columns `x` (1, C)."""
    dy, dx = np.gradient(grey)
    strength, turn = np.sqrt(dx * dx + dy * dy).ravel(), np.arctan2(dy, dx).ravel() * np.float32(BINS / 2 / np.pi)
    lower, places, binned = np.floor(turn), np.arange(dx.size), np.zeros((dx.size, BINS), np.float32)
    binned[places, lower.astype(int) % BINS] = strength * (1 - turn + lower)
    binned[places, (lower.astype(int) + 1) % BINS] = strength * (turn - lower)
    tent = (1 - np.abs(np.arange(1 - CELL, CELL, dtype=np.float32)) / CELL) / CELL
    pooled = cv2.sepFilter2D(binned.reshape(*dx.shape, BINS), -1, tent, tent, borderType=cv2.BORDER_CONSTANT)
    offsets = CELL // 2 + CELL * np.arange(CELLS) - REACH
    sift = pooled[y[..., None, None] + offsets[:, None], x[..., None, None] + offsets].reshape(y.size, x.size, SIFT)
    length = np.linalg.norm(sift, axis=-1, keepdims=True) + 1e-12
    sift = np.minimum(sift / length, 0.2)
    return sift * (np.minimum(length / FAINT, 1) / (np.linalg.norm(sift, axis=-1, keepdims=True) + 1e-12))


def signature(image: Image.Image) -> np.ndarray:
    """Return the vector by which similar images are found: GIST, which mostly decides, and a Lab thumbnail."""
    thumbnail = lab(image.resize(THUMBNAIL, Image.Resampling.BOX)).ravel()
    return np.concatenate([gist(image), thumbnail / np.float32(np.prod(THUMBNAIL) ** 0.5)])


def gist(image: Image.Image) -> np.ndarray:
    """Return Oliva and Torralba's GIST (512,): the energy of 32 Gabor filters in a 4 x 4 grid, at even contrast."""
    from scipy import fft

    grey = np.log1p(np.asarray(image.convert("L").resize((GIST_SIDE, GIST_SIDE)), np.float32))
    grey -= cv2.GaussianBlur(grey, (0, 0), 6)
    grey /= 0.2 + np.sqrt(cv2.GaussianBlur(grey**2, (0, 0), 6))
    energy = np.abs(fft.ifft2(fft.fft2(grey) * _gabors()))
    blocks = energy.reshape(-1, GIST_GRID, GIST_SIDE // GIST_GRID, GIST_GRID, GIST_SIDE // GIST_GRID)
    return blocks.mean((2, 4)).ravel()


@cache
def _gabors() -> np.ndarray:
    """Return the filters' transfer functions (32, GIST_SIDE, GIST_SIDE)."""
    fy, fx = np.meshgrid(*[np.fft.fftfreq(GIST_SIDE)] * 2, indexing="ij")
    peaks = 0.3 / 1.85 ** np.arange(GIST_SCALES)[:, None, None, None]
    turns = np.pi / GIST_ORIENTATIONS * np.arange(GIST_ORIENTATIONS)[:, None, None]
    off = np.angle(np.exp(1j * (np.arctan2(fy, fx) - turns)))
    gabors = np.exp(-3.5 * (np.hypot(fx, fy) / peaks - 1) ** 2 - 2 * np.pi * off**2)
    return gabors.reshape(-1, GIST_SIDE, GIST_SIDE).astype(np.float32)
