"""GIN and GCN with edge features. Edge weights are arguments: no layer keeps a mask."""

import math
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.sparse import Sparse
from explainkit.nn.inputs import category_table, table_starts
from explainkit.nn.layers import Dropout, make_norm, run_folded, wide_mlp

Layers = Iterable[nn.Module]
_MOST_EDGE_TYPES = 512
_HALF_SATURATION_DEGREE = 4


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
        self.by_type = bool(categories) and math.prod(categories) <= _MOST_EDGE_TYPES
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
        gather, scatter = self._incidence(graphs)
        if self.table is not None:
            table = self.type_columns @ self.table if self.by_type else self.table
            messages = gather.multiply(torch.cat([h, table]))
        else:
            assert self.linear is not None and graphs.edge_attr is not None
            messages = gather.multiply(h) + self.linear(graphs.edge_attr.to(h.dtype))
        return scatter.multiply(self.activation(messages), weight)

    def _incidence(self, graphs: Graphs) -> tuple[Sparse, Sparse]:
        """The matrix that builds each edge's message, and the one that delivers it."""
        if "incidence" not in graphs.memo:
            nodes, (source, destination) = graphs.num_nodes, graphs.edge_index
            lookups, table_size = source[:, None], nodes
            if self.table is not None:
                assert graphs.edge_attr is not None
                if self.by_type:
                    rows = (graphs.edge_attr * self.strides).sum(1, keepdim=True)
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


class GINLayer(nn.Module):
    """h'_v = MLP((1 + eps) h_v + c_v * messages) (Xu et al. 2019).

    c_v is 1 for "sum", 1 / degree for "mean", and 4 / (4 + degree) for "saturating", which still
    tells small degrees apart but keeps a hub in the range seen in training.
    """

    def __init__(self, features: Features, width: int, norm: str, aggregation: str) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.messages = Messages(features, width)
        self.eps = nn.Parameter(torch.zeros(()))
        self.mlp = wide_mlp(width, width, norm)

    def edge_scale(self, graphs: Graphs) -> Tensor | None:
        if self.aggregation == "sum":
            return None
        degree = graphs.in_degree[graphs.edge_index[1]]
        if self.aggregation == "mean":
            return 1 / degree
        return _HALF_SATURATION_DEGREE / (_HALF_SATURATION_DEGREE + degree)

    def forward(
        self, h: Tensor, graphs: Graphs, weight: Tensor | None, then: Layers = ()
    ) -> Tensor:
        combined = torch.addcmul(self.messages(h, graphs, weight), h, 1 + self.eps)
        return run_folded([*self.mlp, *then], combined)


class GCNLayer(nn.Module):
    """h'_v = messages(g) / sqrt(D_u D_v) + ReLU(g_v + root) / D_v, g = Wh + b, D = degree + 1."""

    def __init__(self, features: Features, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.messages = Messages(features, width)
        self.root = nn.Parameter(torch.randn(width))
        self.activation = nn.ReLU(inplace=True)

    def edge_scale(self, graphs: Graphs) -> Tensor:
        return (graphs.in_degree + 1).rsqrt()[graphs.edge_index].prod(0)

    def forward(
        self, h: Tensor, graphs: Graphs, weight: Tensor | None, then: Layers = ()
    ) -> Tensor:
        g = self.linear(h)
        own = self.activation(g + self.root) / (graphs.in_degree + 1)[:, None]
        return run_folded([*then], self.messages(g, graphs, weight) + own)


class GNN(nn.Module):
    """Layers that are each followed by normalisation, ReLU (not the last), dropout and a skip."""

    def __init__(
        self,
        features: Features,
        *,
        backbone: str,
        layers: int,
        width: int,
        norm: str,
        aggregation: str,
        dropout: float,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GINLayer(features, width, norm, aggregation)
            if backbone == "gin"
            else GCNLayer(features, width)
            for _ in range(layers)
        )
        self.after = nn.ModuleList(
            nn.Sequential(
                make_norm(norm, width),
                nn.ReLU(inplace=True) if depth < layers - 1 else nn.Identity(),
                Dropout(dropout),
            )
            for depth in range(layers)
        )

    def forward(self, h: Tensor, graphs: Graphs, edge_weight: Tensor | None = None) -> Tensor:
        """[N, d] -> [N, d]. `edge_weight` [E] scales each message, in every layer."""
        scale = cast(GINLayer | GCNLayer, self.layers[0]).edge_scale(graphs)
        weight = product(scale, edge_weight)
        for layer, after in zip(self.layers, self.after, strict=True):
            h = layer(h, graphs, weight, after) + h
        return h


def product(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Multiply two weights, where None stands for all ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second
