"""The dense network with which each cell proposes a box for each concept."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import RankerConfig
from popout.modeling.matching import CONCEPT_CHANNELS, PRIOR_CHANNELS, VIEW_CHANNELS
from popout.structures.features import cell_centres
from popout.structures.tensors import constant

MAP_CHANNELS = 24  # Channels that the proposer hands to the box refiner.


class Proposals(NamedTuple):
    """The proposer's outputs for M concepts on a view of N cells, or on a batch of views."""

    logits: Tensor  # (..., M, N): that the cell's box is an instance of the concept.
    xyxy: Tensor  # (..., M, N, 4), in cells.
    maps: Tensor  # (..., M, MAP_CHANNELS, rows, columns), for the box refiner.


class Proposer(nn.Module):
    """A small convolutional network on the maps from `modeling.matching`."""

    def __init__(self, config: RankerConfig) -> None:
        super().__init__()
        width = config.proposer_width
        self.embed_view, self.embed_concept = nn.Conv2d(VIEW_CHANNELS, width, 1), nn.Conv2d(CONCEPT_CHANNELS, width, 1)
        self.embed_prior = nn.Linear(PRIOR_CHANNELS, width)
        self.blocks = nn.ModuleList(_Block(width, dilation) for dilation in config.dilations)
        self.outputs = nn.Conv2d(width, 7 + MAP_CHANNELS, 1)

    def forward(self, view: Tensor, concepts: Tensor, priors: Tensor) -> Proposals:
        """Propose boxes from `view_maps`, `concept_maps` and the concepts' size `priors` (..., M, PRIOR_CHANNELS)."""
        offsets, log_sizes, similarities = view.tensor_split([2, 4], -3)
        scaled = torch.cat([offsets.asinh(), log_sizes - 1.5, similarities], -3).reshape(-1, *view.shape[-3:])
        scaled, maps = (m.contiguous(memory_format=torch.channels_last) for m in (scaled, concepts.flatten(0, -4)))
        hidden = self.embed_concept(maps).unflatten(0, (len(scaled), -1)) + self.embed_view(scaled)[:, None]
        hidden = hidden.flatten(0, 1) + self.embed_prior(priors.flatten(0, -2))[..., None, None]
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            hidden = block(hidden)
        outputs = self.outputs(F.relu(hidden)).float().unflatten(0, priors.shape[:-1])
        logits, shares, shifts, growths = outputs[..., :7, :, :].flatten(-2).mT.split([1, 2, 2, 2], -1)
        # A box starts somewhere between the box head's, and one of the exemplars' size that is centred on the cell.
        offsets, log_sizes = (part.flatten(-2).mT[..., None, :, :] for part in (offsets, log_sizes))
        expected = (1.5 + priors[..., :1] + priors[..., 1:2] * constant((0.5, -0.5), view.device))[..., None, :]
        sizes = (expected.lerp(log_sizes, shares[..., :1].sigmoid()) + growths / 2).clamp(-1.5, 4.5).exp()
        centres = cell_centres(view.shape[-2], view.shape[-1], view.device)
        centres = centres + shares[..., 1:].sigmoid() * offsets + shifts * sizes / 4
        xyxy = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
        return Proposals(2 * logits[..., 0] - 3, xyxy, outputs[..., 7:, :, :])


class _Block(nn.Module):
    """A residual block in which each cell sees its neighbours, and the maximum and mean over the whole view."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.anywhere, self.out = nn.Linear(2 * width, width), nn.Conv2d(width, width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        """Update the `hidden` states (M, width, rows, columns)."""
        normed = F.layer_norm(hidden.permute(0, 2, 3, 1), hidden.shape[1:2]).permute(0, 3, 1, 2)
        overall = torch.cat([normed.amax((2, 3)), normed.mean((2, 3))], 1)
        return hidden + self.out(F.relu(self.near(normed) + self.anywhere(overall)[..., None, None] / 4))
