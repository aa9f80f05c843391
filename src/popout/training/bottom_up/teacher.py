"""First guesses at each unlabelled image's main object, by a normalised cut (TokenCut, Wang et al. 2022).

The cut works on the keys of the first DINO and fails on DINOv2, so this second encoder is needed, in training only.
"""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.backbones.preprocessing import SCENE_PATCHES, fit, grid_shape
from popout.inference.bottom_up.regions import second_eigenvector

TEACHER_PATCHES = 768  # a 512 x 384 image
EDGE = 0.2  # the cosine above which the cut links two patches


def first_guess(image: Image.Image, teacher: Encoder) -> Tensor:
    """The object's share of each cell of the image's scene grid: (rows, columns)."""
    keys = teacher([fit(image, TEACHER_PATCHES, teacher.patch_size)])[0].patches
    mask = torch.from_numpy(odd_region(keys.float().cpu())).float()
    shape = grid_shape(*image.size, SCENE_PATCHES)
    return F.interpolate(mask[None, None], shape, mode="bilinear", antialias=True)[0, 0].clamp(0, 1)


def odd_region(keys: Tensor) -> np.ndarray:
    """Of a (rows, columns, C) grid cut in two, the connected region around the most distinct patch."""
    unit = F.normalize(keys.flatten(0, 1), dim=-1)
    linked = (unit @ unit.T > EDGE).numpy()
    if linked.all():  # a blank image
        return np.zeros(keys.shape[:2], bool)
    cut = second_eigenvector(linked + np.float32(1e-5)).reshape(keys.shape[:2])
    seed = np.abs(cut).argmax()
    regions, _ = ndimage.label((cut > cut.mean()) == (cut.flat[seed] > cut.mean()))
    return regions == regions.flat[seed]
