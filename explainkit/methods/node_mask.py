"""What C2R, CoCo, GREA and DARE share: a separator masks nodes, and a predictor reads the rest."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Output, Separating, frozen, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product
from explainkit.nn.layers import wide_mlp


@dataclass(frozen=True)
class NodeMaskConfig(Config):
    separator_layers: int = setting(2, "layers of the separator", 1, 64)
    temperature: float = setting(0.0, "of the mask's Gumbel noise in training; 0 for no noise")
    size_target: float = setting(0.4, "share of nodes that the rationale should hold", 0, 1)
    size_weight: float = setting(0.0, "weight of the size penalty")
    smoothness_weight: float = setting(0.0, "weight of mask differences across edges")
    mask_messages: bool = setting(False, "nodes outside the rationale send no messages")
    grounded: bool = setting(False, "the encoder learns from random masks, not the separator's")
    min_keep: float = setting(0.3, "")
    free_head: bool = setting(False, "")
    necessity_weight: float = setting(0.0, "")
    bg: float = setting(0.0, "")
    bg0: float = setting(0.0, "")
    bge: float = setting(0.0, "")
    warm: float = setting(0.0, "")
    info: float = setting(0.0, "")
    share: bool = setting(False, "")
    detach: bool = setting(False, "")
    rev: bool = setting(False, "")
    neg: float = setting(1.0, "")
    aux: bool = setting(False, "")
    mask_floor: float = setting(0.0, "")
    separator_period: int = setting(0, "train the separator alone in one epoch of so many; 0 off")


class NodeMask(Separating):
    Config = NodeMaskConfig
    networks = 2

    def __init__(self, config: NodeMaskConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.separator = self.make_gnn(config.separator_layers)
        self.scorer = self.make_scorer()
        self.encoder = self.make_gnn()
        self.mlp = wide_mlp(config.width, 1, config.norm)
        self.predictor = self.make_predictor()

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting)
        if setting.tuned:
            values |= {"separator_layers": 3, "temperature": 1.0, "size_target": 0.0, "size_weight": 0.3, "mask_messages": True, "grounded": False}
        return values

    def first_selectable_epoch(self):
        return self.config.epochs // 2 if self.config.warm else 0

    def make_scorer(self) -> nn.Module:
        return wide_mlp(self.config.width, 1, self.config.norm, self.config.head_dropout)

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        for_separator, for_encoder = h.chunk(2, 1)
        if self.config.share:
            z = self.separator(for_separator, graphs, edge_weight) if self.config.aux else self.encoder(for_encoder, graphs, edge_weight)
            logits = self.mlp(z.detach() if self.config.detach else z)[:, 0]
        else:
            logits = self.scorer(self.separator(for_separator, graphs, edge_weight))[:, 0]
        mask = scores = logits.sigmoid()
        if self.training and self.config.temperature:
            mask = ((logits + torch.rand_like(logits).logit(1e-6)) / self.config.temperature).sigmoid()
        if self.training and self.config.neg != 1:
            w = torch.where((graphs.y == 1).any(1), 1.0, self.config.neg)[graphs.graph_of_node]
            mask = mask * w + (mask * (1 - w)).detach()
        kept = {"mask": mask, "logits": logits}
        if self.config.share:
            kept["nodes"] = z
        if self.config.bg:
            c = self.config
            keep = c.bge
            if self.training:
                rate = torch.rand(len(graphs)) * (c.bg - c.bg0) + c.bg0
                keep = (torch.rand(graphs.num_nodes) < rate[graphs.graph_of_node]).float()
            mask = keep + (1 - keep) * mask
        if not self.config.mask_messages:
            kept["nodes"] = z if self.config.share else self.encoder(for_encoder, graphs, edge_weight)
            rationale = self.pool(kept["nodes"], graphs, mask)
            return Output(self.predictor(rationale), scores, None, rationale, kept)
        g = self.config.grounded
        with frozen(*([self.encoder] + [self.predictor] * (not self.config.free_head)) * g):
            rationale = self.masked(graphs, for_encoder.detach() if g and self.training else for_encoder, mask, edge_weight)
            return Output(self.predictor(rationale), scores, None, rationale, kept)

    def masked(self, graphs, h, mask, edge_weight=None):
        weight = product(mask[graphs.edge_index[0]], edge_weight)
        return self.pool(self.encoder(h, graphs, weight), graphs, mask)

    def nodes(self, graphs, h, out):
        if "nodes" not in out.kept:
            weight = None
            if self.config.grounded and self.training:
                rate = torch.rand(len(graphs)) * (1.2 - self.config.min_keep) + self.config.min_keep
                keep = (torch.rand(graphs.num_nodes) < rate[graphs.graph_of_node]).float()
                out.kept["random"] = keep
                weight = keep[graphs.edge_index[0]]
            out.kept["nodes"] = self.encoder(h.chunk(2, 1)[1], graphs, weight)
        return out.kept["nodes"]

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        return self.pool(self.nodes(graphs, h, out), graphs, out.kept.get("random"))

    def rest(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        return self.pool(self.nodes(graphs, h, out), graphs, product(1 - out.kept["mask"], out.kept.get("random")))

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        c, m = self.config, out.node_scores
        s, d = graphs.edge_index
        def necessity():
            with frozen(self.encoder, self.predictor):
                o = self.predictor(self.masked(graphs, h.chunk(2, 1)[1].detach(), 1 - out.kept["mask"]))
            return self.task.label_score(o, graphs.y).sigmoid().mean()
        def info():
            import math
            r = c.size_target + (0.8 - c.size_target) * (max(0, 1 - self.epoch / (c.warm * c.epochs)) if c.warm else 0)
            z = out.kept["logits"]; F = torch.nn.functional
            if c.rev:
                return F.binary_cross_entropy_with_logits(z, torch.full_like(z, r))
            return (m * (F.logsigmoid(z) - math.log(r)) + (1 - m) * (F.logsigmoid(-z) - math.log(1 - r))).mean()
        return super().losses(graphs, h, out) | weighted(
            info=(c.info, info),
            size=(c.size_weight * (min(1, (self.epoch / (c.warm * c.epochs))**2) if c.warm else 1), lambda: (graphs.mean_nodes(out.kept["mask"]) - c.size_target).abs().mean()),
            smoothness=(c.smoothness_weight, lambda: (m[s] - m[d]).square().mean()),
            floor=(c.mask_floor, lambda: out.kept["logits"].square().mean()),
            necessity=(c.necessity_weight, necessity),
            grounding=(c.grounded or c.share, lambda: self.task.loss(self.predictor(self.whole(graphs, h, out)), graphs.y)),
        )
