"""Sampling regions of interest from the pixels or the feature maps of views."""

import torch
from torch import Tensor
from torch.nn import functional as F


def grown(xyxy: Tensor, factor: float) -> Tensor:
    """Scale boxes (..., 4) about their centres."""
    margin = (factor - 1) / 2 * (xyxy[..., 2:] - xyxy[..., :2])
    return xyxy + torch.cat([-margin, margin], -1)


def crop_and_resize(maps: Tensor, shares: Tensor, samples: int) -> Tensor:
    """Sample a square grid of points in each of R windows, by bilinear interpolation: (..., R, C, samples, samples).

    `maps` is one (..., C, H, W) for all the windows of a view, or (..., R, C, H, W) with one for each. `shares`
    (..., R, 4) are the windows' xyxy as shares of the maps' width and height. Points outside the maps read as 0.
    """
    steps = (torch.arange(samples, device=shares.device) + 0.5) / samples
    x, y = (2 * shares[..., i, None].lerp(shares[..., i + 2, None], steps) - 1 for i in (0, 1))
    points = torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., None]), -1)
    maps, shape = maps.reshape(-1, *maps.shape[-3:]), (*shares.shape[:-1], maps.shape[-3], samples, samples)
    sampled = F.grid_sample(maps, points.view(len(maps), -1, samples, 2), align_corners=False)
    return sampled.unflatten(2, (-1, samples)).transpose(1, 2).reshape(shape)
