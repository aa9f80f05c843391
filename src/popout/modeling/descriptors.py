"""Describing regions by vectors that can be compared with the exemplars' by their cosine."""

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.box_refiner import window_pixels
from popout.modeling.roi import grown
from popout.structures.grid_boxes import cell_coverage

DESCRIPTORS = 8
SAMPLES = 24  # Pixels along each side of a box, for its histograms.


def describe_regions(cells: Tensor, pixels: Tensor, shape: tuple[int, int], xyxy: Tensor) -> list[Tensor]:
    """Return DESCRIPTORS tensors (R, D) for R boxes `xyxy`, in cells of a grid of this `shape`.

    `cells` (3, N, C) are the view's last, intermediate and whitened features, and `pixels` is (3, H, W). The first five
    descriptors pool them: the mean of each, and then the 3 x 3 layout of the first two. The rest see what the encoder
    ignores: a colour histogram, a histogram of gradients, and a thumbnail.
    """
    thirds = torch.tensor([(x, y, x + 1, y + 1) for y in range(3) for x in range(3)], device=xyxy.device) / 3
    parts = xyxy[:, None, :2].tile(2).lerp(xyxy[:, None, 2:].tile(2), thirds)
    weights = F.normalize(cell_coverage(parts.flatten(0, 1), *shape), p=1, dim=1)
    centre_weighted = xyxy.new_tensor([1, 2, 1, 2, 6, 2, 1, 2, 1]) / 18
    means = (weights.unflatten(0, (-1, 9)) * centre_weighted[:, None]).sum(1) @ cells
    layouts = (weights @ cells[:2]).unflatten(1, (-1, 9)).flatten(2)
    shares = xyxy / xyxy.new_tensor(shape[::-1]).tile(2)
    crops, thumbnails = window_pixels(pixels, shares, SAMPLES), window_pixels(pixels, grown(shares, 1.2), SAMPLES)
    thumbnails = F.avg_pool2d(thumbnails - thumbnails.mean((2, 3), keepdim=True), 2).flatten(1)
    return [*means.float(), *layouts.float(), _colour_histograms(crops), _gradient_histograms(crops), thumbnails]


def centred(descriptors: list[Tensor], centres: Tensor) -> list[Tensor]:
    """Subtract a view's `centres` (3, C) from the descriptors that pool features, and normalise them all."""
    offsets = [*centres, *centres[:2].tile(9), 0, 0, 0]
    return [F.normalize(values - offset, dim=1) for values, offset in zip(descriptors, offsets, strict=True)]


def _soft_bins(values: Tensor, count: int) -> Tensor:
    """Share each of the `values` (...), from 0 to 1, between the nearest two of `count` bins: (..., count)."""
    places = values.clamp(0, 1)[..., None] * (count - 1)
    return (1 - (places - torch.arange(count, device=values.device)).abs()).clamp_(min=0)


def _colour_histograms(crops: Tensor) -> Tensor:
    red, green, blue = F.avg_pool2d(crops, 2).flatten(2).unbind(1)
    steps = torch.linspace(-1, 1, SAMPLES // 2, device=crops.device)
    nearness = (-1.5 * (steps**2 + steps[:, None] ** 2)).exp().view(-1, 1)
    lightness = _soft_bins((red + green + blue) / 3 + 0.5, 6) * nearness
    redness, yellowness = (_soft_bins(0.5 + 1.2 * value, 7) for value in (red - green, (red + green) / 2 - blue))
    return (lightness.mT @ (redness[..., None] * yellowness[:, :, None]).flatten(2)).float().flatten(1).sqrt()


def _gradient_histograms(crops: Tensor) -> Tensor:
    down, across = torch.gradient(crops.mean(1), dim=(1, 2))
    angles = torch.arange(6, device=crops.device)[:, None, None] * torch.pi / 6
    along = (across[:, None] * angles.cos() + down[:, None] * angles.sin()).square()
    energy = (down.square() + across.square() + 1e-8)[:, None]
    histograms = F.avg_pool2d(energy.sqrt() * (along / energy) ** 4, SAMPLES // 4).flatten(1).sqrt()
    return histograms - histograms.mean(1, keepdim=True)
