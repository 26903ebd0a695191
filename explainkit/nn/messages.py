"""What a node receives from its neighbours."""

import math
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.sparse import Sparse
from explainkit.nn.fused import Routes
from explainkit.nn.inputs import category_table, multi_hot, prefers_dense, table_starts
from explainkit.nn.twins import Twins

MOST_EDGE_TYPES = 512


class Messages(nn.Module):
    """sum over u of w_uv * ReLU(h_u + e_uv), where e embeds the edge's features."""

    starts: Tensor
    strides: Tensor
    type_columns: Tensor

    def __init__(self, features: Features, width: int) -> None:
        super().__init__()
        categories = features.edge_categories
        has_values = features.edge_columns and not categories
        self.table = category_table(categories, width) if categories else None
        self.linear = nn.Linear(features.edge_columns, width) if has_values else None
        self.register_buffer("starts", table_starts(categories), persistent=False)
        # Molecules have few combinations of bond features, so each is embedded just once.
        self.by_type = bool(categories) and math.prod(categories) <= MOST_EDGE_TYPES
        if self.by_type:
            strides = [math.prod(categories[i + 1 :]) for i in range(len(categories))]
            types = torch.cartesian_prod(*map(torch.arange, categories)).view(-1, len(categories))
            columns = torch.zeros(len(types), sum(categories)).scatter(1, types + self.starts, 1)
            self.register_buffer("strides", torch.tensor(strides), persistent=False)
            self.register_buffer("type_columns", columns, persistent=False)
        self.activation = nn.ReLU(inplace=self.table is not None or self.linear is not None)

    def forward(self, h: Tensor, graphs: Graphs, weight: Tensor | None) -> Tensor:
        """[N, d], [E] -> [N, d]."""
        if self.table is None and self.linear is None:
            return graphs.adjacency.multiply(self.activation(h), weight)
        assert graphs.edge_attr is not None
        gather, scatter = self._incidence(graphs)
        if self.table is None:
            assert self.linear is not None
            messages = gather.multiply(h) + self.linear(graphs.edge_attr.to(h.dtype))
        elif prefers_dense(self.table):
            if "edge categories" not in graphs.memo:
                rows = graphs.edge_attr + self.starts
                graphs.memo["edge categories"] = multi_hot(rows, self.table)
            categories = cast(Tensor, graphs.memo["edge categories"])
            messages = torch.addmm(gather.multiply(h), categories, self.table)
        else:
            table = self.type_columns @ self.table if self.by_type else self.table
            messages = gather.multiply(torch.cat([h, table]))
        return scatter.multiply(self.activation(messages), weight)

    def _incidence(self, graphs: Graphs) -> tuple[Sparse, Sparse]:
        """The matrix that builds each edge's message, and the one that delivers it."""
        if "incidence" not in graphs.memo:
            nodes, (source, destination) = graphs.num_nodes, graphs.edge_index
            lookups, table_size = source[:, None], nodes
            if self.table is not None and not prefers_dense(self.table):
                assert graphs.edge_attr is not None
                if self.by_type:
                    rows = self._types(graphs.edge_attr)[:, None]
                else:
                    rows = graphs.edge_attr + self.starts
                lookups = torch.cat([lookups, nodes + rows], 1)
                table_size += len(self.type_columns if self.by_type else self.table)
            edges = torch.arange(graphs.num_edges, device=graphs.device)
            graphs.memo["incidence"] = (
                Sparse.from_lookups(lookups, table_size),
                Sparse(destination, edges, (nodes, graphs.num_edges), columns_sorted=True),
            )
        return cast(tuple[Sparse, Sparse], graphs.memo["incidence"])

    def edge_table(self) -> Tensor | None:
        """[D, d] such that the `features` of `routes` times it embed the edges."""
        if self.linear is None:
            return self.table
        return torch.cat([self.linear.weight.T, self.linear.bias[None]])

    def routes(self, graphs: Graphs, dtype: torch.dtype) -> Routes:
        """The messages of the fused layer, where an atom's bonds of one type share one."""
        if self.table is None and self.linear is None:
            return Routes(None, None, graphs.adjacency)
        if "routes" not in graphs.memo:
            assert graphs.edge_attr is not None
            nodes, (source, destination) = graphs.num_nodes, graphs.edge_index
            if self.by_type:
                types = len(self.type_columns)
                keys = source * types + self._types(graphs.edge_attr)
                keys, message = map(torch.from_numpy, np.unique(keys.numpy(), return_inverse=True))
                source, features = keys // types, self.type_columns.index_select(0, keys % types)
            else:
                message = torch.arange(graphs.num_edges)
                features = F.pad(graphs.edge_attr.to(dtype), (0, 1), value=1)
            senders = Sparse.from_lookups(source[:, None], nodes)
            delivery = Sparse(destination, message, (nodes, len(source)))
            graphs.memo["routes"] = Routes(senders, features, delivery)
        return cast(Routes, graphs.memo["routes"])

    def among_twins(self, h: Tensor, graphs: Graphs, weight: Tensor | None, twins: Twins) -> Tensor:
        """[N, d], [E] -> [K, d] the rows of `forward` at the representatives."""
        messages = twins.senders.multiply(h)
        if self.table is not None:
            assert graphs.edge_attr is not None
            types = self._types(graphs.edge_attr[twins.edges])
            messages = torch.addmm(messages, self.type_columns[types], self.table)
        weight = None if weight is None else weight[twins.edges]
        return twins.delivery.multiply(messages.relu(), weight)

    def _types(self, edge_attr: Tensor) -> Tensor:
        """[E, columns] -> [E] the number of each combination of categories."""
        return (edge_attr * self.strides).sum(1)
