"""Pseudo-masks of each unlabelled image's main object, by a normalised cut (TokenCut, Wang et al. 2022).

The cut works on the keys of the first DINO and fails on DINOv2, so this second encoder is needed, in training only.
"""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.config import EncoderConfig
from popout.inference.bottom_up.regions import second_eigenvector

TEACHER_CONFIG = EncoderConfig(depth=12, heads=6, width=384, scene_patches=768)  # DINO ViT-S/16, at 512 x 384 pixels.
LINK_COSINE = 0.2  # The cosine above which the graph links two patches.


def pseudo_mask(image: Image.Image, teacher: Encoder, shape: tuple[int, int]) -> Tensor:
    """Return the main object's share of each cell of a grid of this `shape`."""
    keys = teacher([teacher.fit(image)])[0].patches
    mask = torch.from_numpy(odd_region(keys.float().cpu())).float()
    return F.interpolate(mask[None, None], shape, mode="bilinear", antialias=True)[0, 0].clamp(0, 1)


def odd_region(keys: Tensor) -> np.ndarray:
    """Cut a grid of `keys` (rows, columns, C) in two, and return the connected region around the oddest patch."""
    unit = F.normalize(keys.flatten(0, 1), dim=-1)
    linked = (unit @ unit.T > LINK_COSINE).numpy()
    if linked.all():  # a blank image
        return np.zeros(keys.shape[:2], bool)
    cut = second_eigenvector(linked + np.float32(1e-5)).reshape(keys.shape[:2])
    seed = np.abs(cut).argmax()
    regions, _ = ndimage.label((cut > cut.mean()) == (cut.flat[seed] > cut.mean()))
    return regions == regions.flat[seed]
