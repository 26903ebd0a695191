"""DIR: Discovering Invariant Rationales for Graph Neural Networks (Wu et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Method, Output, batch_norms, untracked, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.masks import at_ends, top_edges
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product
from explainkit.nn.layers import relu_mlp


@dataclass(frozen=True)
class TopEdgesConfig(Config):
    separator_layers: int = setting(2, "layers of the separator", 1, 64)
    edge_share: float = setting(0.25, "share of edges in the rationale", 0, 1)
    keep_ties: bool = setting(False, "edges that tie with the last chosen one are chosen too")


def top_edges_preset(setting: Setting) -> dict[str, Any]:
    return {"edge_share": setting.pick(0.25, 0.8, 0.8), "keep_ties": setting.tuned}


@dataclass(frozen=True)
class DIRConfig(TopEdgesConfig):
    intervention_weight: float = setting(1e-2, "alpha, which grows as epoch^1.6")
    variance_scale: float = setting(
        1024.0, "multiplies the variance: the authors' batch size squared"
    )


class DIR(Method):
    """L = l(f_c(c)) + a_t (mean_j R_j + scale Var_j R_j); R_j = l(f_c(c) sigmoid(f_s(n_j)))."""

    Config = DIRConfig
    no_regression = "its intervention scales class logits by a probability"

    def __init__(self, config: DIRConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        width = config.width
        self.separator = self.make_gnn(config.separator_layers)
        self.scorer = relu_mlp(2 * width, 4 * width, 1)
        self.encoder = self.make_gnn()
        self.predictor = self.make_predictor(relu_mlp(width, 2 * width, task.outputs))
        self.shortcut_predictor = self.make_predictor(relu_mlp(width, 2 * width, task.outputs))

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        weight = {"intervention_weight": 1e-4 if setting.tuned else setting.pick(1e-2, 1e-4, 1e-4)}
        return super().preset(setting) | top_edges_preset(setting) | weight

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        z = self.separator(h, graphs, edge_weight)
        scores = self.scorer(torch.cat(at_ends(z, graphs), 1))[:, 0]
        causal = top_edges(scores, graphs, self.config.edge_share, keep_ties=self.config.keep_ties)
        soft = scores.sigmoid()
        rationale = self.encode_part(graphs, z, causal, product(soft, edge_weight))
        return Output(self.predictor(rationale), None, soft, rationale, {"z": z, "causal": causal})

    def encode_part(self, graphs: Graphs, z: Tensor, part: Tensor, weight: Tensor | None) -> Tensor:
        """[G, d] from the edges in `part` [E]. A node with none of them is left out."""
        touched = z.new_zeros(len(z)).index_add(0, graphs.edge_index.flatten(), part.repeat(2))
        present = touched.clamp(max=1)
        pooled = self.pool(self.encoder(z, graphs, product(part, weight)), graphs, present)
        if self.config.pooling == "mean":
            return pooled * (graphs.sizes / graphs.sum_nodes(present).clamp(min=1))[:, None]
        return pooled

    def risks(self, causal_logits: Tensor, shortcut_logits: Tensor, y: Tensor) -> Tensor:
        """[G] R_j, the batch's risk when every graph is given shortcut j."""
        intervened = causal_logits * shortcut_logits.detach().sigmoid()[:, None]
        return self.task.entry_losses(intervened, y).sum((1, 2)) / (~y.isnan()).sum().clamp(min=1)

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        assert out.edge_scores is not None
        with torch.no_grad(), untracked(batch_norms(self.encoder)):
            rest = self.encode_part(
                graphs, out.kept["z"], 1 - out.kept["causal"], 1 - out.edge_scores
            )
        shortcut_logits = self.shortcut_predictor(rest)
        risks = self.risks(out.logits, shortcut_logits, graphs.y)
        weight = self.config.intervention_weight * self.epoch**1.6
        return super().losses(graphs, h, out) | weighted(
            shortcut=(1, lambda: self.task.loss(shortcut_logits, graphs.y)),
            intervention=(weight, risks.mean),
            variance=(weight * self.config.variance_scale * (len(risks) > 1), risks.var),
        )
