"""The features that an encoder returns for one view of an image."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Features:
    """An encoded view, as grids of cells. They are in half precision, since scenes and training sets keep many.

    A batch of views of one shape has one more dimension in front of each tensor.
    """

    embedding: Tensor  # (C,), the class token.
    patches: Tensor  # (rows, columns, C), from the last block.
    intermediate: Tensor  # (rows, columns, C), from an earlier block, with more shape and texture and less context.
    queries_and_keys: Tensor  # (rows, columns, 2 heads, 2, D), for `attention_affinity`.
    attention: Tensor  # (rows, columns), the class token's attention, scaled to a mean of 1.
    colours: Tensor  # (rows, columns, 3), each cell's lightness, redness and yellowness.

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's rows and columns."""
        return self.patches.shape[-3], self.patches.shape[-2]

    def unbind(self) -> list[Features]:
        """Return each view of a batch."""
        return [Features(*view) for view in zip(*(batch.unbind() for batch in vars(self).values()), strict=True)]

    def part(self, rows: Tensor | slice, columns: Tensor | slice) -> Features:
        """Return some of the cells, as though they were a view of their own."""
        grids = {name: grid[rows, columns] for name, grid in vars(self).items() if name != "embedding"}
        attention = grids["attention"].float() + 1e-3
        return replace(self, **grids | {"attention": (attention / attention.mean()).half()})

    def attention_affinity(self, cells: Tensor | slice = slice(None)) -> Tensor:
        """Return how much the attention of Q `cells` overlaps with each cell's, as logarithms (..., 2 heads, Q, N).

        Cells of one object attend to the same places. Those of an identical object beside it don't, although their
        features are equal. The first head links nearby cells, and the second whole objects.
        """
        queries, keys = self.queries_and_keys.flatten(-5, -4).float().movedim(-4, -2).unbind(-3)
        roots = (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1).sqrt_()
        return (roots[..., cells, :] @ roots.mT).float().clamp_(1e-3, 1).log_()


def grid_shape(width: float, height: float, patches: int, max_aspect: float) -> tuple[int, int]:
    """Return the rows and columns of a grid of about `patches` nearly square cells on an image of this size."""
    aspect = min(max(width / height, 1 / max_aspect), max_aspect)
    short = round((patches / max(aspect, 1 / aspect)) ** 0.5)
    long = round(patches / short)  # It follows from the short side alone, so that shapes are few and images batch.
    return (short, long) if aspect >= 1 else (long, short)


def max_cells(patches: int) -> int:
    """Return the most cells that `grid_shape` gives for this number of patches."""
    return max(short * round(patches / short) for short in range(1, round(patches**0.5) + 1))


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return the x and y of each cell's centre, in cells, as (rows * columns, 2)."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return torch.stack([x, y], -1).view(-1, 2) + 0.5
