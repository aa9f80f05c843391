"""The maps that the proposer reads: how each cell of a view relates to its neighbours, and to each concept.

They hold similarities and never features, so what the proposer learns carries over to any class and any encoder.
Each function takes one view, or a batch of views with one more dimension in front.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.config import RankerConfig
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.exemplars import TEMPLATE_STEPS, Exemplars
from popout.structures.features import cell_centres
from popout.structures.tensors import constant

NEIGHBOURS = tuple((reach * y, reach * x) for reach in (1, 3) for y, x in ((0, 1), (0, -1), (1, 0), (-1, 0)))
VIEW_CHANNELS = 4 + 3 * len(NEIGHBOURS) + 4
CONCEPT_CHANNELS = 2 * 14 + 2 + 6
PLACE_CHANNELS = [8, 9, 10, 11, 20, 21, 22, 23]  # Where in an exemplar a cell would lie: x, y, |x| and |y|, twice.
PRIOR_CHANNELS = 7  # See `Competition.size_priors`.


def view_maps(image: ImageFeatures) -> Tensor:
    """Return the maps (..., VIEW_CHANNELS, rows, columns) that don't depend on the concept.

    The first four are each cell's box from the box head: the offset of its centre and the logarithm of its size, in
    cells. The rest are the cell's cosine and attention affinities to its neighbours.
    """
    (rows, columns), xyxy = image.shape, image.xyxy
    centres = cell_centres(rows, columns, xyxy.device)
    offsets, sizes = (xyxy[..., :2] + xyxy[..., 2:]) / 2 - centres, (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=0.25)
    down, across = constant(NEIGHBOURS, xyxy.device, torch.long).T[..., None]
    x, y = centres[:, 0].long() + across, centres[:, 1].long() + down
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    own, others = torch.arange(rows * columns, device=xyxy.device), (y * columns + x) * inside
    features = image.centred[..., 1, :, :]
    intermediate = torch.stack([(features.index_select(-2, cells) * features).sum(-1) for cells in others[:4]], -2)
    affinities = image.affinity[..., own, others].exp().flatten(-3, -2)
    similarities = torch.cat([image.cosines[..., own, others], affinities, intermediate], -2)
    similarities = (3 * similarities - 1.5).where(inside.repeat(4, 1)[: similarities.shape[-2]], -2)
    return torch.cat([offsets.mT, sizes.log().mT, similarities], -2).unflatten(-1, image.shape).float()


def concept_maps(
    cells: Tensor, factors: Tensor, colours: Tensor, exemplars: Exemplars, outputs: HeadOutputs, config: RankerConfig
) -> Tensor:
    """Compare a view with M concepts: (..., M, CONCEPT_CHANNELS, rows, columns).

    `cells` (..., 2, N, C) are from `unit_cells`, and `factors` are their `covariance_factors`. `colours` is
    (..., rows, columns, 3), and `outputs` are the detector's.
    """
    count, mask = len(outputs.base_class), outputs.mask_logits
    presence = outputs.presence[..., None].expand_as(mask)
    of_detector = [2 * mask.sigmoid(), mask.clamp(min=-8) / 4, 2 * outputs.box_logits.sigmoid(), 3 * outputs.cosines]
    of_detector += [presence.clamp(-8, 8) / 4, outputs.base_class[:, None].expand_as(mask)]
    middles = exemplars.per_concept(
        exemplars.templates.unflatten(2, (7, 7))[:, :, 2:5, 2:5].mean((2, 3)), count, "mean"
    )
    relative, standardised = discriminants(cells, factors, middles.transpose(0, 1))
    maps = [
        _matches(cells, exemplars, count, config),
        torch.cat([4 * relative, standardised / 2], -3).clamp(-6, 6).transpose(-3, -2),
        _colour_matches(colours, exemplars, count),
        torch.stack(of_detector, -2),
    ]
    return torch.cat(maps, -2).unflatten(-1, colours.shape[-3:-1])


def mirrored_maps(view: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Return `view_maps` and `concept_maps` as they would be if the view and the exemplars were mirrored."""
    view, concepts = view[[0, 1, 2, 3, *(i ^ (i % 4 < 2) for i in range(4, VIEW_CHANNELS))]].flip(-1), concepts.flip(-1)
    view[0] *= -1
    concepts[:, PLACE_CHANNELS[::4]] *= -1
    return view, concepts


