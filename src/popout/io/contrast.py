"""Automatic contrast: turning 16-bit, signed and floating-point pixels into the 8 bits that the models read.

Such files don't say which part of their range holds the picture. Clipping at fixed percentiles would burn out a few
small warm objects, and stretching from minimum to maximum would let one hot pixel flatten the scene. So the range runs
between the darkest and the brightest patch of 3 x 3 pixels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

BLOCK_VALUES = 2**20  # Values converted to floating point at a time, which bounds the working memory.
SAMPLE_VALUES = 2**18  # Percentiles and noise are estimated from about this many values.
BULK_PERCENTILES = (2, 98)  # The values between these are called the bulk of the image.
FULL_RANGE_SHARE = 0.75  # An image that spans this share of its bit depth is not stretched.
NOISE_RANGE = 5  # A range within this many mean differences between neighbouring pixels is only noise.
NOISE_LEVELS = 2  # In an image of only noise, neighbouring pixels differ by about this many grey levels.
MIN_STEPS = 32  # Fewer steps of the pixel type than this are never stretched from black to white.
MIN_BULK_LEVELS = 160  # Grey levels that the bulk keeps, however extreme the rest is.


@dataclass(frozen=True)
class _Statistics:
    """The spread of an image's values, in the image's own units."""

    low: float
    bulk_low: float
    bulk_high: float
    high: float
    noise: float  # The mean difference between neighbouring pixels.


def auto_contrast(
    pixels: np.ndarray, alpha: np.ndarray | None = None, no_data: float | None = None, invert: bool = False
) -> Image.Image:
    """Return (H, W, 1 or 3) `pixels` of any real type as an 8-bit image with an alpha channel where one is needed.

    `alpha` is (H, W), of any depth. Pixels that are NaN or equal `no_data` become transparent, and transparent pixels
    have no effect on the contrast. `invert` shows low values as white. All channels share one tone curve.
    """
    opacity = _opacity(pixels, alpha, no_data)
    curve = _tone_curve(pixels, opacity)
    result = np.empty(pixels.shape, np.uint8)
    for rows in _row_blocks(pixels):
        result[rows] = np.nan_to_num(np.interp(pixels[rows], *curve), copy=False).clip(0, 255)
    if invert:
        np.invert(result, out=result)
    image = Image.fromarray(result[..., 0] if pixels.shape[2] == 1 else result)
    if opacity.min() < 255:
        image.putalpha(Image.fromarray(opacity))
    return image


def full_scale(largest: float, dtype: np.dtype) -> float:
    """Return the value of white in an image whose brightest pixel is `largest`.

    Cameras store 10, 12 or 14 bits in 16 without saying so, so this takes the least even depth that holds the value.
    """
    if dtype.kind == "f" and largest <= 1:
        return 1
    bits = int(min(largest, 2**64)).bit_length()
    return 2 ** max(8, bits + bits % 2) - 1


def _row_blocks(pixels: np.ndarray, overlap: int = 0) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // pixels[0].size)
    return (slice(top, top + step + overlap) for top in range(0, len(pixels), step))


def _opacity(pixels: np.ndarray, alpha: np.ndarray | None, no_data: float | None) -> np.ndarray:
    """Return (H, W) uint8, which is 0 where a pixel is transparent or has no data."""
    opacity = np.full(pixels.shape[:2], 255, np.uint8)
    opaque = 1 if alpha is None else full_scale(np.fmax.reduce(alpha, None, initial=0), alpha.dtype)
    for rows in _row_blocks(pixels):
        if alpha is not None:
            opacity[rows] = np.nan_to_num(alpha[rows] * (255 / opaque)).clip(0, 255).round()
        if pixels.dtype.kind == "f":
            opacity[rows][np.isnan(pixels[rows]).any(2)] = 0
        if no_data is not None:
            opacity[rows][(pixels[rows] == no_data).all(2)] = 0
    return opacity


def _tone_curve(pixels: np.ndarray, opacity: np.ndarray) -> tuple[list[float], list[float]]:
    """Return some pixel values in rising order, and the grey level from 0 to 256 of each."""
    found = None if pixels.dtype == np.uint8 else _statistics(pixels, opacity)
    if found is None:
        return _unstretched(np.iinfo(pixels.dtype).max if pixels.dtype.kind != "f" else 1)
    white, spread = full_scale(found.high, pixels.dtype), found.high - found.low
    if found.low >= 0 and spread >= FULL_RANGE_SHARE * white:
        return _unstretched(white)
    middle, bulk = (found.low + found.high) / 2, found.bulk_high - found.bulk_low
    step = float(np.spacing(np.float32(abs(middle)))) if pixels.dtype.kind == "f" else 1
    width = max(spread if spread > NOISE_RANGE * found.noise else found.noise * 256 / NOISE_LEVELS, MIN_STEPS * step)
    if max(NOISE_RANGE * found.noise, MIN_STEPS * step) < bulk < width * MIN_BULK_LEVELS / 256:
        # Something far hotter or colder than the scene is compressed, so that both keep their detail.
        start = (256 - MIN_BULK_LEVELS) * (found.bulk_low - found.low) / (spread - bulk)
        return [found.low, found.bulk_low, found.bulk_high, found.high], [0, start, start + MIN_BULK_LEVELS, 256]
    return [middle - width / 2, middle + width / 2], [0, 256]


def _unstretched(white: float) -> tuple[list[float], list[float]]:
    """Return the curve that rounds floats in [0, 1], or keeps the highest 8 bits of integers."""
    return ([0, 1], [0.5, 255.5]) if white == 1 else ([0, white + 1], [0, 256])


def _statistics(pixels: np.ndarray, opacity: np.ndarray) -> _Statistics | None:
    """Measure the pixels that hold a real reading, or return None if there are none."""
    stride = 6 * (pixels.size // (6 * SAMPLE_VALUES)) + 1  # It visits every channel, being no multiple of 2 or 3.
    low, high = np.inf, -np.inf
    values, across, down = (list[np.ndarray]() for _ in range(3))
    for rows in _row_blocks(pixels, overlap=2):
        block = _readings(pixels[rows], opacity[rows])
        low = np.fmin.reduce(_over_patches(np.maximum, block), None, initial=low)
        high = np.fmax.reduce(_over_patches(np.minimum, block), None, initial=high)
        for samples, array in ((values, block), (across, np.diff(block, axis=1)), (down, np.diff(block, axis=0))):
            samples.append(array[~np.isnan(array)][::stride].astype(float))
    if not (sample := np.concatenate(values)).size:
        return None
    bulk_low, bulk_high = map(float, np.percentile(sample, BULK_PERCENTILES))
    differences = (np.abs(np.concatenate(samples)).clip(max=bulk_high - bulk_low) for samples in (across, down))
    noise = max(float(each.sum()) / max(1, each.size) for each in differences)
    return _Statistics(min(float(low), bulk_low), bulk_low, bulk_high, max(float(high), bulk_high), noise)


def _readings(block: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Return `block` as floats, with NaN for transparent pixels and the usual values of stuck pixels and padding."""
    values = block.astype(np.result_type(block.dtype, np.float32))
    if block.dtype.kind == "f":
        extreme = np.abs(values) > 1e30
    else:
        extreme = (block == np.iinfo(block.dtype).min) | (block == np.iinfo(block.dtype).max)
    values[extreme | (values == 0) | (values == -9999) | (opacity == 0)[..., None]] = np.nan
    return values


def _over_patches(pick: np.ufunc, block: np.ndarray) -> np.ndarray:
    """Return the minimum or maximum of each 3 x 3 patch of (H, W, C) `block`, as (H - 2, W - 2, C)."""
    rows = pick(pick(block[:-2], block[1:-1]), block[2:])
    return pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
