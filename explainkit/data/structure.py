"""Structural node features: the chance that a random walk is back home after 2 to 9 steps.

With the transition matrix P and the degrees d of an undirected graph,
P^(a+b)[i, i] = sum_v P^a[i, v] P^b[i, v] d_i / d_v, so five powers give all nine steps.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from explainkit.data.graphs import STRUCTURE, Graphs, chunk_bounds, gather_ranges

WALK_LENGTHS = range(2, 10)
_LONGEST_POWER = 5
_DENSE_NODES = 128
_DENSE_ENTRIES = 1 << 18
_SPARSE_BLOCK_EDGES = 4096
# On larger graphs a walk is dropped where its chance of getting home is below this. That bounds
# the work per node, which would otherwise be quadratic around a hub.
_NEGLIGIBLE = 1e-3


def with_structure(graphs: Graphs) -> Graphs:
    if STRUCTURE in graphs.node_data:
        return graphs
    return graphs.with_node_data(**{STRUCTURE: return_probabilities(graphs)})


def return_probabilities(graphs: Graphs) -> Tensor:
    """[N, 8]. Edges count as undirected and unweighted, and self-loops are ignored."""
    on_cpu = graphs.to("cpu")
    result = torch.zeros(on_cpu.num_nodes, len(WALK_LENGTHS), device="cpu")
    padded = (on_cpu.sizes + 7) // 8 * 8
    for size in padded[(padded > 0) & (padded <= _DENSE_NODES)].unique().tolist():
        for index in (padded == size).nonzero()[:, 0].split(max(_DENSE_ENTRIES // size**2, 1)):
            result[gather_ranges(on_cpu.node_ptr, index)[0]] = _dense(on_cpu.take(index), size)
    if len(large := (padded > _DENSE_NODES).nonzero()[:, 0]):
        result[gather_ranges(on_cpu.node_ptr, large)[0]] = _sparse(on_cpu.take(large))
    return result.to(graphs.device)


def _dense(graphs: Graphs, size: int) -> Tensor:
    graph = graphs.graph_of_edge
    source, destination = graphs.edge_index - graphs.node_ptr[graph]
    adjacency = torch.zeros(len(graphs), size, size, device=graphs.device)
    adjacency[graph, source, destination] = 1
    adjacency[graph, destination, source] = 1
    adjacency.diagonal(dim1=1, dim2=2).zero_()
    # D^-1/2 A D^-1/2 is symmetric, and its powers have the same diagonals as those of P.
    root = adjacency.sum(2).clamp(min=1).rsqrt()
    powers = [adjacency.mul_(root[:, :, None]).mul_(root[:, None, :])]
    while len(powers) < _LONGEST_POWER:
        powers.append(powers[-1] @ powers[0])
    returns = [(powers[k // 2 - 1] * powers[(k + 1) // 2 - 1]).sum(2) for k in WALK_LENGTHS]
    real = torch.arange(size, device=graphs.device) < graphs.sizes[:, None]
    return torch.stack(returns, 2)[real]


def _sparse(graphs: Graphs) -> Tensor:
    low, high = graphs.pairs.ends.numpy()
    low, high = low[low != high], high[low != high]
    rows, columns = np.concatenate([low, high]), np.concatenate([high, low])
    count = graphs.num_nodes
    degree = np.maximum(np.bincount(rows, minlength=count), 1).astype(np.float64)
    step = scipy.sparse.csr_array((1 / degree[rows], (rows, columns)), shape=(count, count))
    result = np.zeros((count, len(WALK_LENGTHS)), np.float32)
    bounds = chunk_bounds(torch.from_numpy(degree).long(), _SPARSE_BLOCK_EDGES)
    for first, end in pairwise(bounds):
        walks, homeward = [step[first:end]], []
        while True:
            homeward.append(_reversed(walks[-1], degree[first:end], degree))
            if len(walks) == _LONGEST_POWER:
                break
            alive = walks[-1].copy()
            alive.data[homeward[-1].data < _NEGLIGIBLE] = 0
            alive.eliminate_zeros()
            walks.append(alive @ step)
        for column, k in enumerate(WALK_LENGTHS):
            result[first:end, column] = (walks[k // 2 - 1] * homeward[(k + 1) // 2 - 1]).sum(1)
    return torch.from_numpy(result)


def _reversed(walks: Any, home_degree: np.ndarray, degree: np.ndarray) -> Any:
    """P^a[v, i] at the entries (i, v) of `walks`, by detailed balance."""
    back = walks.copy()
    back.data *= np.repeat(home_degree, np.diff(walks.indptr)) / degree[walks.indices]
    return back
