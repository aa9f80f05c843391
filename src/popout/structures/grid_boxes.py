"""Operations on tensors of boxes that lie on a patch grid. Boxes are xyxy, in cells."""

import torch
from torch import Tensor

from popout.structures.boxes import area, paired_intersection, paired_iou
from popout.structures.tensors import constant


def clip_to_grid(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Clip boxes (..., 4) to the grid, keeping each at least a quarter of a cell across."""
    extent = constant((columns, rows), xyxy.device)
    near = xyxy[..., :2].clamp(min=0).minimum(extent - 0.25)
    return torch.cat([near, xyxy[..., 2:].minimum(extent).maximum(near + 0.25)], -1)


def as_shares(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Convert boxes (..., 4) from cells to shares of the grid's width and height."""
    return xyxy / constant((columns, rows, columns, rows), xyxy.device)


def cell_coverage(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Return the share of each cell that each of the boxes (..., 4) covers, as (..., rows * columns)."""
    x, y = torch.arange(columns, device=xyxy.device), torch.arange(rows, device=xyxy.device)
    across = (xyxy[..., 2:3].minimum(x + 1) - xyxy[..., 0:1].maximum(x)).clamp(min=0)
    down = (xyxy[..., 3:4].minimum(y + 1) - xyxy[..., 1:2].maximum(y)).clamp(min=0)
    return (down[..., None] * across[..., None, :]).flatten(-2)


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU (..., N, M) of each of the boxes `a` (..., N, 4) with each of `b` (..., M, 4)."""
    a, b = (boxes.mT.contiguous().mT for boxes in (a, b))  # Contiguous columns let torch vectorise.
    return paired_iou(a[..., None, :], b[..., None, :, :])


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the generalised IoU (...) of boxes (..., 4). Unlike IoU, it has a gradient when the boxes are apart."""
    hull = (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).prod(-1)
    return paired_iou(a, b) - 1 + (area(a) + area(b) - paired_intersection(a, b)) / hull
