"""Fitting an image to a grid of patches, and the features that an encoder returns for one."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.images import BACKDROP, Window

SCENE_PATCHES = 588  # 28 x 21 for a 4:3 photograph
CROP_PATCHES = 81
FRAME = 2  # cells of plain grey around a crop. In a frame, an object is described more as it is in a scene.
MAX_ASPECT = 9  # longer strips are squeezed, so that a grid always has a few rows and columns


@dataclass(frozen=True)
class Features:
    """What the encoder saw in one view of an image. Half precision, since scenes and training sets keep many."""

    embedding: Tensor  # (C,), the class token
    patches: Tensor  # (rows, columns, C)
    middle: Tensor  # (rows, columns, C), from an earlier block: more of shape and texture, less of context
    binders: Tensor  # (rows, columns, 2, 2, D), for `binding`
    attention: Tensor  # (rows, columns), the class token's attention, with a mean of 1
    colours: Tensor  # (rows, columns, 3), from `cell_colours`

    @property
    def shape(self) -> tuple[int, int]:
        return self.patches.shape[0], self.patches.shape[1]

    def part(self, rows: Tensor | slice, columns: Tensor | slice) -> "Features":
        """Some of the cells, as though they were a view of their own."""
        grids = {name: grid[rows, columns] for name, grid in vars(self).items() if name != "embedding"}
        attention = grids["attention"].float() + 1e-3
        return replace(self, **grids | {"attention": (attention / attention.mean()).half()})

    def unframed(self) -> "Features":
        return self.part(slice(FRAME, -FRAME), slice(FRAME, -FRAME))

    def binding(self, asked: Tensor | slice = slice(None)) -> Tensor:
        """How much the `asked` cells' attention overlaps with each cell's, as logarithms: (2, asked, N), at most 0.

        Cells of one object look to the same places, and those of its twin beside it don't, though their features are
        equal. The first head binds near cells, the second whole objects.
        """
        queries, keys = self.binders.flatten(0, 1).float().permute(2, 1, 0, 3)
        roots = (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1).sqrt_()
        return (roots[:, asked] @ roots.mT).float().clamp_(1e-3, 1).log_()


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


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 2) x and y of each cell's centre, in cells."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return torch.stack([x, y], -1).view(-1, 2) + 0.5
