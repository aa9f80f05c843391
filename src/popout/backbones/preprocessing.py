"""Preparing pixels for the encoder."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.structures.raster import Window
from popout.structures.tensors import constant


def resize(image: Image.Image, window: Window, height: int, width: int) -> np.ndarray:
    """Return a window of the image as (height, width, 3) uint8."""
    x0, y0, x1, y1 = window
    box = math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
    factors = max(1, int((x1 - x0) / width / 2)), max(1, int((y1 - y0) / height / 2))
    pixels = torch.from_numpy(np.array(image.reduce(factors, box))).permute(2, 0, 1)[None]
    # This equals Pillow's bicubic filter to one grey level, and takes a quarter of its time.
    resized = F.interpolate(pixels, (height, width), mode="bicubic", antialias=True)
    return resized[0].permute(1, 2, 0).contiguous().numpy()


def cell_colours(pixels: Tensor, patch_size: int) -> Tensor:
    """Return each cell's mean lightness, redness and yellowness (B, rows, columns, 3), from (B, H, W, 3) uint8.

    A gap of 0.4 is easy to see. The encoder is trained to disregard colour, yet colour may be all that tells two
    products or two stains apart.
    """
    rgb = F.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), patch_size).permute(0, 2, 3, 1).round() / 255
    return (rgb @ constant(((1, 8, 4), (1, -8, 4), (1, 0, -8)), rgb.device)).half()
