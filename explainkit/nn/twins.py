"""Nodes that a first layer cannot tell apart, so that it need compute only one of each kind.

Two nodes are twins if their categories are equal, and those of their neighbours and edges too (one
round of Weisfeiler-Leman refinement). A batch of 256 molecules has about four atoms to a kind.
"""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from explainkit.data.graphs import STRUCTURE, Graphs
from explainkit.data.sparse import Sparse
from explainkit.nn.norms import BatchNorm


class Twins(NamedTuple):
    """K kinds of node, each represented by its first node.

    Attributes:
        pick: [K, N] selects the representatives.
        spread: [N, K] gives each node its kind's row.
        shares: [K] of the nodes.
        edges: [M] those that lead to a representative.
        senders: [M, N] selects their sources.
        delivery: [K, M] adds them up at their destinations.
    """

    pick: Sparse
    spread: Sparse
    shares: Tensor
    edges: Tensor
    senders: Sparse
    delivery: Sparse


def mark_looked_up(h: Tensor, graphs: Graphs) -> Tensor:
    """Promise that `h` is the graphs' embedding, and that no one needs its own gradient.

    Twins leave the gradients of all parameters as they are, but not those of the rows of `h`.
    """
    cast(list[Tensor], graphs.memo.setdefault("looked up", [])).append(h)
    return h


def is_looked_up(h: Tensor, graphs: Graphs) -> bool:
    """Whether `h` is (some columns of) a marked embedding that depends on categories alone."""
    marked = cast(list[Tensor], graphs.memo.get("looked up", ()))
    return STRUCTURE not in graphs.node_data and any(
        h is each or h._base is each for each in marked
    )


def find_twins(graphs: Graphs) -> Twins:
    """For graphs on a CPU whose features are all categories."""
    nodes, (source, destination) = graphs.num_nodes, graphs.edge_index
    own = _row_hashes(graphs.x)
    sent = own[source, None]
    sent = sent if graphs.edge_attr is None else torch.cat([sent, graphs.edge_attr], 1)
    keys = own.index_add(0, destination, _row_hashes(sent))
    found = np.unique(keys.numpy(), return_index=True, return_inverse=True, return_counts=True)
    first, kind, counts = map(torch.from_numpy, found[1:])
    edges = (first[kind[destination]] == destination).nonzero()[:, 0]
    return Twins(
        Sparse.from_lookups(first[:, None], nodes),
        Sparse.from_lookups(kind[:, None], len(first)),
        counts.double() / nodes,
        edges,
        Sparse.from_lookups(source[edges, None], nodes),
        Sparse(kind[destination[edges]], torch.arange(len(edges)), (len(first), len(edges))),
    )


def normalise_twins(h: Tensor, norm: BatchNorm, twins: Twins) -> Tensor:
    """[K, d] -> [K, d] what `norm` gives in training when each row stands for all its twins."""
    shares, rows = twins.shares.to(h.dtype), twins.spread.shape[0]
    mean = shares @ h
    centred = h - mean
    variance = shares @ centred.square()
    if norm.tracking:
        norm.track(mean, variance * rows / (rows - 1))
    return torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())


def _row_hashes(rows: Tensor) -> Tensor:
    """[R, C] integers -> [R]. With 64 bits, about one batch in 10^12 has a collision."""
    state = np.zeros(len(rows), np.uint64)
    for column in rows.long().numpy().view(np.uint64).T:
        # The output function of SplitMix64 (Steele et al. 2014).
        state += column + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return torch.from_numpy(state.view(np.int64))
