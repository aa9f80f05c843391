"""Ordering the tiles of a very large image: a coarse pass over all of it ranks them, and empty ones end the search."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.config import ModelConfig, TilingConfig
from popout.inference.top_down.support import SupportFeatures
from popout.inference.views import PatchScene, View
from popout.io.progress import track
from popout.modeling.association import Association
from popout.modeling.matching import covariance_factors, discriminants
from popout.structures.boxes import side
from popout.structures.concept import Context
from popout.structures.features import cell_centres


def rank_tiles(
    scene: PatchScene, tiles: list[View], supports: Sequence[SupportFeatures], heads: Association, config: ModelConfig
) -> list[View]:
    """Sort one level's tiles, likeliest first, by a pass in which each object fills about one cell."""
    tiling, encoder, shrinkage = config.tiling, scene.encoder, config.ranker.shrinkage
    if len(tiles) < tiling.min_ranked_tiles:
        return tiles
    wanted = torch.stack([_wanted(support, encoder, heads, tiling) for support in supports], 1)
    windows, best = np.array([tile.window for tile in tiles]), np.full(len(tiles), -np.inf)
    for view in track(_coarse_views(*scene.raster.size, side(tiles[0].window) * tiling.object_cells), "Ranking tiles"):
        features = encoder([scene.pixels(view)])[0]
        cells = heads.cells(features)
        scores = discriminants(cells, covariance_factors(cells, shrinkage), wanted)[0].mean(0).amax(0).cpu().numpy()
        places = view.to_pixels(cell_centres(*features.shape, torch.device("cpu")).tile(2).numpy(), features.shape)
        near = ((windows[:, :2] < view.window[2:]) & (view.window[:2] < windows[:, 2:])).all(1)
        inside = ((windows[near, None, :2] <= places[:, :2]) & (places[:, :2] <= windows[near, None, 2:])).all(2)
        best[near] = np.maximum(best[near], np.where(inside, scores, -np.inf).max(1))
    return [tiles[i] for i in np.argsort(-best, kind="stable")]


def can_stop(scores: list[float], tiles: int, config: TilingConfig) -> bool:
    """Return whether a search of `tiles` ranked tiles can stop after these `scores`. More hits make it wait longer."""
    hits = [i for i, score in enumerate(scores) if score >= config.hit_score]
    empty, fewest = len(scores) - 1 - max(hits, default=-1), config.min_ranked_tiles
    return tiles >= fewest and empty >= max(fewest / 3, config.patience * tiles, len(hits))


def _coarse_views(width: int, height: int, length: float) -> list[View]:
    xs, ys = (np.linspace(0, whole, 1 + max(1, round(whole / length))).tolist() for whole in (width, height))
    return [View((xs[i], ys[j], xs[i + 1], ys[j + 1])) for j in range(len(ys) - 1) for i in range(len(xs) - 1)]


def _wanted(support: SupportFeatures, encoder: Encoder, association: Association, config: TilingConfig) -> Tensor:
    """Return the features (2, C) that one of a concept's objects should have in the coarse pass."""
    priors = support.priors
    wanted = F.normalize(torch.stack([priors.means[0][0].mean(0), priors.intermediates[0][0].mean(0)]), dim=-1)
    if contexts := support.contexts[: config.ranking_exemplars]:
        wanted = (wanted + _at_one_cell(contexts, encoder, association, config.ranking_context_cells)) / 2
    return wanted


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
