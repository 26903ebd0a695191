"""CAL: causal attention learning for graph classification (Sui et al. 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Method, Output, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.masks import at_ends, shuffled
from explainkit.methods.presets import Setting
from explainkit.nn.heads import Predictor
from explainkit.nn.norms import make_norm


@dataclass(frozen=True)
class CALConfig(Config):
    uniformity_weight: float = setting(0.5, "weight that makes the trivial part predict nothing")
    intervention_weight: float = setting(0.5, "weight of the loss on shuffled trivial parts")


class Branch(nn.Module):
    """ReLU(GCN(norm(a * H), w)): one layer with self-loops, normalised by weighted degree."""

    def __init__(self, width: int, norm: str) -> None:
        super().__init__()
        self.norm, self.linear = make_norm(norm, width), nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, nodes: Tensor, graphs: Graphs, attention: Tensor, weight: Tensor) -> Tensor:
        root = (
            torch.ones_like(attention).index_add(0, graphs.edge_index[1], weight).rsqrt()[:, None]
        )
        scaled = self.linear(self.norm(attention[:, None] * nodes)) * root
        out: Tensor = (
            (graphs.adjacency.multiply(scaled, weight) + scaled) * root + self.bias
        ).relu()
        return out


class CAL(Method):
    """L = l(f_c(h_c), y) + 0.5 KL(uniform || f_t(h_t)) + 0.5 l(f_x(h_c + shuffled h_t), y)."""

    Config = CALConfig
    no_regression = "its trivial part must predict a uniform distribution over classes"

    def __init__(self, config: CALConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.encoder = self.make_gnn()
        # Two-way softmaxes, each held as the sigmoid of one logit.
        self.node_attention = nn.Linear(config.width, 1)
        self.edge_attention = nn.Linear(2 * config.width, 1)
        self.causal, self.trivial = (Branch(config.width, config.norm) for _ in range(2))
        self.predictor, self.trivial_predictor, self.mixed_predictor = (
            self._head() for _ in range(3)
        )

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        return super().preset(setting) | ({} if setting.tuned else {"pooling": "sum"})

    def _head(self) -> Predictor:
        width, norm = self.config.width, self.config.head_norm
        first = make_norm(norm, width), nn.Linear(width, width), nn.ReLU()
        last = make_norm(norm, width), nn.Linear(width, self.task.outputs)
        return self.make_predictor(nn.Sequential(*first, *last))

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        nodes = self.encoder(h, graphs, edge_weight)
        attention = self.node_attention(nodes)[:, 0].sigmoid()
        edges = self.edge_attention(torch.cat(at_ends(nodes, graphs), 1))[:, 0].sigmoid()
        weight = edges if edge_weight is None else edges * edge_weight
        causal = self.pool(self.causal(nodes, graphs, attention, weight), graphs)
        return Output(self.predictor(causal), attention, edges, causal, {"nodes": nodes})

    def non_uniformity(self, logits: Tensor) -> Tensor:
        """KL(uniform || p), averaged over graphs and tasks. It needs no labels."""
        log_p = self.task.log_probabilities(logits)
        return -log_p.mean() - math.log(log_p.shape[-1])

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        causal, attention, edges = out.rationale, out.node_scores, out.edge_scores
        assert causal is not None and attention is not None and edges is not None
        trivial = self.pool(
            self.trivial(out.kept["nodes"], graphs, 1 - attention, 1 - edges), graphs
        )

        def intervention() -> Tensor:
            return self.task.loss(
                self.mixed_predictor(causal + trivial[shuffled(trivial)]), graphs.y
            )

        return super().losses(graphs, h, out) | weighted(
            uniformity=(
                self.config.uniformity_weight,
                lambda: self.non_uniformity(self.trivial_predictor(trivial)),
            ),
            intervention=(self.config.intervention_weight, intervention),
        )