def transposed_maps(view: Tensor, concepts: Tensor, priors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return both kinds of map and the size priors as they would be if the view and the exemplars were transposed."""
    order = [i ^ (i in PLACE_CHANNELS) for i in range(CONCEPT_CHANNELS)]
    priors = torch.cat([priors[:, :1], -priors[:, 1:2], priors[:, 2:]], 1)
    return view[[1, 0, 3, 2, *(i ^ 2 for i in range(4, VIEW_CHANNELS))]].mT, concepts[:, order].mT, priors


def _template_points(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the x and y (49, 2) of a template's points, and the indices of the 25 inside the box and the 24 around."""
    points = tuple((x, y) for y in TEMPLATE_STEPS for x in TEMPLATE_STEPS)
    order = sorted(range(len(points)), key=lambda i: max(map(abs, points[i])) > 0.5)
    return constant(points, device), constant(tuple(order), device, torch.long)


def _matches(cells: Tensor, exemplars: Exemplars, count: int, config: RankerConfig) -> Tensor:
    """Match each cell with the templates' points: how well it fits, and where in an exemplar it would lie."""
    (points, order), centre = _template_points(cells.device), config.centring_share * cells.mean(-2, keepdim=True)
    templates = exemplars.templates.transpose(0, 1).index_select(2, order).flatten(1, 2)
    templates = F.normalize(templates - centre * (templates.abs().amax(-1, keepdim=True) > 0), dim=-1)
    cosines = (templates @ F.normalize(cells - centre, dim=-1).mT).float().unflatten(-2, (-1, len(points)))
    inside, around = cosines.split([25, 24], -2)  # (..., 2, E, points, N)
    fits = torch.stack([inside.amax(-2), inside[..., 12, :], inside.mean(-2), around.amax(-2)], -2)
    places = torch.cat([torch.ones_like(points[:, :1]), points, points.abs()], 1)[order]
    places[25:].zero_()
    weights = cosines.sub_(1).mul_(config.match_sharpness).exp_()
    with torch.autocast(cells.device.type, enabled=False):
        votes = exemplars.per_concept(F.pad(places, (0, 1), value=1).T @ weights, count, "mean", -3)
    within, total = votes[..., :1, :], votes[..., -1:, :]
    channels = [
        3 * exemplars.per_concept(fits, count, "mean", -3) - 1,
        3 * exemplars.per_concept(fits[..., :3, :], count, "amax", -3) - 1,
        2 * within / total,
        5 * votes[..., 1:-1, :] / (within + 0.1 * total),
    ]
    return torch.cat(channels, -2).transpose(-4, -3).flatten(-3, -2)


def covariance_factors(cells: Tensor, shrinkage: float) -> Tensor:
    """Return the Cholesky factors (..., 2, C, C) of the shrunk covariances of a view's `cells` (..., 2, N, C)."""
    cells = cells - cells.mean(-2, keepdim=True)
    scatter = (cells.mT @ cells).float() / cells.shape[-2]
    scatter.diagonal(dim1=-2, dim2=-1).add_(shrinkage / cells.shape[-1])
    return cholesky(scatter)


def cholesky(matrices: Tensor) -> Tensor:
    """Factorise positive definite matrices (..., C, C) for `solve`, without waiting for a GPU to confirm it."""
    return torch.linalg.cholesky_ex(matrices).L


def solve(factors: Tensor, targets: Tensor) -> Tensor:
    """Solve linear systems, given their `cholesky` factors (..., C, C) and their right sides (..., C, M).

    torch's own batched solvers can't be captured in a CUDA graph, or hang on a CPU after `set_num_threads`.
    """
    halfway = torch.linalg.solve_triangular(factors, targets, upper=False)
    return torch.linalg.solve_triangular(factors.mT, halfway, upper=True)


def discriminants(cells: Tensor, factors: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Score a view's `cells` (..., 2, N, C) by a linear discriminant of each of `wanted` (2, M, C) against them all.

    That discounts whatever the view's domain has in common. `factors` are from `covariance_factors`. Returns the scores
    (..., 2, M, N) twice: in a unit that gives `wanted` itself 1, and in standard deviations.
    """
    centre = cells.mean(-2, keepdim=True)
    wanted, cells = wanted - centre, cells - centre
    directions = solve(factors, wanted.mT).mT
    scores, own = (directions @ cells.mT).float(), (directions * wanted).sum(-1, keepdim=True)
    return scores / (own + 1e-6), scores / (scores.std(-1, keepdim=True) + 1e-6)


def _colour_matches(colours: Tensor, exemplars: Exemplars, count: int) -> Tensor:
    """Compare each cell's colour, and its contrast with its surroundings, with the middle of each exemplar."""
    grid, order = colours.float().movedim(-1, -3), _template_points(colours.device)[1]
    contrast = (grid - F.avg_pool2d(grid, 5, 1, 2, count_include_pad=False)).flatten(-2)[..., None, :, :]
    middle = exemplars.colours[:, 24, :, None]
    wanted = middle - exemplars.colours[:, order[25:]].mean(1)[..., None]
    distance = (grid.flatten(-2)[..., None, :, :] - middle).square().sum(-2).sqrt()
    agreement = 2 * (contrast * wanted).sum(-2) / (contrast.square().sum(-2) + wanted.square().sum(-2) + 1e-3)
    return 2 * exemplars.per_concept(torch.stack([(-4 * distance).exp(), agreement], -2), count, "mean", -3)
