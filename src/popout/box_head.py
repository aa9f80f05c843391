"""A head with which each patch predicts the box of the object that it belongs to. It knows no concepts.

Each half of a model has its own: `find`'s learns from labelled boxes, `discover`'s from its own saliency.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.encoders.grid import cell_centres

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
        self.quality = _mlp(WIDTH, 1)

    def forward(self, patches: Tensor, asked: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From unit `patches` (B, rows, columns, C), for the Q cells `asked` (B, Q), by default all of them.

        Returns each round's xyxy in cells (ROUNDS, B, Q, 4), and the logit of the last one's expected IoU (B, Q).
        """
        count, rows, columns, channels = patches.shape
        cells = self.embed(patches * channels**0.5)
        cells = (cells + self.mix(self.neighbours(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))).flatten(1, 2)
        places = cell_centres(rows, columns, patches.device)
        extent = places.new_tensor([columns, rows])
        if asked is None:
            asked = torch.arange(rows * columns, device=patches.device).expand(count, -1)
        state, own = cells.take_along_dim(asked[..., None], 1), places[asked]
        centre, size, rounds = own, torch.full_like(own, START_SIZE), []
        for refine in self.rounds:
            state, change = refine(state, cells, asked, places, extent, centre, size)
            centre, size = centre + change[..., :2] * size, size * change[..., 2:].clamp(-3, 3).exp()
            rounds.append(torch.cat([centre - size / 2, centre + size / 2], -1))
            centre, size = centre.detach(), size.detach().clamp(0.5, 100)
        return torch.stack(rounds), self.quality(state)[..., 0]

    def predict(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """For one grid (rows, columns, C): each cell's xyxy inside the grid (N, 4), and its expected IoU (N,)."""
        rounds, quality = self(patches[None])
        extent = patches.new_tensor([patches.shape[1], patches.shape[0]])
        near = rounds[-1, 0, :, :2].clamp(min=0).minimum(extent - 0.25)
        return torch.cat([near, rounds[-1, 0, :, 2:].minimum(extent).maximum(near + 0.25)], -1), quality[0].sigmoid()


class _Round(nn.Module):
    """Attend to like patches in and near the current box, then move the box by where they lie and how they spread."""

    def __init__(self) -> None:
        super().__init__()
        self.key_value = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * HEADS * CONTENT))
        self.query = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, HEADS * CONTENT))
        self.reach = nn.Parameter(torch.linspace(-1, 1.5, HEADS).view(HEADS, 1, 1))
        self.read = nn.Linear(HEADS * (CONTENT + 4) + 8, WIDTH)
        self.mix = _mlp(WIDTH, WIDTH)
        self.change = _mlp(WIDTH, 4)

    def forward(
        self, state: Tensor, cells: Tensor, asked: Tensor, places: Tensor, extent: Tensor, centre: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        key, value = self.key_value(cells).unflatten(-1, (2, HEADS, CONTENT)).permute(2, 0, 3, 1, 4)
        # A patch asks with its own key, so "like me" works for objects that training never showed.
        query = key.take_along_dim(asked[:, None, :, None], 2) + 0.3 * self.query(state).unflatten(
            -1, (HEADS, CONTENT)
        ).transpose(1, 2)
        # A Gaussian about the box is a dot product with (x, y, x^2, y^2), and the attended mean of those four
        # gives the centre and spread. One fused attention call therefore does it all.
        offsets, middle, scale = places - extent / 2, (centre - extent / 2)[:, None], size[:, None]
        powers = torch.cat([offsets, offsets**2], -1).expand(*key.shape[:3], 4)
        sharpness = self.reach.exp() / scale**2
        query = torch.cat([query * 0.4, 2 * sharpness * middle, -sharpness], -1)
        seen = F.scaled_dot_product_attention(
            query, torch.cat([key, powers], -1), torch.cat([value, powers], -1), scale=1
        )
        content, mean, square = seen.split([CONTENT, 2, 2], -1)
        spread = ((square - mean**2).clamp(min=0) + 0.1).sqrt()
        seen = torch.cat([content, 4 * (mean - middle) / scale, 2 * (3.5 * spread / scale).log()], -1)
        to_edges = (torch.cat([centre, extent - centre], -1) / size.repeat(1, 1, 2)).clamp(-1, 2)
        geometry = [to_edges, 2 * (places[asked] - centre) / size, (size / START_SIZE).log()]
        state = state + self.read(torch.cat([seen.transpose(1, 2).flatten(2), *geometry], -1))
        state = state + self.mix(state)
        return state, 0.3 * self.change(state)


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, WIDTH), nn.GELU(), nn.Linear(WIDTH, outputs))


def cover(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each cell that each box covers: (M, 4) xyxy in cells to (M, rows * columns)."""
    x, y = torch.arange(columns, device=xyxy.device), torch.arange(rows, device=xyxy.device)
    across = (xyxy[:, 2:3].minimum(x + 1) - xyxy[:, 0:1].maximum(x)).clamp(min=0)
    down = (xyxy[:, 3:4].minimum(y + 1) - xyxy[:, 1:2].maximum(y)).clamp(min=0)
    return (down[:, :, None] * across[:, None]).flatten(1)
