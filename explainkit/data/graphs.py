"""Any number of graphs packed into a few tensors: a whole data set, or one batch of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from explainkit.data.sparse import Sparse, stable_order

Columns = dict[str, Tensor]
# The key in `node_data` of features that follow from the edges, and so do not survive a deletion.
STRUCTURE = "_structure"
# The key of 1 for each real node and 0 for filler, in graphs that are padded.
REAL = "_real"


@dataclass(frozen=True, eq=False)
class Graphs:
    """G graphs with N nodes and E directed edges in all. Ground truth is never stored here.

    Attributes:
        x: [N, F] node features; integers are categories.
        edge_index: [2, E] source and destination, numbered across all graphs.
        node_ptr: [G + 1] where each graph's nodes start.
        edge_ptr: [G + 1] where each graph's edges start.
        y: [G, T] labels, NaN where missing.
        edge_attr: [E, D] edge features, if any.
        node_data, edge_data, graph_data: further tensors with one row per node, edge or graph.
    """

    x: Tensor
    edge_index: Tensor
    node_ptr: Tensor
    edge_ptr: Tensor
    y: Tensor
    edge_attr: Tensor | None = None
    node_data: Columns = field(default_factory=dict)
    edge_data: Columns = field(default_factory=dict)
    graph_data: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.node_ptr) - 1

    @property
    def device(self) -> torch.device:
        return self.x.device

    @property
    def num_nodes(self) -> int:
        return len(self.x)

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    @cached_property
    def sizes(self) -> Tensor:
        """[G] nodes per graph."""
        return self.node_ptr.diff()

    @cached_property
    def graph_of_node(self) -> Tensor:
        return torch.repeat_interleave(self.sizes, output_size=self.num_nodes)

    @cached_property
    def graph_of_edge(self) -> Tensor:
        return torch.repeat_interleave(self.edge_ptr.diff(), output_size=self.num_edges)

    @cached_property
    def adjacency(self) -> Sparse:
        """[N, N] with one entry per edge, at (destination, source)."""
        source, destination = self.edge_index
        return Sparse(destination, source, (self.num_nodes, self.num_nodes))

    @cached_property
    def membership(self) -> Sparse:
        """[G, N] with one entry per node, in its graph's row."""
        nodes = torch.arange(self.num_nodes, device=self.device)
        shape = (len(self), self.num_nodes)
        return Sparse(self.graph_of_node, nodes, shape, rows_sorted=True, columns_sorted=True)

    @cached_property
    def in_degree(self) -> Tensor:
        return self.adjacency.row_counts

    @cached_property
    def pairs(self) -> Pairs:
        """The undirected edges, each once, sorted by their ends."""
        low, high = self.edge_index.amin(0), self.edge_index.amax(0)
        keys, of_edge = torch.unique(low * self.num_nodes + high, return_inverse=True)
        ends = torch.stack([keys // self.num_nodes, keys % self.num_nodes])
        return Pairs(ends, of_edge, torch.searchsorted(ends[0].contiguous(), self.node_ptr))

    @cached_property
    def padding(self) -> Padding | None:
        """None unless the graphs hold filler, as only replayed training steps' batches do."""
        if (real := self.node_data.get(REAL)) is None:
            return None
        return Padding(real, real.sum(), self.sum_nodes(real))

    @cached_property
    def real_sizes(self) -> Tensor:
        """[G] nodes per graph without filler, but at least 1: what a mean divides by."""
        return (self.sizes if self.padding is None else self.padding.sizes).clamp(min=1)

    @cached_property
    def memo(self) -> dict[object, object]:
        """Index structures that several layers or passes over this batch share."""
        return {}

    def to(self, device: torch.device | str) -> Graphs:
        def moved(columns: Columns) -> Columns:
            return {name: column.to(device) for name, column in columns.items()}

        return Graphs(
            self.x.to(device),
            self.edge_index.to(device),
            self.node_ptr.to(device),
            self.edge_ptr.to(device),
            self.y.to(device),
            None if self.edge_attr is None else self.edge_attr.to(device),
            moved(self.node_data),
            moved(self.edge_data),
            moved(self.graph_data),
        )

    def take(self, index: Tensor | Sequence[int]) -> Graphs:
        """The graphs at `index` [K], in that order; repeats are allowed."""
        index = torch.as_tensor(index, dtype=torch.long, device=self.device)
        nodes, node_ptr = gather_ranges(self.node_ptr, index)
        edges, edge_ptr = gather_ranges(self.edge_ptr, index)
        shift = _repeated(node_ptr[:-1] - self.node_ptr[index], edge_ptr.diff())
        edge_index = _ends(self.edge_index, edges).add_(shift)
        return self._select(index, nodes, edges, edge_index, node_ptr, edge_ptr)

    def repeat(self, times: int) -> Graphs:
        """All the graphs, then all of them again, `times` times."""
        if times == 1:
            return self
        return self.take(torch.arange(len(self), device=self.device).repeat(times))

    def subgraphs(self, keep_nodes: Tensor, keep_edges: Tensor | None = None) -> Graphs:
        """Really delete the nodes (and edges) that the [N] (and [E]) masks leave out."""
        kept = torch.logical_and(*keep_nodes.take(self.edge_index))
        kept = kept if keep_edges is None else kept & keep_edges
        nodes_before, edges_before = offsets(keep_nodes), offsets(kept)
        nodes, edges = keep_nodes.nonzero()[:, 0], kept.nonzero()[:, 0]
        edge_index = nodes_before.take(_ends(self.edge_index, edges))
        node_ptr, edge_ptr = nodes_before[self.node_ptr], edges_before[self.edge_ptr]
        given = {name: column for name, column in self.node_data.items() if name != STRUCTURE}
        parts = nodes, edges, edge_index, node_ptr, edge_ptr
        return replace(self, node_data=given)._select(slice(None), *parts)

    def two_way(self) -> Graphs:
        """Add the reverse of every edge that lacks one."""
        source, destination = self.edge_index
        has_reverse = _is_among(
            destination * self.num_nodes + source, source * self.num_nodes + destination
        )
        lone = (~has_reverse).nonzero()[:, 0]
        if len(lone) == 0:
            return self
        edges = torch.cat([torch.arange(self.num_edges, device=self.device), lone])
        order = stable_order(self.graph_of_edge.index_select(0, edges))
        edge_index = torch.cat([self.edge_index, _ends(self.edge_index, lone).flip(0)], 1)
        edge_index = _ends(edge_index, order)
        edge_ptr = self.edge_ptr + offsets(~has_reverse)[self.edge_ptr]
        everything = slice(None)
        return self._select(
            everything, everything, edges[order], edge_index, self.node_ptr, edge_ptr
        )

    def batches(self, size: int) -> Iterator[Graphs]:
        """Consecutive batches of `size` graphs."""
        return self._slices(batch_bounds(len(self), size))

    def chunks(self, max_nodes: int) -> Iterator[Graphs]:
        """Consecutive batches of about `max_nodes` nodes, and at least one graph each."""
        return self._slices(chunk_bounds(self.sizes, max_nodes))

    def _slices(self, bounds: list[int]) -> Iterator[Graphs]:
        # Reading the offsets once keeps host synchronisation out of the steps.
        node_at, edge_at = self.node_ptr[bounds].tolist(), self.edge_ptr[bounds].tolist()
        for i in range(len(bounds) - 1):
            first, end = bounds[i : i + 2]
            nodes, edges = slice(*node_at[i : i + 2]), slice(*edge_at[i : i + 2])
            yield self._select(
                slice(first, end),
                nodes,
                edges,
                self.edge_index[:, edges] - node_at[i],
                self.node_ptr[first : end + 1] - node_at[i],
                self.edge_ptr[first : end + 1] - edge_at[i],
            )

    def _select(
        self,
        graphs: Tensor | slice,
        nodes: Tensor | slice,
        edges: Tensor | slice,
        edge_index: Tensor,
        node_ptr: Tensor,
        edge_ptr: Tensor,
    ) -> Graphs:
        return Graphs(
            _rows(self.x, nodes),
            edge_index,
            node_ptr,
            edge_ptr,
            _rows(self.y, graphs),
            None if self.edge_attr is None else _rows(self.edge_attr, edges),
            {name: _rows(column, nodes) for name, column in self.node_data.items()},
            {name: _rows(column, edges) for name, column in self.edge_data.items()},
            {name: _rows(column, graphs) for name, column in self.graph_data.items()},
        )

    def with_node_data(self, **columns: Tensor) -> Graphs:
        return replace(self, node_data={**self.node_data, **columns})

    def sum_nodes(self, values: Tensor) -> Tensor:
        """[N] -> [G]."""
        return values.new_zeros(len(self)).index_add(0, self.graph_of_node, values)

    def mean_nodes(self, values: Tensor) -> Tensor:
        """[N] -> [G]; 0 for a graph without nodes."""
        values = values if self.padding is None else values * self.padding.real
        return self.sum_nodes(values) / self.real_sizes


@dataclass(frozen=True, eq=False)
class Padding:
    """Which nodes of a padded batch are real.

    Attributes:
        real: [N] 1 or 0.
        count: [] their sum.
        sizes: [G] their sum in each graph.
    """

    real: Tensor
    count: Tensor
    sizes: Tensor


@dataclass(frozen=True, eq=False)
class Pairs:
    """The P undirected edges of packed graphs.

    Attributes:
        ends: [2, P] the lower and the higher node number.
        of_edge: [E] the pair that each directed edge belongs to.
        ptr: [G + 1] where each graph's pairs start.
    """

    ends: Tensor
    of_edge: Tensor
    ptr: Tensor

    def __len__(self) -> int:
        return self.ends.shape[1]

    def mean_of_edges(self, values: Tensor) -> Tensor:
        """[E] -> [P], averaging the two directions."""
        zeros = values.new_zeros(len(self))
        counts = zeros.index_add(0, self.of_edge, torch.ones_like(values))
        return zeros.index_add(0, self.of_edge, values) / counts

    def sum_at_nodes(self, values: Tensor, num_nodes: int) -> Tensor:
        """[P] -> [N], giving each value to both ends."""
        return values.new_zeros(num_nodes).index_add(0, self.ends.flatten(), values.repeat(2))

    def mean_at_nodes(self, values: Tensor, num_nodes: int) -> Tensor:
        """[P] -> [N], the mean over a node's edges, or 0 where it has none."""
        counts = self.sum_at_nodes(torch.ones_like(values), num_nodes)
        return self.sum_at_nodes(values, num_nodes) / counts.clamp(min=1)


def offsets(counts: Tensor) -> Tensor:
    """[K] counts -> [K + 1] running totals from 0."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def gather_ranges(ptr: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in the ranges `ptr[i]:ptr[i + 1]` for each i of `index`, and their offsets."""
    counts = ptr[index + 1] - ptr[index]
    new_ptr = offsets(counts)
    shift = _repeated(ptr[index] - new_ptr[:-1], counts)
    return torch.arange(len(shift), device=ptr.device) + shift, new_ptr


def batch_bounds(count: int, size: int) -> list[int]:
    """Boundaries that cut `count` items into runs of `size`. A lone last item joins a run."""
    starts = list(range(0, count, size))
    if size > 1 and len(starts) > 1 and count - starts[-1] == 1:
        starts.pop()
    return [*starts, count]


def chunk_bounds(sizes: Tensor, limit: int) -> list[int]:
    """Boundaries that cut items of the given `sizes` into runs whose total is about `limit`."""
    runs = torch.unique_consecutive(offsets(sizes)[:-1] // max(limit, 1), return_counts=True)[1]
    return offsets(runs).tolist()


def _ends(edge_index: Tensor, edges: Tensor) -> Tensor:
    """`edge_index[:, edges]`, which is slower."""
    return torch.stack([end.index_select(0, edges) for end in edge_index])


def _repeated(values: Tensor, counts: Tensor) -> Tensor:
    """`repeat_interleave`. On a CPU NumPy is several times as fast at this, and at sorting."""
    if not values.is_cpu:
        return values.repeat_interleave(counts)
    return torch.from_numpy(np.repeat(values.numpy(), counts.numpy()))


def _is_among(wanted: Tensor, keys: Tensor) -> Tensor:
    if not keys.is_cpu or len(keys) == 0:
        return torch.isin(wanted, keys)
    ordered = np.sort(keys.numpy())
    found = ordered.take(ordered.searchsorted(wanted.numpy()), mode="clip")
    return torch.from_numpy(found == wanted.numpy())


def _rows(tensor: Tensor, index: Tensor | slice) -> Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)
