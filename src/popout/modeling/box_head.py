"""A class-agnostic head with which each cell predicts the box of the object that it belongs to."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import BoxHeadConfig
from popout.structures.features import cell_centres
from popout.structures.grid_boxes import clip_to_grid
from popout.structures.tensors import constant

POSITION_CHANNELS = 4  # Of each attention head, for x, y and their squares. The rest carry content.


class BoxHead(nn.Module):
    """Starts a box at each cell, and refines it in a few rounds of attention."""

    def __init__(self, channels: int, config: BoxHeadConfig) -> None:
        super().__init__()
        self._start_size, width = config.start_size, config.width
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, width))
        self.neighbours = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.mix = _mlp(width, width)
        self.rounds = nn.ModuleList(_Round(config) for _ in range(config.rounds))

    def forward(self, patches: Tensor, affinity: Tensor, queried: Tensor | None = None) -> Tensor:
        """Predict boxes from unit `patches` (B, rows, columns, C), for Q `queried` cells (B, Q) or by default for all.

        `affinity` (B, 2, Q, N) is those cells' attention affinity. Returns xyxy in cells (rounds, B, Q, 4).
        """
        count, rows, columns, channels = patches.shape
        cells = self.embed(patches * channels**0.5)
        cells = (cells + self.mix(self.neighbours(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))).flatten(1, 2)
        places = cell_centres(rows, columns, patches.device)
        extent = constant((columns, rows), places.device)
        state, own = _of_queried(cells, queried), _of_queried(places.expand(count, -1, -1), queried)
        centre, size, rounds = own, torch.full_like(own, self._start_size), []
        for refine in self.rounds:
            state, change = refine(state, cells, affinity, queried, places, own, extent, centre, size)
            centre, size = centre + change[..., :2] * size, size * change[..., 2:].clamp(-3, 3).exp()
            rounds.append(torch.cat([centre - size / 2, centre + size / 2], -1))
            centre, size = centre.detach(), size.detach().clamp(0.5, 100)
        return torch.stack(rounds)

    def predict(self, patches: Tensor, affinity: Tensor) -> Tensor:
        """Return each cell's final xyxy (..., N, 4), from unit `patches` (..., rows, columns, C)."""
        xyxy = self(patches.reshape(-1, *patches.shape[-3:]), affinity.reshape(-1, *affinity.shape[-3:]))[-1]
        return clip_to_grid(xyxy, *patches.shape[-3:-1]).view(*patches.shape[:-3], -1, 4)


class _Round(nn.Module):
    """One round: attend to similar cells near the current box, then move it by where they lie and how they spread."""

    def __init__(self, config: BoxHeadConfig) -> None:
        super().__init__()
        self._config, width, heads = config, config.width, config.heads
        content = width - heads * POSITION_CHANNELS
        self.key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * content))
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, content))
        self.reach = nn.Parameter(torch.linspace(-1, 1.5, heads).view(heads, 1, 1))  # How near each head looks.
        # How much each head heeds the two attention affinities.
        self.bond = nn.Parameter(torch.tensor([[0.0, 0], [0.2, 1], [0.6, 1]])[torch.arange(heads) % 3])
        self.read = nn.Linear(width + 8, width)
        self.mix = _mlp(width, width)
        self.change = _mlp(width, 4)

    def forward(
        self,
        state: Tensor,
        cells: Tensor,
        affinity: Tensor,
        queried: Tensor | None,
        places: Tensor,
        own: Tensor,
        extent: Tensor,
        centre: Tensor,
        size: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the Q queried cells' new `state` (B, Q, width), and the change (B, Q, 4) to their boxes.

        `cells` (B, N, width) lie at `places` (N, 2) in a grid of `extent` (2,). The queried cells lie at `own`, and
        their boxes have a `centre` and a `size`: each of these is (B, Q, 2), in cells.
        """
        key, value = self.key_value(cells).unflatten(-1, (2, self._config.heads, -1)).permute(2, 0, 3, 1, 4)
        # A cell queries with its own key, so "similar to me" works for objects that training never showed.
        query = _of_queried(key, queried) + 0.3 * self.query(state).unflatten(-1, (self._config.heads, -1)).transpose(
            1, 2
        )
        # A Gaussian about the box is a dot product with (x, y, x^2, y^2), and the attended mean of those four
        # gives the centre and spread.
        offsets, middle, scale = places - extent / 2, (centre - extent / 2)[:, None], size[:, None]
        powers = torch.cat([offsets, offsets**2], -1).expand(*key.shape[:3], 4)
        sharpness = self.reach.exp() / scale**2
        query = torch.cat([query * 0.4, 2 * sharpness * middle, -sharpness], -1)
        bonds = (3 * self.bond @ affinity.flatten(2)).unflatten(2, affinity.shape[2:])
        key, value = (torch.cat([part, powers], -1) for part in (key, value))
        seen = F.scaled_dot_product_attention(query, key, value, bonds, scale=1)
        content, mean, square = seen.split([seen.shape[-1] - POSITION_CHANNELS, 2, 2], -1)
        spread = ((square - mean**2).clamp(min=0) + 0.1).sqrt()
        seen = torch.cat([content, 4 * (mean - middle) / scale, 2 * (3.5 * spread / scale).log()], -1)
        to_edges = (torch.cat([centre, extent - centre], -1) / size.repeat(1, 1, 2)).clamp(-1, 2)
        geometry = [to_edges, 2 * (own - centre) / size, (size / self._config.start_size).log()]
        state = state + self.read(torch.cat([seen.transpose(1, 2).flatten(2), *geometry], -1))
        state = state + self.mix(state)
        return state, 0.3 * self.change(state)


def _of_queried(values: Tensor, queried: Tensor | None) -> Tensor:
    """Select the queried cells (B, ..., Q, C) from all of them (B, ..., N, C)."""
    return (
        values
        if queried is None
        else values.take_along_dim(queried.view(len(queried), *[1] * (values.ndim - 3), -1, 1), -2)
    )


def _mlp(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))
