"""Choosing which tiles of a large image to encode: a coarse pass ranks them, and the search stops at empty ones."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.config import TilingConfig
from popout.inference.top_down.support import SupportFeatures
from popout.inference.views import PatchScene, View, encode_views
from popout.modeling.association import Association
from popout.structures.boxes import side
from popout.structures.concept import Context
from popout.structures.features import cell_centres
from popout.structures.tiles import owned_by_tile


def rank_tiles(
    scene: PatchScene,
    tiles: list[View],
    size: float,
    support: SupportFeatures,
    association: Association,
    config: TilingConfig,
) -> list[View]:
    """Sort the tiles, likeliest first, by a pass in which an object of side `size` pixels fills about one cell."""
    if len(tiles) < config.min_ranked_tiles:
        return tiles
    cell, (width, height) = side(tiles[0].window) / config.tile_cells, scene.raster.size
    views = _coarse_views(width, height, config.tile_cells * cell * (config.object_cells if size > 2.5 * cell else 2))
    encode_views([(scene, view) for view in views])
    features, priors = [scene.features(view) for view in views], support.priors
    wanted = F.normalize(torch.stack([priors.means[0][0].mean(0), priors.intermediates[0][0].mean(0)]), dim=-1)
    if contexts := support.contexts[: config.ranking_exemplars]:
        wanted = (wanted + _at_one_cell(contexts, scene.encoder, association, config.ranking_context_cells)) / 2
    cells = torch.cat([association.cells(one) for one in features], 1)
    scores = _discriminate(cells, wanted, config.ranking_shrinkage).cpu().numpy()
    places = np.concatenate(
        [
            view.to_pixels(cell_centres(*one.shape, torch.device("cpu")).tile(2).numpy(), one.shape)
            for view, one in zip(views, features, strict=True)
        ]
    )
    return sorted(tiles, key=lambda t: -scores[owned_by_tile(places, t.window, width, height, config)].max(initial=-9))


def can_stop(scores: list[float], tiles: int, config: TilingConfig) -> bool:
    """Return whether a search of `tiles` ranked tiles can stop after these `scores`. More hits make it wait longer."""
    hits = [i for i, score in enumerate(scores) if score >= 0.5]
    empty, fewest = len(scores) - 1 - max(hits, default=-1), config.min_ranked_tiles
    return tiles >= fewest and empty >= max(fewest / 3, config.patience * tiles, len(hits))


def _coarse_views(width: int, height: int, length: float) -> list[View]:
    xs, ys = (np.linspace(0, whole, 1 + max(1, round(whole / length))).tolist() for whole in (width, height))
    return [View((xs[i], ys[j], xs[i + 1], ys[j + 1])) for j in range(len(ys) - 1) for i in range(len(xs) - 1)]


def _at_one_cell(contexts: list[Context], encoder: Encoder, association: Association, around: int) -> Tensor:
    """Return the exemplars' mean features (2, C) at one cell across, both inside a cell and astride its edges."""
    patch, views = encoder.patch_size, []
    for context in contexts:
        image, (x0, y0, x1, y1) = context.view.rgb, context.shares
        zoom = patch / math.sqrt((x1 - x0) * image.width * (y1 - y0) * image.height)
        small = image.resize([max(1, round(zoom * length)) for length in image.size], Image.Resampling.BICUBIC)
        x, y, reach = round((x0 + x1) / 2 * small.width), round((y0 + y1) / 2 * small.height), around * patch
        padded = np.pad(np.asarray(small), [(reach + patch,) * 2] * 2 + [(0, 0)], "edge")
        for left, top in ((x + dx, y + dy) for dx in (patch // 2, patch) for dy in (patch // 2, patch)):
            views.append(padded[top : top + 2 * reach + patch, left : left + 2 * reach + patch])
    centres = [association.cells(seen.part(*[slice(around, around + 1)] * 2)) for seen in encoder(views)]
    return F.normalize(torch.cat(centres, 1).mean(1), dim=-1)


def _discriminate(cells: Tensor, wanted: Tensor, shrinkage: float) -> Tensor:
    """Score the image's `cells` (2, N, C) by a linear discriminant of `wanted` (2, C) against them all: (N,)."""
    (_, count, channels), centres = cells.shape, cells.mean(1)
    cells = cells - centres[:, None]
    scatter = cells.mT @ cells / count + shrinkage / channels * torch.eye(channels, device=cells.device)
    # One at a time: once `set_num_threads` has been called, as a server's workers do, a batched solve never returns.
    directions = torch.stack(list(map(torch.linalg.solve, scatter, wanted - centres)))
    scores = (cells @ directions[..., None])[..., 0]
    return (scores / scores.std(1, keepdim=True).clamp(min=1e-9)).mean(0)
