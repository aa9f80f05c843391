"""The network that fits a proposed box to the pixels, which are much finer than the encoder's grid."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import RankerConfig
from popout.modeling.matching import PRIOR_CHANNELS
from popout.modeling.proposer import MAP_CHANNELS
from popout.modeling.roi import crop_and_resize, grown
from popout.structures.grid_boxes import as_shares

SAMPLES = 48  # Pixels along each side of the window around a box.
SCALARS = PRIOR_CHANNELS + 4
BINS = 24  # Places across that window where an edge may lie.


class Refined(NamedTuple):
    """The box refiner's outputs for R boxes."""

    xyxy: Tensor  # (R, 4), each edge's expected place.
    edge_logits: Tensor  # (R, 4, BINS)
    iou_logits: Tensor  # (R,), of the IoU of each box with its object.


def window_pixels(pixels: Tensor, shares: Tensor, samples: int) -> Tensor:
    """Resample R windows of `pixels` (..., 3, H, W) to (..., R, 3, samples, samples), without aliasing large ones."""
    step = (shares[..., 2:] - shares[..., :2]).mean(-1) * sum(pixels.shape[-2:]) / 2 / samples
    fine, coarse = (crop_and_resize(level, shares, samples) for level in (pixels, F.avg_pool2d(pixels, 4)))
    return fine.lerp(coarse, ((step - 1) / 3).clamp(0, 1)[..., None, None, None])


class BoxRefiner(nn.Module):
    """Moves each edge of a box, and predicts the IoU of the result with the object."""

    def __init__(self, config: RankerConfig) -> None:
        super().__init__()
        self.context, width = config.context, config.refiner_width
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), convolution(16, width, stride=2))
        self.embed_maps, self.embed_scalars = nn.Conv2d(MAP_CHANNELS, width, 1), nn.Linear(SCALARS, width)
        self.positions = nn.Parameter(0.3 * torch.randn(SAMPLES // 4, SAMPLES // 4, width))
        self.fine, self.merge = convolution(width, width), convolution(width, width)
        self.coarse = nn.Sequential(convolution(width, 2 * width, stride=2), convolution(2 * width, 2 * width))
        self.up = nn.Conv2d(2 * width, width, 1)
        self.overall = nn.Sequential(nn.Linear(2 * width * 9 + SCALARS, 2 * width), nn.ReLU())
        self.iou, self.to_edges = nn.Linear(2 * width, 1), nn.Linear(2 * width, 4 * width)
        self.along_axis = nn.Linear(3 * width, 2 * width)
        self.edges = nn.Linear(2 * width, 2 * BINS // (SAMPLES // 4))

    def windows(self, pixels: Tensor, maps: Tensor, priors: Tensor, xyxy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Sample the inputs of `forward` around R boxes `xyxy`, in cells.

        `pixels` (3, H, W) are the view's, from -0.5 to 0.5. `maps` (R, MAP_CHANNELS, rows, columns) and `priors`
        (R, PRIOR_CHANNELS) are those of each box's concept. Given a batch of views, it lists all their boxes in a row.
        """
        shares = as_shares(grown(xyxy, self.context), *maps.shape[-2:])
        crops, priors = window_pixels(pixels, shares, SAMPLES).flatten(0, -4), priors.flatten(0, -2)
        crops = crops - crops.mean((2, 3), keepdim=True)
        crops = crops / (crops.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02)
        width, height = (xyxy[..., 2:] - xyxy[..., :2]).log().flatten(0, -2).T
        side, aspect = (width + height) / 2 - 1.5, width - height
        gaps = [2 * (side - priors[:, 0]) * priors[:, 2], 2 * (aspect - priors[:, 1])]
        scalars = torch.cat([priors, torch.stack([side, aspect, *gaps], 1).clamp(-3, 3)], 1)
        return crops, crop_and_resize(maps, shares, SAMPLES // 4).flatten(0, -4), scalars

    def forward(self, xyxy: Tensor, crops: Tensor, maps: Tensor, scalars: Tensor) -> Refined:
        """Refine R boxes `xyxy`, given their `windows`."""
        hidden = self.stem(crops.contiguous(memory_format=torch.channels_last))
        hidden = hidden + self.embed_maps(maps.contiguous(memory_format=torch.channels_last))
        hidden = (
            hidden + self.positions.permute(2, 0, 1).to(hidden.dtype) + self.embed_scalars(scalars)[..., None, None]
        )
        coarse = self.coarse(hidden := self.fine(hidden))
        overall = self.overall(torch.cat([F.avg_pool2d(coarse, 2).flatten(1), scalars], 1))
        hidden = self.merge(hidden + F.interpolate(self.up(coarse), scale_factor=2)).permute(0, 2, 3, 1)
        # Each column, and then each row, is summarised by three bands, and says whether an edge lies in it.
        bands = torch.stack([hidden.transpose(1, 2), hidden], 1).unflatten(3, (3, -1)).mean(4).flatten(3)
        lines = F.relu(self.along_axis(bands) + self.to_edges(overall).unflatten(1, (2, 1, -1)))
        logits = self.edges(lines).float().unflatten(3, (2, -1)).permute(0, 3, 1, 2, 4).reshape(-1, 4, BINS)
        places = self.bin_centres(xyxy)
        logits = 3 * logits - (((places - xyxy[..., None]) / (places[..., 1:2] - places[..., :1])) / 3) ** 2 / 2
        return Refined((logits.softmax(2) * places).sum(2), logits, self.iou(overall).float()[:, 0])

    def bin_centres(self, xyxy: Tensor) -> Tensor:
        """Return the places (R, 4, BINS) among which each edge of R boxes may move. They span the box's window."""
        window, steps = grown(xyxy, self.context), (torch.arange(BINS, device=xyxy.device) + 0.5) / BINS
        return window[:, :2, None].lerp(window[:, 2:, None], steps).repeat(1, 2, 1)


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """Return a 3 x 3 convolution with batch normalisation and a ReLU."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
