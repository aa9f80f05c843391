"""Fitting an image to a grid of patches, and the features that an encoder returns for one."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.structures.features import FRAME
from popout.structures.raster import BACKDROP, Window

SCENE_PATCHES = 588  # 28 x 21 for a 4:3 photograph
CROP_PATCHES = 81
MAX_ASPECT = 9  # longer strips are squeezed, so that a grid always has a few rows and columns


def grid_shape(width: float, height: float, patches: int) -> tuple[int, int]:
    """Rows and columns of about `patches` nearly square cells."""
    aspect = min(max(width / height, 1 / MAX_ASPECT), MAX_ASPECT)
    short = round((patches / max(aspect, 1 / aspect)) ** 0.5)
    long = round(patches / short)  # from the short side alone, so that shapes are few and images batch
    return (short, long) if aspect >= 1 else (long, short)


def fit(image: Image.Image, patches: int, patch_size: int, window: Window | None = None) -> np.ndarray:
    """`image`, or a window of it, resized to about `patches` patches: (H, W, 3) uint8."""
    x0, y0, x1, y1 = window or (0, 0, *image.size)
    height, width = (cells * patch_size for cells in grid_shape(x1 - x0, y1 - y0, patches))
    box = math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
    factors = max(1, int((x1 - x0) / width / 2)), max(1, int((y1 - y0) / height / 2))
    pixels = torch.from_numpy(np.array(image.reduce(factors, box))).permute(2, 0, 1)[None]
    # Pillow's bicubic filter, to a grey level, in a quarter of Pillow's time.
    return (
        F.interpolate(pixels, (height, width), mode="bicubic", antialias=True)[0].permute(1, 2, 0).contiguous().numpy()
    )


def framed(view: np.ndarray, patch_size: int) -> np.ndarray:
    return np.pad(view, [(FRAME * patch_size,) * 2] * 2 + [(0, 0)], constant_values=BACKDROP[0])


def cell_colours(view: np.ndarray, patch_size: int) -> Tensor:
    """Each cell's mean lightness, redness and yellowness, in units where 0.4 is a plain difference.

    The encoder is trained to disregard colour, yet it may be all that tells two products or two stains apart.
    """
    rgb = torch.from_numpy(np.array(Image.fromarray(view).reduce(patch_size))) / 255
    return (rgb @ rgb.new_tensor([[1.0, 8, 4], [1, -8, 4], [1, 0, -8]])).half()
