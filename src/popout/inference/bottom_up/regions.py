"""Grouping a grid's cells into objects by their affinities (N, N). Boxes are in cells."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from popout.config import DiscoveryConfig
from popout.inference.edges import stretch
from popout.structures.boxes import Boxes


def salient_objects(saliency: np.ndarray, affinities: np.ndarray, config: DiscoveryConfig) -> Boxes:
    """Box the connected regions of `saliency` (rows, columns), first splitting any that holds together only loosely."""
    from scipy import ndimage

    level = min(config.salient_threshold, 0.7 * saliency.max())  # A dim map has a best guess too.
    zoom, xyxy, masses, means = config.upsampling, [], [], []
    for cells in _pieces(ndimage.label(saliency > level)[0], affinities, config):
        own = np.isin(np.arange(saliency.size), cells).reshape(saliency.shape)
        own |= ndimage.binary_dilation(own, np.ones((3, 3))) & (saliency <= level)  # its soft rim places the edge
        parts, _ = ndimage.label(stretch(saliency * own, *(zoom * np.array(own.shape[::-1]))) > level)
        if len(areas := np.bincount(parts.ravel())[1:]):
            y, x = np.nonzero(np.r_[False, areas >= areas.max() / 4][parts])  # without stray specks
            xyxy.append(np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) / zoom)
            masses.append((saliency.flat[cells] ** 4).sum())
            means.append(saliency.flat[cells].mean())
    if not xyxy:
        return Boxes.of([], [])
    mass, best = np.array(masses), int(np.argmax(masses))
    return Boxes.of(xyxy, means[best] * (mass / (mass + 1)) ** 0.5 * (mass / mass[best]) ** 0.15)


def _pieces(labels: np.ndarray, affinities: np.ndarray, config: DiscoveryConfig) -> Iterator[np.ndarray]:
    waiting = [np.flatnonzero(labels == 1 + number) for number in range(labels.max())]
    while waiting:
        cells = waiting.pop()
        if len(cells) >= config.min_cut_cells:
            cost, order, size = normalised_cut(affinities[np.ix_(cells, cells)])
            if cost < config.max_cut_cost:
                waiting += np.split(cells[order], [size])
                continue
        yield cells


def second_eigenvector(edges: np.ndarray) -> np.ndarray:
    """Return the relaxed normalised cut (N,) of a graph with these weights (N, N), after Shi and Malik (2000)."""
    from scipy.linalg import eigh

    scale, second = edges.sum(1) ** -0.5, len(edges) - 2
    with _thread_pools().limit(limits=1, user_api="blas"):  # SciPy's threads would spin on, and slow torch's by half
        return eigh(scale[:, None] * edges * scale, subset_by_index=[second, second])[1][:, 0] * scale


_thread_pools = cache(ThreadpoolController)


def normalised_cut(edges: np.ndarray) -> tuple[float, np.ndarray, int]:
    """Find the cheapest cut with two or more nodes a side. Return its cost, the nodes in order, and its place."""
    order = second_eigenvector(edges).argsort()
    edges = edges[np.ix_(order, order)].astype(np.float64)
    volumes = edges.sum(1).cumsum()
    first, crossing = volumes[1:-2], (volumes - edges.cumsum(0).cumsum(1).diagonal())[1:-2]
    costs = crossing / first + crossing / (volumes[-1] - first)
    return float(costs.min()), order, 2 + int(costs.argmin())


def group_boxes(saliency: np.ndarray, affinities: np.ndarray, max_score: float) -> Boxes:
    """Box every group that forms as the cells merge by average linkage: parts, objects and groups, salient or not.

    A group scores by how well it stands apart from the other cells, how long it lasts unmerged, and its saliency.
    """
    from scipy.cluster.hierarchy import linkage

    count = len(affinities)
    merges = linkage(-np.log(affinities[np.triu_indices(count, 1)].clip(1e-9, 1)), "average")
    members, ends = np.eye(2 * count - 1, count, dtype=np.float32), np.full(2 * count - 1, 1.2 * merges[-1, 2])
    links = np.vstack([affinities, np.empty((count - 1, count), np.float32)])
    for group, (a, b) in enumerate(merges[:, :2].astype(int).tolist(), count):
        members[group], links[group] = members[a] + members[b], links[a] + links[b]
    ends[merges[:, :2].astype(int)] = merges[:, 2:3]
    members, links, ends = members[count:], links[count:], ends[count:]
    apart, lasting = (links * members).sum(1) / links.sum(1), (ends - merges[:, 2]) / (ends + 1e-3)
    scores = apart * (lasting + 0.03) ** 0.25 * ((members * saliency.ravel()).sum(1) / merges[:, 3] + 0.03) ** 0.4
    return Boxes.of(_extents(members.reshape(-1, *saliency.shape)), max_score * scores.clip(max=1))


def _extents(masks: np.ndarray) -> np.ndarray:
    """Return the xyxy of (M, rows, columns) masks, without the rows and columns that hold only a stray cell or two."""
    columns, rows = (counts > 0.12 * counts.max(1, keepdims=True) for counts in (masks.sum(1), masks.sum(2)))
    ends = [held.shape[1] - held[:, ::-1].argmax(1) for held in (columns, rows)]
    return np.stack([columns.argmax(1), rows.argmax(1), *ends], 1)
