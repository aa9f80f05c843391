"""Operations on tensors of boxes that lie on a patch grid."""

import torch
from torch import Tensor


def clipped(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """Inside the grid, and not empty."""
    extent = xyxy.new_tensor([columns, rows])
    near = xyxy[:, :2].clamp(min=0).minimum(extent - 0.25)
    return torch.cat([near, xyxy[:, 2:].minimum(extent).maximum(near + 0.25)], -1)


def cover(xyxy: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each cell that each box covers: (M, 4) xyxy in cells to (M, rows * columns)."""
    x, y = torch.arange(columns, device=xyxy.device), torch.arange(rows, device=xyxy.device)
    across = (xyxy[:, 2:3].minimum(x + 1) - xyxy[:, 0:1].maximum(x)).clamp(min=0)
    down = (xyxy[:, 3:4].minimum(y + 1) - xyxy[:, 1:2].maximum(y)).clamp(min=0)
    return (down[:, :, None] * across[:, None]).flatten(1)


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of xyxy boxes that broadcast together."""
    shared, union = _shared_and_union(a, b)
    return shared / union


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """It still has a slope when the boxes are apart."""
    shared, union = _shared_and_union(a, b)
    return shared / union - 1 + union / (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).prod(-1)


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = (box.movedim(-1, 0).contiguous() for box in (a, b))
    shared = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp(min=0) * (ay1.minimum(by1) - ay0.maximum(by0)).clamp(min=0)
    return shared, (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared
