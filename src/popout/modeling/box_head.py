"""A head with which each patch predicts the box of the object that it belongs to. It knows no concepts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.structures.features import cell_centres
from popout.structures.grid_boxes import clipped

WIDTH, HEADS, ROUNDS = 96, 3, 3
CONTENT = 28  # of a head's 32 numbers; the other four carry position
START_SIZE = 8.0  # cells


class BoxHead(nn.Module):
    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, WIDTH))
        self.neighbours = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.mix = _mlp(WIDTH, WIDTH)
        self.rounds = nn.ModuleList(_Round() for _ in range(ROUNDS))

    def forward(self, patches: Tensor, binding: Tensor, asked: Tensor | None = None) -> Tensor:
        """From unit `patches` (B, rows, columns, C), for the Q cells `asked` (B, Q), by default all of them.

        `binding` is those cells' (B, 2, Q, N). Returns each round's xyxy in cells (ROUNDS, B, Q, 4).
        """
        count, rows, columns, channels = patches.shape
        cells = self.embed(patches * channels**0.5)
        cells = (cells + self.mix(self.neighbours(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))).flatten(1, 2)
        places = cell_centres(rows, columns, patches.device)
        extent = places.new_tensor([columns, rows])
        state, own = _of_asked(cells, asked), _of_asked(places.expand(count, -1, -1), asked)
        centre, size, rounds = own, torch.full_like(own, START_SIZE), []
        for refine in self.rounds:
            state, change = refine(state, cells, binding, asked, places, own, extent, centre, size)
            centre, size = centre + change[..., :2] * size, size * change[..., 2:].clamp(-3, 3).exp()
            rounds.append(torch.cat([centre - size / 2, centre + size / 2], -1))
            centre, size = centre.detach(), size.detach().clamp(0.5, 100)
        return torch.stack(rounds)

    def predict(self, patches: Tensor, binding: Tensor) -> Tensor:
        """For one grid (rows, columns, C): each cell's xyxy inside the grid (N, 4)."""
        return clipped(self(patches[None], binding[None])[-1, 0], *patches.shape[:2])


class _Round(nn.Module):
    """Attend to like and bound patches near the current box, then move it by where they lie and how they spread."""

    def __init__(self) -> None:
        super().__init__()
        self.key_value = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * HEADS * CONTENT))
        self.query = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, HEADS * CONTENT))
        self.reach = nn.Parameter(torch.linspace(-1, 1.5, HEADS).view(HEADS, 1, 1))
        self.bond = nn.Parameter(torch.tensor([[0.0, 0], [0.2, 1], [0.6, 1]]))
        self.read = nn.Linear(HEADS * (CONTENT + 4) + 8, WIDTH)
        self.mix = _mlp(WIDTH, WIDTH)
        self.change = _mlp(WIDTH, 4)

    def forward(
        self,
        state: Tensor,
        cells: Tensor,
        binding: Tensor,
        asked: Tensor | None,
        places: Tensor,
        own: Tensor,
        extent: Tensor,
        centre: Tensor,
        size: Tensor,
    ) -> tuple[Tensor, Tensor]:
        key, value = self.key_value(cells).unflatten(-1, (2, HEADS, CONTENT)).permute(2, 0, 3, 1, 4)
        # A patch asks with its own key, so "like me" works for objects that training never showed.
        query = _of_asked(key, asked) + 0.3 * self.query(state).unflatten(-1, (HEADS, CONTENT)).transpose(1, 2)
        # A Gaussian about the box is a dot product with (x, y, x^2, y^2), and the attended mean of those four
        # gives the centre and spread.
        offsets, middle, scale = places - extent / 2, (centre - extent / 2)[:, None], size[:, None]
        powers = torch.cat([offsets, offsets**2], -1).expand(*key.shape[:3], 4)
        sharpness = self.reach.exp() / scale**2
        query = torch.cat([query * 0.4, 2 * sharpness * middle, -sharpness], -1)
        bonds = (3 * self.bond @ binding.flatten(2)).unflatten(2, binding.shape[2:])
        key, value = (torch.cat([part, powers], -1) for part in (key, value))
        seen = F.scaled_dot_product_attention(query, key, value, bonds, scale=1)
        content, mean, square = seen.split([CONTENT, 2, 2], -1)
        spread = ((square - mean**2).clamp(min=0) + 0.1).sqrt()
        seen = torch.cat([content, 4 * (mean - middle) / scale, 2 * (3.5 * spread / scale).log()], -1)
        to_edges = (torch.cat([centre, extent - centre], -1) / size.repeat(1, 1, 2)).clamp(-1, 2)
        geometry = [to_edges, 2 * (own - centre) / size, (size / START_SIZE).log()]
        state = state + self.read(torch.cat([seen.transpose(1, 2).flatten(2), *geometry], -1))
        state = state + self.mix(state)
        return state, 0.3 * self.change(state)


def _of_asked(values: Tensor, asked: Tensor | None) -> Tensor:
    """From (B, ..., N, C) to (B, ..., Q, C)."""
    return (
        values if asked is None else values.take_along_dim(asked.view(len(asked), *[1] * (values.ndim - 3), -1, 1), -2)
    )


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, WIDTH), nn.GELU(), nn.Linear(WIDTH, outputs))
