"""Siva et al.'s sampling-based saliency (section 3): patches that are rare, in the image and in similar ones."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from popout.config import PaperConfig
from popout.inference.edges import stretch
from popout.papers.siva.descriptors import REACH, patches
from popout.structures.features import cell_centres

FLAT = 1e-4  # Densities that differ by less than this differ only by rounding.


def saliency_map(
    small: Image.Image, similar: Sequence[Image.Image], config: PaperConfig, device: torch.device, within: bool = True
) -> np.ndarray:
    """Return the saliency S_I of the working copy `small`: (H, W), from 0 to 1.

    The paper's map A compares patches only across images, so `within` is false. Its map W has no `similar` images.
    """

    def features(image: Image.Image, scale: float, stride: int) -> Tensor:
        scaled = image.resize((round(scale * image.width), round(scale * image.height)), Image.Resampling.BILINEAR)
        return torch.from_numpy(patches(scaled, stride, config.sift_weight)).to(device)

    maps = []
    for scale in config.scales:
        others = [features(image, scale, config.corpus_stride).flatten(0, 1) for image in similar]
        own = features(small, scale, config.stride)
        rare = rarity(own, torch.cat(others) if others else None, config, within)
        maps.append(np.pad(rare.cpu().numpy(), REACH // config.stride))  # the rim has no patches, and so no saliency
    mean = np.mean([stretch(one, *maps[0].shape[::-1]) for one in maps], 0)
    weighted = with_context(torch.from_numpy(mean).to(device), config).cpu().numpy()
    return by_segments(stretch(weighted, *small.size), small, config)


def rarity(own: Tensor, others: Tensor | None, config: PaperConfig, within: bool) -> Tensor:
    """Return how rare each of the image's `own` patches (rows, columns, D) is: (rows, columns), from 0 to 1.

    This is Eq 6 to 8 with a sigma of 1. Patches are compared with the similar images' `others` (M, D) and, if `within`,
    with each other.
    """
    flat, nearest = own.flatten(0, 1), []
    if others is not None:
        nearest.append(_least(_squared(flat, others), config.neighbours))
    if within:
        places = _places(own)
        biased = _squared(flat, flat) / _squared(places, places).mul_(config.spatial_bias).add_(1)
        nearest.append(_least(biased.fill_diagonal_(torch.inf), config.neighbours))
    density = (-torch.cat(nearest, 1)).exp().sum(1)
    span = density.max() - density.min()
    return ((density.max() - density) / span.clamp(min=FLAT) * (span > FLAT)).view(own.shape[:2])


def with_context(saliency: Tensor, config: PaperConfig) -> Tensor:
    """Weight `saliency` (rows, columns) by its nearness to salient places (Eq 9), and scale it to a peak of 1.

    The threshold T is a share of the peak, so that some place always passes it.
    """
    places, flat = _places(saliency), saliency.flatten()
    nearest = _least(_squared(places, places[flat >= config.salient * flat.max()]), config.context_neighbours)
    weighted = flat * (-nearest / config.context_sigma).exp().sum(1)
    return (weighted / weighted.max().clamp(min=1e-9)).view_as(saliency)


def by_segments(saliency: np.ndarray, image: Image.Image, config: PaperConfig) -> np.ndarray:
    """Average `saliency` (H, W) over each of Felzenszwalb and Huttenlocher's segments, and scale it to a peak of 1."""
    from skimage.segmentation import felzenszwalb

    segments = felzenszwalb(np.asarray(image), config.segment_scale, config.segment_blur, config.min_segment)
    means = np.bincount(segments.ravel(), saliency.ravel()) / np.bincount(segments.ravel())
    return (means / max(means.max(), 1e-9)).astype(np.float32)[segments]


def _places(grid: Tensor) -> Tensor:
    """Return l() of Eq 7 and 9: each cell's x and y (N, 2), as shares of the image's sides."""
    rows, columns = grid.shape[:2]
    return cell_centres(rows, columns, grid.device) / grid.new_tensor([columns, rows])


def _squared(a: Tensor, b: Tensor) -> Tensor:
    """Return the squared distances (N, M) between vectors (N, D) and (M, D)."""
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True)).clamp_(min=0)


def _least(distances: Tensor, count: int) -> Tensor:
    return distances.topk(min(count, distances.shape[1]), largest=False, sorted=False).values
