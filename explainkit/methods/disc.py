"""DisC: Debiasing GNNs via Learning Disentangled Causal Substructure (Fan et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Output, Separating, batch_norms, untracked, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.masks import at_ends, shuffled
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product
from explainkit.nn.layers import relu_mlp
from explainkit.nn.norms import make_norm


@dataclass(frozen=True)
class DisCConfig(Config):
    separator_layers: int = setting(2, "layers of the separator, which is a GCN", 1, 64)
    bias_exponent: float = setting(0.7, "q of the generalised cross-entropy", 0, 1)
    weighting: str = setting("graph", "what gets a weight W", choices=("graph", "batch"))
    swap_weight: float = setting(15.0, "weight of the loss on swapped bias parts, lambda_G")
    swap_after: float = setting(0.5, "share of the epochs before the swap loss starts", 0, 1)


class DisC(Separating):
    """L = mean(W CE(o_c) + GCE(o_b)), plus lambda_G times the same with the bias parts swapped."""

    Config = DisCConfig
    networks = 3
    reads_rest = True
    no_regression = "its generalised cross-entropy needs class probabilities"

    def __init__(self, config: DisCConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.separator = self.make_gnn(config.separator_layers, "gcn")
        self.node_scorer = _halving_mlp(config.width, config.norm)
        self.edge_scorer = _halving_mlp(2 * config.width, config.norm)
        self.encoder, self.bias_encoder = self.make_gnn(), self.make_gnn()
        self.predictor = self.make_predictor(relu_mlp(2 * config.width, task.outputs))
        self.bias_predictor = self.make_predictor(relu_mlp(2 * config.width, task.outputs))

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        # Where the bias branch can fit nearly every graph, weights per graph train the causal head
        # on that branch's mistakes alone, and it learns the opposite of the label.
        return super().preset(setting) | {"weighting": "batch" if setting.tuned else "graph"}

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        for_separator, for_causal, for_bias = h.chunk(3, 1)
        z = self.separator(for_separator, graphs, edge_weight)
        nodes = self.node_scorer(z).sigmoid()
        edges = self.edge_scorer(torch.cat(at_ends(z, graphs), 1))[:, 0].sigmoid()
        bias = self.bias_encoder((1 - nodes) * for_bias, graphs, product(1 - edges, edge_weight))
        causal = self.encoder(nodes * for_causal, graphs, product(edges, edge_weight))
        causal, bias = self.pool(causal, graphs), self.pool(bias, graphs)
        logits = self.predictor(torch.cat([causal, bias], 1))
        return Output(logits, nodes[:, 0], edges, causal, {"bias": bias})

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        with untracked(batch_norms(self.encoder)):
            return self.pool(self.encoder(h.chunk(3, 1)[1], graphs), graphs)

    def rest(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        return out.kept["bias"]

    def both_logits(self, causal: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """o_c and o_b. Each head reads both parts, and trains only its own."""
        return (
            self.predictor(torch.cat([causal, bias.detach()], 1)),
            self.bias_predictor(torch.cat([causal.detach(), bias], 1)),
        )

    def generalised_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """The mean of q sg(p_y^q) CE, which favours the graphs that are already easy."""
        q, true_class = self.config.bias_exponent, y.nan_to_num().long()[..., None]
        log_p = self.task.log_probabilities(logits.detach()).gather(-1, true_class)[..., 0]
        return self.task.labelled_mean(q * (q * log_p).exp() * self.task.entry_losses(logits, y), y)

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        causal, bias, y, task = out.rationale, out.kept["bias"], graphs.y, self.task
        assert causal is not None
        causal_logits, bias_logits = self.both_logits(causal, bias)
        causal_losses, bias_losses = (
            task.entry_losses(causal_logits, y),
            task.entry_losses(bias_logits, y),
        )
        own, other = causal_losses.detach(), bias_losses.detach()
        if self.config.weighting == "batch":
            own, other = own.mean(), other.mean()
        hardness = other / (other + own + 1e-8)

        def swap() -> Tensor:
            order = shuffled(bias)
            swapped_causal, swapped_bias = self.both_logits(causal, bias[order])
            kept_label = task.labelled_mean(hardness * task.entry_losses(swapped_causal, y), y)
            return kept_label + self.generalised_loss(swapped_bias, y[order])

        return weighted(
            prediction=(1, lambda: task.labelled_mean(hardness * causal_losses, y)),
            bias=(1, lambda: self.generalised_loss(bias_logits, y)),
            swap=(self.config.swap_weight * (self.epoch > self._swap_epoch), swap),
        )

    @property
    def _swap_epoch(self) -> int:
        return int(self.config.swap_after * self.config.epochs)

    def first_selectable_epoch(self) -> int:
        return max(super().first_selectable_epoch(), self._swap_epoch + 1)


def _halving_mlp(width: int, norm: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(3):
        layers += [nn.Linear(width, width := max(width // 2, 2)), make_norm(norm, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, 1))
