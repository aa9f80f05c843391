"""Grouping a grid's cells into objects by their affinities (N, N). Boxes are in cells."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from popout.inference.edges import stretch
from popout.structures.boxes import Boxes

SALIENT = 0.47
ZOOM = 4  # outlines are traced on a map this much finer than the grid
LOOSE = 0.14  # the normalised cut under which a region is two objects
LEAST_CUT = 8  # cells in a region that may be cut
TREE_CEILING = 0.4  # the tree's boxes are guesses, and rank below any likely box


def salient_objects(saliency: np.ndarray, affinities: np.ndarray) -> Boxes:
    """The connected salient regions, each cut apart as far as it holds together only loosely."""
    from scipy import ndimage

    level, xyxy, masses, means = min(SALIENT, 0.7 * saliency.max()), [], [], []  # a dim map has a best guess too
    for cells in _pieces(ndimage.label(saliency > level)[0], affinities):
        own = np.isin(np.arange(saliency.size), cells).reshape(saliency.shape)
        own |= ndimage.binary_dilation(own, np.ones((3, 3))) & (saliency <= level)  # its soft rim places the edge
        parts, _ = ndimage.label(stretch(saliency * own, *(ZOOM * np.array(own.shape[::-1]))) > level)
        if len(areas := np.bincount(parts.ravel())[1:]):
            y, x = np.nonzero(np.r_[False, areas >= areas.max() / 4][parts])  # without stray specks
            xyxy.append(np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) / ZOOM)
            masses.append((saliency.flat[cells] ** 4).sum())
            means.append(saliency.flat[cells].mean())
    if not xyxy:
        return Boxes.of([], [])
    mass, best = np.array(masses), int(np.argmax(masses))
    return Boxes.of(xyxy, means[best] * (mass / (mass + 1)) ** 0.5 * (mass / mass[best]) ** 0.15)


def _pieces(labels: np.ndarray, affinities: np.ndarray) -> Iterator[np.ndarray]:
    waiting = [np.flatnonzero(labels == 1 + number) for number in range(labels.max())]
    while waiting:
        cells = waiting.pop()
        if len(cells) >= LEAST_CUT:
            cost, order, size = normalised_cut(affinities[np.ix_(cells, cells)])
            if cost < LOOSE:
                waiting += np.split(cells[order], [size])
                continue
        yield cells


def second_eigenvector(edges: np.ndarray) -> np.ndarray:
    """The relaxed normalised cut of a graph (Shi and Malik 2000)."""
    from scipy.linalg import eigh

    scale, second = edges.sum(1) ** -0.5, len(edges) - 2
    with _thread_pools().limit(limits=1, user_api="blas"):  # SciPy's threads would spin on, and slow torch's by half
        return eigh(scale[:, None] * edges * scale, subset_by_index=[second, second])[1][:, 0] * scale


_thread_pools = cache(ThreadpoolController)


def normalised_cut(edges: np.ndarray) -> tuple[float, np.ndarray, int]:
    """The best cut along that vector with two or more nodes a side: its cost, the nodes in order, and where it lies."""
    order = second_eigenvector(edges).argsort()
    edges = edges[np.ix_(order, order)].astype(np.float64)
    volumes = edges.sum(1).cumsum()
    first, crossing = volumes[1:-2], (volumes - edges.cumsum(0).cumsum(1).diagonal())[1:-2]
    costs = crossing / first + crossing / (volumes[-1] - first)
    return float(costs.min()), order, 2 + int(costs.argmin())


def tree_boxes(saliency: np.ndarray, affinities: np.ndarray) -> Boxes:
    """Every group that forms as the cells merge by average linkage: parts, objects and groups, salient or not.

    A group scores by how well it stands apart from the other cells, how long it lasts unmerged, and its saliency.
    """
    from scipy.cluster.hierarchy import linkage

    count = len(affinities)
    merges = linkage(-np.log(affinities[np.triu_indices(count, 1)].clip(1e-9, 1)), "average")
    members, ends = np.eye(2 * count - 1, count, dtype=np.float32), np.full(2 * count - 1, 1.2 * merges[-1, 2])
    bonds = np.vstack([affinities, np.empty((count - 1, count), np.float32)])
    for group, (a, b) in enumerate(merges[:, :2].astype(int).tolist(), count):
        members[group], bonds[group] = members[a] + members[b], bonds[a] + bonds[b]
    ends[merges[:, :2].astype(int)] = merges[:, 2:3]
    members, bonds, ends = members[count:], bonds[count:], ends[count:]
    apart, lasting = (bonds * members).sum(1) / bonds.sum(1), (ends - merges[:, 2]) / (ends + 1e-3)
    scores = apart * (lasting + 0.03) ** 0.25 * ((members * saliency.ravel()).sum(1) / merges[:, 3] + 0.03) ** 0.4
    return Boxes.of(_extents(members.reshape(-1, *saliency.shape)), TREE_CEILING * scores.clip(max=1))


def _extents(masks: np.ndarray) -> np.ndarray:
    """The xyxy of (M, rows, columns) masks, without the rows and columns that hold only a stray cell or two."""
    columns, rows = (counts > 0.12 * counts.max(1, keepdims=True) for counts in (masks.sum(1), masks.sum(2)))
    ends = [held.shape[1] - held[:, ::-1].argmax(1) for held in (columns, rows)]
    return np.stack([columns.argmax(1), rows.argmax(1), *ends], 1)
