"""GIL: Learning Invariant Graph Representations for OOD Generalization (Li et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Method, Output, batch_norms, untracked, weighted
from explainkit.methods.clustering import k_means
from explainkit.methods.config import setting
from explainkit.methods.dir import TopEdgesConfig, top_edges_preset
from explainkit.methods.masks import at_ends, top_edges
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product


@dataclass(frozen=True)
class GILConfig(TopEdgesConfig):
    environments: int = setting(3, "clusters of variant parts in each batch, K", 1)
    invariance_weight: float = setting(1e-3, "weight of the gradients' variance, lambda")
    mask_readout: bool = setting(False, "a node counts in the readout as much as its best edge")


class GIL(Method):
    """L = mean_e R_e + lambda mean_e |g_e - mean g|^2, g_e the last layer's gradient of R_e."""

    Config = GILConfig
    networks = 2

    def __init__(self, config: GILConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.separator = self.make_gnn(config.separator_layers)
        self.encoder = self.make_gnn()
        self.predictor = self.make_predictor()

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        # Where node features reveal the label, a mask on messages alone would go unused.
        readout = {"mask_readout": setting.tuned and setting.domain == "graphs"}
        return super().preset(setting) | top_edges_preset(setting) | readout

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        config, (for_separator, for_encoder) = self.config, h.chunk(2, 1)
        source, destination = at_ends(self.separator(for_separator, graphs, edge_weight), graphs)
        scores = (source * destination).sum(1) / config.width**0.5
        soft = scores.sigmoid()
        weight = soft * top_edges(scores, graphs, config.edge_share, keep_ties=config.keep_ties)
        invariant = self.encode_part(graphs, for_encoder, weight, edge_weight)
        return Output(self.predictor(invariant), None, soft, invariant, {"weight": weight})

    def encode_part(
        self, graphs: Graphs, h: Tensor, part: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """[G, d] from `h` [N, d] and the edges' shares in the part, `part` [E]."""
        present = None
        if self.config.mask_readout:
            ends = graphs.edge_index.flatten()
            present = h.new_zeros(len(h)).scatter_reduce(0, ends, part.repeat(2), "amax")
        return self.pool(self.encoder(h, graphs, product(part, edge_weight)), graphs, present)

    @torch.no_grad()
    def batch_environments(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        """[G] clusters of the variant parts, within this batch."""
        with untracked(batch_norms(self.encoder)):
            variant = self.encode_part(graphs, h.chunk(2, 1)[1], 1 - out.kept["weight"])
        return k_means(variant, self.config.environments)[1]

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        environment, y = self.batch_environments(graphs, h, out), graphs.y
        labelled = environment[(~y.isnan()).any(1)].unique()
        risks = [
            self.task.loss(out.logits[environment == e], y[environment == e]) for e in labelled
        ]
        if not risks:
            return super().losses(graphs, h, out)
        return weighted(
            prediction=(1, torch.stack(risks).mean),
            invariance=(self.config.invariance_weight, lambda: self.gradient_variance(risks)),
        )

    def gradient_variance(self, risks: list[Tensor]) -> Tensor:
        last_layer = list(self.predictor.network[-1].parameters())
        parts = (torch.autograd.grad(risk, last_layer, create_graph=True) for risk in risks)
        gradients = torch.stack([torch.cat([g.flatten() for g in part]) for part in parts])
        return (gradients - gradients.mean(0)).square().sum(1).mean()
