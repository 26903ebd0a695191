"""GIN and GCN with edge features. Edge weights are arguments: no layer keeps a mask."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, cast

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.nn.fused import WIDE_MLP_KINDS, are_as_built, can_fuse, fused_gin, run_head
from explainkit.nn.layers import Dropout, run_folded, wide_mlp
from explainkit.nn.messages import MOST_EDGE_TYPES, Messages
from explainkit.nn.norms import BatchNorm, make_norm
from explainkit.nn.pooling import pool
from explainkit.nn.twins import Twins, find_twins, is_looked_up, normalise_twins

Layers = Iterable[nn.Module]
_HALF_SATURATION_DEGREE = 4
# Nodes times width squared, above which finding twins saves more than it costs.
_WORK_WORTH_TWINS = 20_000_000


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
        if self.aggregation not in graphs.memo:
            degree, half = graphs.in_degree, _HALF_SATURATION_DEGREE
            scale = 1 / degree if self.aggregation == "mean" else half / (half + degree)
            graphs.memo[self.aggregation] = scale.index_select(0, graphs.edge_index[1])
        return cast(Tensor, graphs.memo[self.aggregation])

    def forward(
        self, h: Tensor, graphs: Graphs, weight: Tensor | None, then: Layers = ()
    ) -> Tensor:
        combined = torch.addcmul(self.messages(h, graphs, weight), h, 1 + self.eps)
        return run_folded([*self.mlp, *then], combined, graphs.padding)

    def is_standard(self, then: Layers) -> bool:
        """Whether `fused` computes what the modules would: nobody has changed or hooked them."""
        parts = self, self.messages, self.messages.activation, *self.mlp, *then
        return any(are_as_built(parts, kinds) for kinds in _STANDARD)

    def fused(self, h: Tensor, graphs: Graphs, weight: Tensor | None, then: Layers) -> Tensor:
        """h + forward(...), for training with batch normalisation on a CPU."""
        routes, table = self.messages.routes(graphs, h.dtype), self.messages.edge_table()
        return fused_gin(h, weight, routes, table, self.eps, [*self.mlp, *then])

    def among_twins(self, h: Tensor, graphs: Graphs, weight: Tensor | None, then: Layers) -> Tensor:
        """As `fused`, with all that precedes dropout computed once for each kind of node."""
        if "twins" not in graphs.memo:
            graphs.memo["twins"] = find_twins(graphs)
        twins = cast(Twins, graphs.memo["twins"])
        messages = self.messages.among_twins(h, graphs, weight, twins)
        first, inner, _, _, second, outer, activation, dropout = *self.mlp, *then
        hidden = first(torch.addcmul(messages, twins.pick.multiply(h), 1 + self.eps))
        hidden = second(normalise_twins(hidden, cast(BatchNorm, inner), twins).relu_())
        out = activation(normalise_twins(hidden, cast(BatchNorm, outer), twins))
        return cast(Tensor, dropout(twins.spread.multiply(out)) + h)


_STANDARD = [
    (GINLayer, Messages, nn.ReLU, *WIDE_MLP_KINDS, BatchNorm, activation, Dropout)
    for activation in (nn.ReLU, nn.Identity)
]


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
        return run_folded([*then], self.messages(g, graphs, weight) + own, graphs.padding)


class VirtualNode(nn.Module):
    """h'_v = h_v + MLP(min(1, L / n) sum_u m_u h_u), over all n nodes (after Gilmer et al. 2017).

    L is the size that 99 % of the training graphs stay within. Without it, the sum of a much larger
    graph would drown everything else.
    """

    largest: Tensor

    def __init__(self, width: int, norm: str, dropout: float) -> None:
        super().__init__()
        self.mlp = wide_mlp(width, width, norm, dropout)
        self.register_buffer("largest", torch.tensor(math.inf))
        # It starts silent, so that the layers first learn from the neighbours.
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)

    def fit(self, graphs: Graphs) -> None:
        self.largest.copy_(graphs.sizes.sort().values[math.ceil(0.99 * len(graphs)) - 1])

    def forward(self, h: Tensor, graphs: Graphs, mask: Tensor | None) -> Tensor:
        scale = (self.largest / graphs.real_sizes).clamp(max=1)
        summary = run_head(self.mlp, pool("sum", h, graphs, mask) * scale[:, None])
        return h + summary.index_select(0, graphs.graph_of_node)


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
        virtual_node: bool = False,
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
        self.between = nn.ModuleList(
            VirtualNode(width, norm, dropout) for _ in range(virtual_node * (layers - 1))
        )
        many_types = math.prod(features.edge_categories) > MOST_EDGE_TYPES
        self.fusable = backbone == "gin" and norm == "batch" and not many_types
        real_edges = features.edge_columns and not features.edge_categories
        self.categorical = bool(features.node_categories) and not real_edges

    def forward(
        self,
        h: Tensor,
        graphs: Graphs,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """[N, d] -> [N, d].

        `edge_weight` [E] scales each message, and `mask` [N] what a node tells the virtual one.
        """
        scale = cast(GINLayer | GCNLayer, self.layers[0]).edge_scale(graphs)
        weight = product(scale, edge_weight)
        fusing = self.training and self.fusable and can_fuse(h) and graphs.padding is None
        for layer, after, virtual in cast(Any, zip_longest(self.layers, self.after, self.between)):
            if not (fusing and isinstance(layer, GINLayer) and layer.is_standard(after)):
                h = layer(h, graphs, weight, after) + h
            elif edge_weight is None and self._twins_pay(h, graphs):
                h = layer.among_twins(h, graphs, weight, after)
            else:
                h = layer.fused(h, graphs, weight, after)
            h = h if virtual is None else virtual(h, graphs, mask)
        return h

    def _twins_pay(self, h: Tensor, graphs: Graphs) -> bool:
        large = h.numel() * h.shape[1] >= _WORK_WORTH_TWINS
        return large and self.categorical and is_looked_up(h, graphs)


def product(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Multiply two weights, where None stands for all ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second
