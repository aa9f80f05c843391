"""The maps that the proposer reads: how each cell of a view relates to its neighbours, and to each concept.

They hold similarities and never features, so what the proposer learns carries over to any class and any encoder.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.config import RankerConfig
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.exemplars import TEMPLATE_STEPS, Exemplars
from popout.structures.features import cell_centres

NEIGHBOURS = [(reach * down, reach * across) for reach in (1, 3) for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0))]
VIEW_CHANNELS = 4 + 3 * len(NEIGHBOURS) + 4
CONCEPT_CHANNELS = 2 * 14 + 2 + 6
PLACE_CHANNELS = [8, 9, 10, 11, 20, 21, 22, 23]  # Where in an exemplar a cell would lie: x, y, |x| and |y|, twice.
PRIOR_CHANNELS = 7  # See `SupportFeatures.size_prior`.


def view_maps(image: ImageFeatures) -> Tensor:
    """Return the maps (VIEW_CHANNELS, rows, columns) that don't depend on the concept.

    The first four are each cell's box from the box head: the offset of its centre and the logarithm of its size, in
    cells. The rest are the cell's cosine and attention affinities to its neighbours.
    """
    (rows, columns), xyxy = image.shape, image.xyxy
    centres = cell_centres(rows, columns, xyxy.device)
    offsets, sizes = (xyxy[:, :2] + xyxy[:, 2:]) / 2 - centres, (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=0.25)
    down, across = torch.tensor(NEIGHBOURS, device=xyxy.device).T[..., None]
    x, y = centres[:, 0].long() + across, centres[:, 1].long() + down
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    own, others = torch.arange(rows * columns, device=xyxy.device), (y * columns + x) * inside
    intermediate = (image.centred[1][others[:4]] * image.centred[1]).sum(-1)
    similarities = torch.cat([image.cosines[own, others], *image.affinity[:, own, others].exp(), intermediate])
    similarities = (3 * similarities - 1.5).where(inside.repeat(4, 1)[: len(similarities)], -2)
    return torch.cat([offsets.T, sizes.log().T, similarities]).unflatten(1, image.shape).float()


def concept_maps(
    cells: Tensor, colours: Tensor, exemplars: Exemplars, outputs: HeadOutputs, config: RankerConfig
) -> Tensor:
    """Compare a view with M concepts: (M, CONCEPT_CHANNELS, rows, columns).

    `cells` (2, N, C) are from `unit_cells`, `colours` is (rows, columns, 3), and `outputs` are the detector's.
    """
    count, mask = len(outputs.base_class), outputs.mask_logits
    presence = outputs.presence[:, None].expand_as(mask)
    of_detector = [2 * mask.sigmoid(), mask.clamp(min=-8) / 4, 2 * outputs.box_logits.sigmoid(), 3 * outputs.cosines]
    of_detector += [presence.clamp(-8, 8) / 4, outputs.base_class[:, None].expand_as(mask)]
    middles = exemplars.per_concept(
        exemplars.templates.unflatten(2, (7, 7))[:, :, 2:5, 2:5].mean((2, 3)), count, "mean"
    )
    relative, standardised = discriminants(cells, middles.transpose(0, 1), config.shrinkage)
    maps = [
        _matches(cells, exemplars, count, config),
        torch.cat([4 * relative, standardised / 2]).clamp(-6, 6).transpose(0, 1),
        _colour_matches(colours, exemplars, count),
        torch.stack(of_detector, 1),
    ]
    return torch.cat(maps, 1).unflatten(2, colours.shape[:2])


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
    steps = torch.tensor(TEMPLATE_STEPS, device=device)
    points = torch.cartesian_prod(steps, steps).flip(1)
    return points, (points.abs().amax(1) > 0.5).int().argsort(stable=True)


def _matches(cells: Tensor, exemplars: Exemplars, count: int, config: RankerConfig) -> Tensor:
    """Match each cell with the templates' points: how well it fits, and where in an exemplar it would lie."""
    (points, order), centre = _template_points(cells.device), config.centring_share * cells.mean(1, keepdim=True)
    templates = exemplars.templates[:, :, order]
    templates = F.normalize(templates - centre * templates.any(-1, keepdim=True), dim=-1)
    cosines = templates.transpose(0, 1).flatten(1, 2) @ F.normalize(cells - centre, dim=-1).mT
    cosines = cosines.float().unflatten(1, (-1, len(points))).transpose(0, 1)  # (E, 2, 49, N)
    inside, around = cosines.split([25, 24], 2)
    fits = torch.stack([inside.amax(2), inside[:, :, 12], inside.mean(2), around.amax(2)], 2)
    places = torch.cat([torch.ones(49, 1, device=cells.device), points, points.abs()], 1)[order]
    places[25:] = 0
    weights = (config.match_sharpness * (cosines - 1)).exp_()
    with torch.autocast(cells.device.type, enabled=False):
        votes = exemplars.per_concept(torch.cat([places.T @ weights, weights.sum(2, keepdim=True)], 2), count, "sum")
    channels = [
        3 * exemplars.per_concept(fits, count, "mean") - 1,
        3 * exemplars.per_concept(fits[:, :, :3], count, "amax") - 1,
        2 * votes[:, :, :1] / votes[:, :, -1:],
        5 * votes[:, :, 1:-1] / (votes[:, :, :1] + 0.1 * votes[:, :, -1:]),
    ]
    return torch.cat(channels, 2).flatten(1, 2)


def discriminants(cells: Tensor, wanted: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Score a view's `cells` (2, N, C) by a linear discriminant of each of `wanted` (2, M, C) against them all.

    That discounts whatever the view's domain has in common. Returns the scores (2, M, N) twice: in a unit that gives
    `wanted` itself 1, and in standard deviations.
    """
    centre, channels = cells.mean(1, keepdim=True), cells.shape[-1]
    wanted, cells = wanted - centre, cells - centre
    scatter = (cells.mT @ cells).float() / cells.shape[1]
    scatter.diagonal(dim1=1, dim2=2).add_(shrinkage / channels)
    # One at a time: once `set_num_threads` has been called, as a server's workers do, a batched solve never returns.
    directions = torch.stack([torch.linalg.solve(*pair).T for pair in zip(scatter, wanted.mT, strict=True)])
    scores, own = (directions @ cells.mT).float(), (directions * wanted).sum(-1, keepdim=True)
    return scores / (own + 1e-6), scores / (scores.std(2, keepdim=True) + 1e-6)


def _colour_matches(colours: Tensor, exemplars: Exemplars, count: int) -> Tensor:
    """Compare each cell's colour, and its contrast with its surroundings, with the middle of each exemplar."""
    grid, order = colours.float().permute(2, 0, 1), _template_points(colours.device)[1]
    contrast = (grid - F.avg_pool2d(grid, 5, 1, 2, count_include_pad=False)).flatten(1)
    middle = exemplars.colours[:, 24, :, None]
    wanted = middle - exemplars.colours[:, order[25:]].mean(1)[..., None]
    distance = (grid.flatten(1) - middle).square().sum(1).sqrt()
    agreement = 2 * (contrast * wanted).sum(1) / (contrast.square().sum(0) + wanted.square().sum(1) + 1e-3)
    return 2 * exemplars.per_concept(torch.stack([(-4 * distance).exp(), agreement], 1), count, "mean")
