"""Mirroring or transposing the finished maps gives what computing them from a mirrored or transposed view gives."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from popout.config import RankerConfig
from popout.modeling.exemplars import Exemplars, sample_templates, unit_cells
from popout.modeling.matching import (
    PRIOR_CHANNELS,
    concept_maps,
    covariance_factors,
    mirrored_maps,
    transposed_maps,
    view_maps,
)

CHANNELS, CONCEPTS = 6, [0, 0, 1]
# How each change moves a grid (rows, columns, ...), and boxes (N, 4) in a view of some width.
SAME = (lambda grid: grid, lambda xyxy, width: xyxy)
MIRROR = (
    lambda grid: grid.flip(1),
    lambda xyxy, width: torch.stack([width - xyxy[:, 2], xyxy[:, 1], width - xyxy[:, 0], xyxy[:, 3]], 1),
)
TRANSPOSE = (lambda grid: grid.transpose(0, 1), lambda xyxy, width: xyxy[:, [1, 0, 3, 2]])


def maps(seed, change):
    """Draw a view, its exemplars and a detector's outputs at random, `change` them all, and compute their maps."""
    (move, move_boxes), _ = change, torch.manual_seed(seed)

    def features(rows, columns):
        patches, intermediate, colours = (move(torch.rand(rows, columns, n) - 0.3) for n in (CHANNELS, CHANNELS, 3))
        return SimpleNamespace(patches=patches, intermediate=intermediate, colours=colours, shape=colours.shape[:2])

    def boxes(count, side):
        corners = side * torch.rand(count, 2) / 2
        return torch.cat([corners, corners + side * (0.1 + 0.4 * torch.rand(count, 2))], 1)

    rows, columns = torch.randint(2, 10, (2,)).tolist()
    view, count = features(rows, columns), rows * columns
    order, cells = move(torch.arange(count).view(rows, columns)).flatten(), unit_cells(view)
    image = SimpleNamespace(
        shape=view.shape,
        xyxy=move_boxes(boxes(count, columns), columns)[order],
        centred=cells,
        cosines=cells[0] @ cells[0].T,
        affinity=F.logsigmoid(torch.randn(2, count, count))[:, order][:, :, order],
    )
    sampled = [sample_templates(features(6, 8), move_boxes(boxes(1, 1), 1)) for _ in CONCEPTS]
    exemplars = Exemplars(*map(torch.cat, zip(*sampled, strict=True)), [], torch.tensor(CONCEPTS))
    dense = {name: torch.randn(2, count)[:, order] for name in ("mask_logits", "box_logits", "cosines")}
    outputs = SimpleNamespace(presence=torch.randn(2), base_class=torch.rand(2), **dense)
    return view_maps(image), concept_maps(
        cells, covariance_factors(cells, 0.3), view.colours, exemplars, outputs, RankerConfig()
    )


@pytest.mark.parametrize("seed", range(8))
def test_mirrored_maps(seed):
    torch.testing.assert_close(mirrored_maps(*maps(seed, SAME)), maps(seed, MIRROR), atol=2e-3, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_transposed_maps(seed):
    priors = torch.arange(1.0, PRIOR_CHANNELS + 1)[None]
    *moved, priors = transposed_maps(*maps(seed, SAME), priors)
    torch.testing.assert_close(moved, maps(seed, TRANSPOSE), atol=2e-3, rtol=0)
    assert priors.tolist() == [[1, -2, 3, 4, 5, 6, 7]]  # Only the logarithm of the aspect ratio changes.
