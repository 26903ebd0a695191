"""Filling batches up to a few fixed shapes, which a GPU needs to replay a recorded step."""

import math

import torch
from torch import Tensor

from explainkit.data.graphs import REAL, Graphs, batch_bounds, offsets

# The smallest shape, in units of the mean batch, and the ratio of each further one to the last.
_SMALLEST, _GROWTH = 1.125, 1.25


def padded(graphs: Graphs, batch_size: int) -> Graphs:
    """The same graphs with filler, so that most of their `batches` have equal shapes.

    Each graph gains at least one node, and the last of them gains loops. All features of the
    filler are zero, and no edge joins it to a real node. The shapes on offer do not depend on the
    order of the graphs.
    """
    bounds = torch.tensor(batch_bounds(len(graphs), batch_size), device=graphs.device)
    counts = bounds.diff()
    least = torch.stack([graphs.node_ptr[bounds].diff() + counts, graphs.edge_ptr[bounds].diff()])
    usual = counts * (least.sum(1, keepdim=True).double() / len(graphs))
    excess = (least / usual).nan_to_num().amax(0) / _SMALLEST
    steps = (excess.log() / math.log(_GROWTH)).ceil().clamp(min=0)
    room = (usual * _SMALLEST * _GROWTH**steps).ceil().long().maximum(least)
    more_nodes, more_edges = (_shared_out(spare, bounds) for spare in room - least)
    return _with_filler(graphs, offsets(more_nodes + 1), offsets(more_edges))


def _shared_out(totals: Tensor, bounds: Tensor) -> Tensor:
    """[B] -> [G] each batch's total, divided evenly among its graphs."""
    counts = bounds.diff()
    batch = torch.repeat_interleave(counts)
    place = torch.arange(len(batch), device=batch.device) - bounds[batch]
    return (totals[batch] + place) // counts[batch]


def _with_filler(graphs: Graphs, nodes_before: Tensor, edges_before: Tensor) -> Graphs:
    """The arguments [G + 1] count the filler that precedes each graph."""
    node_ptr, edge_ptr = graphs.node_ptr + nodes_before, graphs.edge_ptr + edges_before
    nodes = torch.arange(graphs.num_nodes, device=graphs.device)
    edges = torch.arange(graphs.num_edges, device=graphs.device)
    nodes += nodes_before[graphs.graph_of_node]
    edges += edges_before[graphs.graph_of_edge]
    num_nodes, num_edges = int(node_ptr[-1]), int(edge_ptr[-1])

    def placed(values: Tensor, at: Tensor, count: int) -> Tensor:
        return values.new_zeros(count, *values.shape[1:]).index_copy_(0, at, values)

    loops = (node_ptr[1:] - 1).repeat_interleave(edge_ptr.diff()).repeat(2, 1)
    node_data = graphs.node_data | {REAL: torch.ones_like(nodes, dtype=torch.float32)}
    return Graphs(
        placed(graphs.x, nodes, num_nodes),
        loops.index_copy_(1, edges, nodes[graphs.edge_index]),
        node_ptr,
        edge_ptr,
        graphs.y,
        None if graphs.edge_attr is None else placed(graphs.edge_attr, edges, num_edges),
        {name: placed(column, nodes, num_nodes) for name, column in node_data.items()},
        {name: placed(column, edges, num_edges) for name, column in graphs.edge_data.items()},
        graphs.graph_data,
    )
