"""Describing regions by vectors that can be compared with the exemplars' by their cosine."""

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.box_refiner import window_pixels
from popout.modeling.roi import grown
from popout.structures.grid_boxes import as_shares, cell_coverage
from popout.structures.tensors import constant

DESCRIPTORS = 8
SAMPLES = 24  # Pixels along each side of a box, for its histograms.
THIRDS = tuple((x / 3, y / 3, (x + 1) / 3, (y + 1) / 3) for y in range(3) for x in range(3))  # Of a box, as xyxy.


def describe_regions(cells: Tensor, pixels: Tensor, shape: tuple[int, int], xyxy: Tensor) -> list[Tensor]:
    """Return DESCRIPTORS tensors (..., R, D) for R boxes `xyxy` (..., R, 4), in cells of a grid of this `shape`.

    `cells` (..., 3, N, C) are the view's last, intermediate and whitened features, and `pixels` is (..., 3, H, W). The
    first five descriptors pool them: the mean of each, and then the 3 x 3 layout of the first two. The rest see what
    the encoder ignores: a colour histogram, a histogram of gradients, and a thumbnail.
    """
    parts = xyxy[..., None, :2].tile(2).lerp(xyxy[..., None, 2:].tile(2), constant(THIRDS, xyxy.device))
    weights = F.normalize(cell_coverage(parts, *shape), p=1, dim=-1).flatten(-3, -2)
    last, intermediate, whitened = cells.unbind(-3)
    layouts = [(weights @ each).float().unflatten(-2, (-1, 9)) for each in (last, intermediate)]
    centre_weighted = constant((1, 2, 1, 2, 6, 2, 1, 2, 1), xyxy.device)[:, None] / 18
    means = [(layout * centre_weighted).sum(-2) for layout in layouts]
    means.append(((weights.unflatten(-2, (-1, 9)) * centre_weighted).sum(-2) @ whitened).float())
    shares = as_shares(xyxy, *shape)
    crops, thumbnails = (window_pixels(pixels, box, SAMPLES).flatten(0, -4) for box in (shares, grown(shares, 1.2)))
    thumbnails = F.avg_pool2d(thumbnails - thumbnails.mean((2, 3), keepdim=True), 2).flatten(1)
    of_pixels = _colour_histograms(crops), _gradient_histograms(crops), thumbnails
    return [*means, *(each.flatten(-2) for each in layouts), *(d.unflatten(0, xyxy.shape[:-1]) for d in of_pixels)]


def centred(descriptors: list[Tensor], centres: Tensor) -> list[Tensor]:
    """Subtract a view's `centres` (..., 3, C) from the descriptors that pool features, and normalise them all."""
    means = centres.split(1, -2)
    offsets = [*means, *(mean.tile(9) for mean in means[:2]), *[torch.zeros_like(means[0][..., :1])] * 3]
    return [F.normalize(values - offset, dim=-1) for values, offset in zip(descriptors, offsets, strict=True)]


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
