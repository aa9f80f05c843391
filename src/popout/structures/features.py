"""The features that an encoder returns for one view of an image."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

FRAME = 2  # cells of plain grey around a crop. In a frame, an object is described more as it is in a scene.


@dataclass(frozen=True)
class Features:
    """What the encoder saw in one view of an image. Half precision, since scenes and training sets keep many."""

    embedding: Tensor  # (C,), the class token
    patches: Tensor  # (rows, columns, C)
    middle: Tensor  # (rows, columns, C), from an earlier block: more of shape and texture, less of context
    binders: Tensor  # (rows, columns, 2, 2, D), for `binding`
    attention: Tensor  # (rows, columns), the class token's attention, with a mean of 1
    colours: Tensor  # (rows, columns, 3), from `cell_colours`

    @property
    def shape(self) -> tuple[int, int]:
        return self.patches.shape[0], self.patches.shape[1]

    def part(self, rows: Tensor | slice, columns: Tensor | slice) -> "Features":
        """Some of the cells, as though they were a view of their own."""
        grids = {name: grid[rows, columns] for name, grid in vars(self).items() if name != "embedding"}
        attention = grids["attention"].float() + 1e-3
        return replace(self, **grids | {"attention": (attention / attention.mean()).half()})

    def unframed(self) -> "Features":
        return self.part(slice(FRAME, -FRAME), slice(FRAME, -FRAME))

    def binding(self, asked: Tensor | slice = slice(None)) -> Tensor:
        """How much the `asked` cells' attention overlaps with each cell's, as logarithms: (2, asked, N), at most 0.

        Cells of one object look to the same places, and those of its twin beside it don't, though their features are
        equal. The first head binds near cells, the second whole objects.
        """
        queries, keys = self.binders.flatten(0, 1).float().permute(2, 1, 0, 3)
        roots = (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1).sqrt_()
        return (roots[:, asked] @ roots.mT).float().clamp_(1e-3, 1).log_()


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 2) x and y of each cell's centre, in cells."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return torch.stack([x, y], -1).view(-1, 2) + 0.5
