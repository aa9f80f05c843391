"""A small head that turns a box into a mask. It sees pixels and similarities, never features, so it knows no class."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import MaskHeadConfig
from popout.modeling.roi import crop_and_resize, grown
from popout.structures.features import Features
from popout.structures.grid_boxes import cell_coverage

MAPS = 13  # Four kinds of similarity to each of three parts of a box, and the box itself.
MAP_STRIDE = 4  # Sampled pixels across one sample of those maps.


def cell_similarities(features: Features, affinity: Tensor, config: MaskHeadConfig) -> Tensor:
    """Return how alike each pair of a view's N cells is, from 0 to 1, as (4, N, N).

    The four are by the last block's features, by the intermediate ones, and by each head of `affinity` (2, N, N).
    """
    cells = torch.stack([features.patches, features.intermediate]).flatten(1, 2).float()
    unit = F.normalize(cells - cells.mean(1, keepdim=True) / 2, dim=-1)
    return torch.cat([config.sharpness * (unit @ unit.mT - 1), 2 * affinity]).exp_()


def similarity_maps(
    similarities: Tensor, shape: tuple[int, int], xyxy: Tensor, windows: Tensor, config: MaskHeadConfig
) -> Tensor:
    """Return how like its box's middle, inside and surroundings each place in R windows is: (R, MAPS, S, S).

    `xyxy` and `windows` are (R, 4), in cells of a grid of this `shape`. Each of those three parts has a map for each of
    the `cell_similarities`, and the last map marks the box.
    """
    samples, inside = config.samples // MAP_STRIDE, cell_coverage(xyxy, *shape)
    outer = grown(xyxy, config.surroundings) + xyxy.new_tensor([-1, -1, 1, 1])
    parts = torch.stack(
        [cell_coverage(grown(xyxy, 0.5), *shape), inside, cell_coverage(outer, *shape) * (inside < 0.1)], 1
    )
    means = (F.normalize(parts, 1, -1).flatten(0, 1) @ similarities).transpose(0, 1).reshape(len(xyxy), -1, *shape)
    padded = F.pad((means + 1e-3).log() / 2 + 1.5, (1, 1, 1, 1), "replicate")  # A window may reach the grid's edge.
    maps = crop_and_resize(padded, (windows + 1) / xyxy.new_tensor([shape[1] + 2, shape[0] + 2] * 2), samples)
    box = (xyxy - windows[:, :2].repeat(1, 2)) / (windows[:, 2:] - windows[:, :2]).repeat(1, 2) * samples
    return torch.cat([maps, cell_coverage(box, samples, samples).view(-1, 1, samples, samples)], 1)


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


class MaskHead(nn.Module):
    """A U-Net over the window around each box. It has batch norms, so call `eval` before predicting."""

    def __init__(self, config: MaskHeadConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.down = nn.ModuleList(_convolution(a, b, 2) for a, b in pairwise((3, *widths)))
        self.read_maps = nn.Sequential(nn.Conv2d(MAPS, widths[1], 1), nn.ReLU(True), nn.Conv2d(widths[1], widths[1], 1))
        self.middle = _convolution(widths[-1], widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_convolution(width, width) for width in widths[-2::-1])
        self.logits = nn.Conv2d(widths[0], 1, 1)

    def forward(self, pixels: Tensor, maps: Tensor) -> Tensor:
        """Return mask logits (R, S, S), from the windows' pixels (R, S, S, 3) uint8 and their `similarity_maps`."""
        x, skips = pixels.float(), []
        x = x - x.mean((1, 2), keepdim=True)
        x = (x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + 8)).permute(0, 3, 1, 2)
        for level, layer in enumerate(self.down):
            x = layer(x)
            if level == 1:
                x = x + self.read_maps(maps.contiguous(memory_format=torch.channels_last))
            skips.append(x)
        x = skips.pop() + self.middle(x)
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            x = layer(F.interpolate(narrow(x), scale_factor=2.0) + skips.pop())
        return F.interpolate(self.logits(x).float(), scale_factor=2.0, mode="bilinear")[:, 0]
