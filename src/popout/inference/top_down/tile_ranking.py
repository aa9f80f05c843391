"""Which tiles of a large image are worth encoding: a coarse pass ranks them, and the search stops when they run dry."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.inference.top_down.support import SupportFeatures
from popout.inference.top_down.tiling import TILE, WANTED, owned
from popout.inference.views import PatchScene, View, encode_views
from popout.modeling.association import Association
from popout.structures.boxes import side
from popout.structures.concept import Context
from popout.structures.features import cell_centres

FEWEST_TILES = 40  # fewer are all encoded: the coarse pass costs a tenth of them
PATIENCE = 1 / 9  # the share of the tiles that must be empty, in a row, to end a search
CONTEXTS, AROUND = 4, 5  # exemplars that are looked at coarsely, and the cells on each side of one
SHRINKAGE = 0.3  # of the discriminant


def ranked(
    scene: PatchScene, tiles: list[View], size: float, query: SupportFeatures, association: Association
) -> list[View]:
    """The tiles, likeliest first, by a pass in which an object of side `size` fills about one cell."""
    if len(tiles) < FEWEST_TILES:
        return tiles
    cell = side(tiles[0].window) / TILE
    views = _cover(scene.width, scene.height, TILE * cell * (WANTED if size > 2.5 * cell else 2))
    encode_views([(scene, view) for view in views])
    features = [scene.features(view) for view in views]
    wanted = F.normalize(torch.stack([query.means[0][0].mean(0), query.middles[0][0].mean(0)]), dim=-1)
    if query.contexts:
        wanted = (wanted + _from_afar(query.contexts[:CONTEXTS], scene.encoder, association)) / 2
    scores = _discriminate(torch.cat([association.cells(seen) for seen in features], 1), wanted).cpu().numpy()
    places = np.concatenate(
        [
            view.to_pixels(cell_centres(*seen.shape, torch.device("cpu")).tile(2).numpy(), seen.shape)
            for view, seen in zip(views, features, strict=True)
        ]
    )
    return sorted(
        tiles, key=lambda tile: -scores[owned(places, tile.window, scene.width, scene.height)].max(initial=-9)
    )


def has_run_dry(scores: list[float], tiles: int) -> bool:
    """From the scores of the first of `tiles` ranked tiles. The more hits there were, the longer it waits for more."""
    hits = [i for i, score in enumerate(scores) if score >= 0.5]
    empty = len(scores) - 1 - max(hits, default=-1)
    return tiles >= FEWEST_TILES and empty >= max(FEWEST_TILES / 3, PATIENCE * tiles, len(hits))


def _cover(width: int, height: int, length: float) -> list[View]:
    xs, ys = (np.linspace(0, whole, 1 + max(1, round(whole / length))).tolist() for whole in (width, height))
    return [View((xs[i], ys[j], xs[i + 1], ys[j + 1])) for j in range(len(ys) - 1) for i in range(len(xs) - 1)]


def _from_afar(contexts: list[Context], encoder: Encoder, association: Association) -> Tensor:
    """The exemplars at one cell across, in the middle of a cell and astride its edges: (2, C), as `cells` are."""
    patch, views = encoder.patch_size, []
    for context in contexts:
        image, (x0, y0, x1, y1) = context.view.rgb, context.shares
        zoom = patch / math.sqrt((x1 - x0) * image.width * (y1 - y0) * image.height)
        small = image.resize([max(1, round(zoom * length)) for length in image.size], Image.Resampling.BICUBIC)
        x, y, reach = round((x0 + x1) / 2 * small.width), round((y0 + y1) / 2 * small.height), AROUND * patch
        padded = np.pad(np.asarray(small), [(reach + patch,) * 2] * 2 + [(0, 0)], "edge")
        for left, top in ((x + dx, y + dy) for dx in (patch // 2, patch) for dy in (patch // 2, patch)):
            views.append(padded[top : top + 2 * reach + patch, left : left + 2 * reach + patch])
    middles = [association.cells(seen.part(*[slice(AROUND, AROUND + 1)] * 2)) for seen in encoder(views)]
    return F.normalize(torch.cat(middles, 1).mean(1), dim=-1)


def _discriminate(cells: Tensor, wanted: Tensor) -> Tensor:
    """A linear discriminant of `wanted` (2, C) against the image's own `cells` (2, N, C): (N,) scores."""
    (_, count, channels), centres = cells.shape, cells.mean(1)
    cells = cells - centres[:, None]
    scatter = cells.mT @ cells / count + SHRINKAGE / channels * torch.eye(channels, device=cells.device)
    # One at a time: once `set_num_threads` has been called, as a server's workers do, a batched solve never returns.
    directions = torch.stack(list(map(torch.linalg.solve, scatter, wanted - centres)))
    scores = (cells @ directions[..., None])[..., 0]
    return (scores / scores.std(1, keepdim=True).clamp(min=1e-9)).mean(0)
