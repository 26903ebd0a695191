"""GSAT: graph learning via stochastic attention (Miao et al. 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.sparse import Sparse
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Output, Separating, batch_norms, untracked, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.masks import at_ends, relaxed_sample, reverse_edges
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product
from explainkit.nn.layers import Dropout, relu_mlp

_FIRST_RATE, _RATE_STEP = 0.9, 0.1


@dataclass(frozen=True)
class GSATConfig(Config):
    attention: str = setting("edge", "what is scored", choices=("edge", "node"))
    attention_dropout: float = setting(0.5, "dropout in the scorer", 0, 0.95)
    information_weight: float = setting(1.0, "weight of the information loss, beta")
    final_rate: float = setting(0.7, "where the prior rate r ends", 0.01, _FIRST_RATE)
    rate_interval: float = setting(0.1, "share of the epochs between steps of r", 0, 1)
    mask_readout: bool = setting(False, "node attention also scales the nodes in the readout")


class Scorer(nn.Module):
    """An MLP whose hidden layers are normalised within each graph: [K, inputs] -> [K]."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(inputs, 2 * inputs), nn.Linear(2 * inputs, width)])
        self.dropout, self.output = Dropout(dropout), nn.Linear(width, 1)

    def forward(self, h: Tensor, graph: Tensor, graphs: int) -> Tensor:
        rows = torch.arange(len(h), device=h.device)
        members = Sparse(graph, rows, (graphs, len(h)), rows_sorted=True, columns_sorted=True)
        spread = Sparse(rows, graph, (len(h), graphs), rows_sorted=True, columns_sorted=True)
        counts = members.row_counts.clamp(min=1)[:, None]
        for layer in self.hidden:
            h = layer(h)
            h = h - spread.multiply(members.multiply(h) / counts)
            h = h * spread.multiply((members.multiply(h * h) / counts + 1e-5).rsqrt())
            h = self.dropout(h.relu())
        out: Tensor = self.output(h)[:, 0]
        return out


class GSAT(Separating):
    """L = l + beta mean KL(Bernoulli(a) || Bernoulli(r)), for sampled attention a."""

    Config = GSATConfig

    def __init__(self, config: GSATConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        inputs = config.width * (2 if config.attention == "edge" else 1)
        self.encoder = self.make_gnn()
        self.scorer = Scorer(inputs, config.width, config.attention_dropout)
        self.predictor = self.make_predictor(relu_mlp(config.width, task.outputs))

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting) | {"attention": setting.pick("edge", "node", "node")}
        tuned = {"attention": "node", "attention_dropout": 0.1, "final_rate": 0.5}
        if setting.domain != "molecules":
            # Where node features reveal the label, attention on messages alone would go unused.
            tuned |= {"mask_readout": True, "information_weight": 0.1}
        return values | (tuned if setting.tuned else {"pooling": "sum"})

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        z = self.encoder(h, graphs, edge_weight)
        on_edges = self.config.attention == "edge"
        if on_edges:
            logits = self.scorer(
                torch.cat(at_ends(z, graphs), 1), graphs.graph_of_edge, len(graphs)
            )
        else:
            logits = self.scorer(z, graphs.graph_of_node, len(graphs))
        attention = relaxed_sample(logits, 1) if self.training else logits.sigmoid()
        if on_edges:
            weight = (attention + attention.index_select(0, reverse_edges(graphs))) / 2
        else:
            weight = torch.mul(*at_ends(attention, graphs))
        nodes, kept = None if on_edges else attention, {"attention": attention, "z": z}
        masked = self.encoder(h, graphs, product(weight, edge_weight))
        rationale = self.pool(masked, graphs, nodes if self.config.mask_readout else None)
        return Output(self.predictor(rationale), nodes, weight, rationale, kept)

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        return self.pool(out.kept["z"], graphs)

    def rest(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        assert out.edge_scores is not None
        with untracked(batch_norms(self.encoder)):
            return self.pool(self.encoder(h, graphs, 1 - out.edge_scores), graphs)

    @property
    def _interval(self) -> int:
        return max(round(self.config.rate_interval * self.config.epochs), 1)

    @property
    def rate(self) -> float:
        """r = max(final, 0.9 - 0.1 floor(epoch / interval))."""
        stepped = _FIRST_RATE - _RATE_STEP * (self.epoch // self._interval)
        return float(max(self.config.final_rate, stepped))

    def first_selectable_epoch(self) -> int:
        steps = math.ceil((_FIRST_RATE - self.config.final_rate) / _RATE_STEP - 1e-6)
        return max(super().first_selectable_epoch(), steps * self._interval)

    def information(self, attention: Tensor) -> Tensor:
        kept = attention * (attention / self.rate + 1e-6).log()
        dropped = (1 - attention) * ((1 - attention) / (1 - self.rate) + 1e-6).log()
        return (kept + dropped).sum() / max(len(attention), 1)

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        term = self.config.information_weight, lambda: self.information(out.kept["attention"])
        return super().losses(graphs, h, out) | weighted(information=term)
