"""Object crops with He et al.'s jitter (section 3.2): flipped, shifted, rotated and scaled by a small amount."""

import os

import numpy as np
from PIL import Image

from popout.io.labels.entry import Box, whole_pixels

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer release
import albumentations as A

MARGIN = 0.4  # The share of a box's size that is kept around it, so that a shift shows real surroundings.

# Shrinking goes further than enlarging, since users' crops are more often loose than cut short.
_MOVE = A.Compose([A.Affine((0.7, 1.12), (-0.04, 0.04), rotate=(-10, 10), keep_ratio=True, border_mode=4, p=1)])
_RESTYLE = A.Compose([A.HorizontalFlip(p=0.7), A.ColorJitter((0.8, 1.2), (0.8, 1.2), (0.7, 1.3), (-0.03, 0.03), p=0.8)])


def surrounded(image: Image.Image, box: Box) -> tuple[Image.Image, tuple[int, int, int, int]]:
    """Cut out an object with the margin that jitter may show. Return that piece, and the box in its pixels."""
    x0, y0, x1, y1 = whole_pixels(box)
    dx, dy = round(MARGIN * (x1 - x0)), round(MARGIN * (y1 - y0))
    left, top = max(x0 - dx, 0), max(y0 - dy, 0)
    piece = image.crop((left, top, max(min(x1 + dx, image.width), x1), max(min(y1 + dy, image.height), y1)))
    return piece, (x0 - left, y0 - top, x1 - left, y1 - top)


def moved_crop(piece: Image.Image, box: Box, seed: int) -> Image.Image:
    """Shift, rotate and scale a `piece` from `surrounded` at random, and crop it to the `box`."""
    _MOVE.set_random_seed(seed)  # albumentations ignores the global seeds
    return Image.fromarray(_MOVE(image=np.asarray(piece))["image"]).crop(whole_pixels(box))


def jittered_crop(image: Image.Image, box: Box, seed: int) -> Image.Image:
    """Crop the `box`, in pixels, with a random move, flip and change of colours that `seed` decides."""
    _RESTYLE.set_random_seed(seed)
    return Image.fromarray(_RESTYLE(image=np.asarray(moved_crop(*surrounded(image, box), seed)))["image"])
