"""First guesses at each unlabelled image's main object, by a normalised cut (TokenCut, Wang et al. 2022).

The cut works on the keys of the first DINO and fails on DINOv2, so this second encoder is needed, in training only.
"""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn import functional as F

from popout.encoders.encoder import Encoder
from popout.encoders.grid import SCENE_PATCHES, fit, grid_shape
from popout.images import read_image
from popout.progress import track
from popout.training.dataset import Record

TEACHER_PATCHES = 768  # a 512 x 384 image


def first_guesses(records: list[Record], teacher: Encoder, edge_threshold: float) -> dict[str, Tensor]:
    return {r.key: first_guess(read_image(r.path).rgb, teacher, edge_threshold) for r in track(records, "Cutting")}


def first_guess(image: Image.Image, teacher: Encoder, edge_threshold: float) -> Tensor:
    """The object's share of each cell of the image's scene grid: (rows, columns)."""
    keys = teacher([fit(image, TEACHER_PATCHES, teacher.patch_size)])[0].patches
    mask = torch.from_numpy(normalised_cut(keys.float().cpu(), edge_threshold)).float()
    shape = grid_shape(*image.size, SCENE_PATCHES)
    return F.interpolate(mask[None, None], shape, mode="bilinear", antialias=True)[0, 0].clamp(0, 1)


def normalised_cut(keys: Tensor, edge_threshold: float) -> np.ndarray:
    """Of a (rows, columns, C) grid cut in two, the connected region around the most distinct patch."""
    unit = F.normalize(keys.flatten(0, 1), dim=-1)
    linked = (unit @ unit.T > edge_threshold).numpy()
    if linked.all():  # a blank image
        return np.zeros(keys.shape[:2], bool)
    edges = linked + np.float32(1e-5)
    scale = edges.sum(1) ** -0.5
    start = np.random.default_rng(0).random(len(edges), np.float32)
    values, vectors = eigsh(scale[:, None] * edges * scale, k=2, which="LA", v0=start, tol=1e-4)
    cut = (vectors[:, values.argmin()] * scale).reshape(keys.shape[:2])
    seed = np.abs(cut).argmax()
    regions, _ = ndimage.label((cut > cut.mean()) == (cut.flat[seed] > cut.mean()))
    return regions == regions.flat[seed]
