"""Operations on tensors of boxes that lie on a patch grid. Boxes are xyxy, in cells."""

import torch
from torch import Tensor

from popout.structures.boxes import area, paired_intersection, paired_iou


def clip_to_grid(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Clip (N, 4) boxes to the grid, keeping each at least a quarter of a cell across."""
    extent = xyxy.new_tensor([columns, rows])
    near = xyxy[:, :2].clamp(min=0).minimum(extent - 0.25)
    return torch.cat([near, xyxy[:, 2:].minimum(extent).maximum(near + 0.25)], -1)


def cell_coverage(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Return the share of each cell that each of (M, 4) boxes covers, as (M, rows * columns)."""
    x, y = torch.arange(columns, device=xyxy.device), torch.arange(rows, device=xyxy.device)
    across = (xyxy[:, 2:3].minimum(x + 1) - xyxy[:, 0:1].maximum(x)).clamp(min=0)
    down = (xyxy[:, 3:4].minimum(y + 1) - xyxy[:, 1:2].maximum(y)).clamp(min=0)
    return (down[:, :, None] * across[:, None]).flatten(1)


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU (N, M) of each of the boxes `a` (N, 4) with each of `b` (M, 4)."""
    return paired_iou(a.T.contiguous().T[:, None], b.T.contiguous().T)  # Contiguous columns let torch vectorise.


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the generalised IoU (...) of boxes (..., 4). Unlike IoU, it has a gradient when the boxes are apart."""
    hull = (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).prod(-1)
    return paired_iou(a, b) - 1 + (area(a) + area(b) - paired_intersection(a, b)) / hull
