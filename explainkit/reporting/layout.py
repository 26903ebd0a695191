"""Positions for the nodes of a graph that brings none."""

import networkx as nx
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import shortest_path

_SMALL, _LARGE = 12, 600
_PIVOTS, _ITERATIONS = 24, 50
# A move of this share of the drawing is less than a pixel.
_SETTLED = 1e-3


def graph_layout(count: int, ends: np.ndarray, focus: np.ndarray | None = None) -> np.ndarray:
    """[n, 2], widest along x. Edges among the nodes in `focus` [n] are stretched to stay legible.

    Drawn distances follow path lengths. networkx's Kamada-Kawai does that for small graphs; it
    takes seconds on a tree of 370 nodes, so larger ones use stress majorisation.
    """
    if count < 3:
        return np.stack([np.arange(count, dtype=float), np.zeros(count)], 1)
    ends = ends[:, ends[0] != ends[1]]
    # Long spokes leave room for a hub's many neighbours.
    length = np.maximum(np.bincount(ends.ravel(), minlength=count)[ends].max(0) / 6, 1)
    pivots = np.unique(np.linspace(0, count - 1, _PIVOTS).astype(int))
    if focus is not None and focus.sum() < count / 3:
        extent = _distances(count, ends, length, pivots).max()
        stretch = max(extent / 7, 1)
        length = np.where(focus[ends].any(0), np.maximum(length, stretch), length)
    if count > _LARGE:
        return _level(_classical_scaling(_distances(count, ends, length, pivots)))
    distances = _distances(count, ends, length, np.arange(count))
    positions = _classical_scaling(distances[pivots])
    if count > _SMALL:
        return _level(_majorise(positions, distances))
    table = {i: dict(enumerate(row)) for i, row in enumerate(distances)}
    placed = nx.kamada_kawai_layout(nx.empty_graph(count), table, dict(enumerate(positions)))
    return _level(np.array([placed[i] for i in range(count)]))


def _distances(count: int, ends: np.ndarray, length: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """[sources, n] path lengths; separate components lie a little beyond the longest path."""
    matrix = scipy.sparse.csr_array((length, ends.astype(np.int32)), shape=(count, count))
    distances = shortest_path(matrix, "D", directed=False, indices=sources)
    apart = np.isinf(distances)
    return np.where(apart, distances[~apart].max() + 1.5, distances)


def _classical_scaling(distances: np.ndarray) -> np.ndarray:
    squares = distances**2
    centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    _, values, vectors = np.linalg.svd(centred, full_matrices=False)
    positions = vectors[:2].T * np.sqrt(values[:2])
    positions *= distances.max() / max(np.ptp(positions[:, 0]), 1e-9)
    # Symmetric nodes land on one spot, and would never part without a nudge.
    return np.asarray(positions + np.random.default_rng(0).normal(0, 0.1, positions.shape))


def _majorise(positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Minimise sum (|p_i - p_j| - d_ij)^2 / d_ij^2 (Gansner et al. 2004)."""
    np.fill_diagonal(distances := distances.astype(np.float32), np.inf)
    weights, pull = distances**-2, 1 / distances
    solve = np.linalg.inv(np.diag(weights.sum(1)) - weights.astype(float) + 1 / len(weights))
    for _ in range(_ITERATIONS):
        x, y = positions.astype(np.float32).T
        ratio = pull / np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 + 1e-6)
        forces = ratio.sum(1)[:, None] * positions - ratio @ positions.astype(np.float32)
        before, positions = positions, solve @ forces
        if np.abs(positions - before).max() < _SETTLED * np.ptp(positions):
            break
    return positions


def _level(positions: np.ndarray) -> np.ndarray:
    positions = positions - positions.mean(0)
    return np.asarray(positions @ np.linalg.svd(positions, full_matrices=False)[2].T)
