"""What C2R, CoCo, GREA and DARE share: a separator masks nodes, and a predictor reads those.

The papers apply the mask after message passing, under a penalty on its mean. Such a mask can sit
anywhere within reach of the evidence, or encode the label by its own pattern. The settings from
`prior_weight` down, which the tuned preset uses, close those loopholes; docs/methods.md says how.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Output, Separating, weighted
from explainkit.methods.config import Config, setting
from explainkit.methods.masks import at_ends, relaxed_sample
from explainkit.methods.presets import Setting
from explainkit.nn.backbones import product
from explainkit.nn.fused import run_head
from explainkit.nn.layers import wide_mlp

_FIRST_PRIOR = 0.8


@dataclass(frozen=True)
class NodeMaskConfig(Config):
    separator_layers: int = setting(2, "layers of the separator", 1, 64)
    scorer: str = setting("mlp", "from the separator to the mask", choices=("linear", "mlp"))
    temperature: float = setting(0.0, "of the mask's Gumbel noise in training; 0 for no noise")
    size_target: float = setting(0.4, "share of nodes that the rationale should hold", 0, 1)
    size_weight: float = setting(0.0, "weight of |mean mask - size_target|, lambda_sp")
    separator_period: int = setting(0, "the separator trains alone, once in so many epochs; 0: off")
    prior_weight: float = setting(0.0, "weight that draws each node's mask towards size_target")
    prior_warmup: float = setting(
        0.0, "share of training in which that target falls from 0.8", 0, 1
    )
    smoothness_weight: float = setting(0.0, "weight of the mask's differences across edges")
    mask_messages: bool = setting(False, "the mask also scales the messages that a node sends")
    supervise_separator: bool = setting(False, "the separator's network also predicts the label")
    noiseless_share: float = setting(0.0, "training graphs that get the mask without noise", 0, 1)
    negative_gradient: float = setting(1.0, "how much negative graphs teach the mask", 0, 1)


class NodeMask(Separating):
    """h_r = READOUT(M * H) and h_n = READOUT((1 - M) * H), with M from a separator network."""

    Config = NodeMaskConfig
    networks = 2
    prior_rate: Tensor

    def __init__(self, config: NodeMaskConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        # A separator that saw the whole graph could spell out the label on any node.
        self.separator = self.make_gnn(config.separator_layers, local=True)
        # A softmax over two logits (C2R's Eq. 9) is the sigmoid of one, their difference.
        self.scorer: nn.Module = (
            nn.Linear(config.width, 1)
            if config.scorer == "linear"
            else wide_mlp(config.width, 1, config.norm, config.head_dropout)
        )
        self.encoder = self.make_gnn()
        self.predictor = self.make_predictor(fused=True)
        rate = torch.tensor(self._prior_rate(), dtype=torch.float64)
        self.register_buffer("prior_rate", rate, persistent=False)

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting)
        if not setting.tuned:
            return values
        values |= {"separator_layers": 3, "supervise_separator": True, "prior_warmup": 0.3}
        if setting.domain != "molecules":
            return values | {
                "scorer": "linear",
                "temperature": 0.3,
                "size_target": setting.pick(0.02, 0.2, None),
                "prior_weight": 0.02,
                "smoothness_weight": 0.02,
            }
        return values | {
            "temperature": 1.0,
            "size_target": 0.3,
            "prior_weight": 0.1,
            "mask_messages": True,
            "virtual_node": setting.many_labels,
            "noiseless_share": 0.5,
            # Where positives are the norm, the evidence more likely lies in the negatives.
            "negative_gradient": 0.2 if setting.positive_share < 0.7 else 1.0,
        }

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        config = self.config
        for_separator, for_encoder = h.chunk(2, 1)
        context = self.separator(for_separator, graphs, edge_weight)
        logits = run_head(self.scorer, context, graphs.padding).squeeze(1)
        mask = scores = logits.sigmoid()
        if self.training:
            mask = self.training_mask(graphs, logits)
        sent = mask.index_select(0, graphs.edge_index[0]) if config.mask_messages else None
        nodes = self.encoder(
            for_encoder, graphs, product(sent, edge_weight), mask if config.mask_messages else None
        )
        kept = {"mask": mask, "mask_logits": logits}
        if config.supervise_separator or not config.mask_messages:
            kept["unmasked"] = context if config.supervise_separator else nodes
        rationale = self.pool(nodes, graphs, mask)
        return Output(self.predictor(rationale), scores, None, rationale, kept)

    def training_mask(self, graphs: Graphs, logits: Tensor) -> Tensor:
        """[N] a sample of the mask (C2R's Eq. 10)."""
        config = self.config
        mask = (
            relaxed_sample(logits, config.temperature) if config.temperature else logits.sigmoid()
        )
        if config.noiseless_share:
            # These graphs show the predictor what it will meet in use; they do not train the mask.
            noiseless = torch.rand(len(graphs), device=graphs.device) < config.noiseless_share
            mask = torch.where(noiseless[graphs.graph_of_node], logits.detach().sigmoid(), mask)
        if config.negative_gradient == 1 or not self.task.is_binary:
            return mask
        share = torch.where((graphs.y == 1).any(1), 1.0, config.negative_gradient)
        return torch.lerp(mask.detach(), mask, share.to(mask.dtype)[graphs.graph_of_node])

    def unmasked(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        """[N, d] node representations that no mask has touched."""
        if "unmasked" not in out.kept:
            out.kept["unmasked"] = self.encoder(h.chunk(2, 1)[1], graphs)
        return out.kept["unmasked"]

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        if "whole" not in out.kept:
            out.kept["whole"] = self.pool(self.unmasked(graphs, h, out), graphs)
        return out.kept["whole"]

    def rest(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        if "rest" not in out.kept:
            out.kept["rest"] = self.pool(
                self.unmasked(graphs, h, out), graphs, 1 - out.kept["mask"]
            )
        return out.kept["rest"]

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        config, shaping = self.config, self.separator_trains
        return super().losses(graphs, h, out) | weighted(
            size=(
                config.size_weight * shaping,
                lambda: self.size_penalty(graphs, out.kept["mask"]),
            ),
            prior=(
                config.prior_weight * shaping,
                lambda: self.prior_penalty(graphs, out.kept["mask_logits"]),
            ),
            smoothness=(config.smoothness_weight * shaping, lambda: self.roughness(graphs, out)),
            original=(
                config.supervise_separator,
                lambda: self.task.loss(self.predictor(self.whole(graphs, h, out)), graphs.y),
            ),
        )

    def size_penalty(self, graphs: Graphs, mask: Tensor) -> Tensor:
        """The mean over graphs of |mean mask - target| (C2R's Eq. 15)."""
        return (graphs.mean_nodes(mask) - self.config.size_target).abs().mean()

    def prior_penalty(self, graphs: Graphs, logits: Tensor) -> Tensor:
        """Cross-entropy from the target rate to each node's. Its gradient survives saturation."""
        rates = self.prior_rate.to(logits.dtype).expand_as(logits)
        if (padding := graphs.padding) is None:
            return F.binary_cross_entropy_with_logits(logits, rates)
        total = F.binary_cross_entropy_with_logits(logits, rates, padding.real, reduction="sum")
        return total / padding.count

    @staticmethod
    def roughness(graphs: Graphs, out: Output) -> Tensor:
        assert out.node_scores is not None
        source, destination = at_ends(out.node_scores, graphs)
        # Filler edges are loops, which add nothing to the total.
        total = (source - destination).square().sum()
        if graphs.padding is None:
            return total / max(graphs.num_edges, 1)
        return total / graphs.padding.real[graphs.edge_index[0]].sum().clamp(min=1)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.prior_rate.fill_(self._prior_rate())

    def _prior_rate(self) -> float:
        config = self.config
        warmup = config.prior_warmup * config.epochs
        early = max(1 - self.epoch / warmup, 0) if warmup else 0
        return float(config.size_target + early * (_FIRST_PRIOR - config.size_target))

    @property
    def separator_trains(self) -> bool:
        period = self.config.separator_period
        return period < 2 or bool(self.epoch % period == 0)

    def resting(self) -> list[nn.Module]:
        if self.config.separator_period < 2:
            return []
        if self.separator_trains:
            return [self.embedding[1], self.encoder, self.predictor]
        return [self.embedding[0], self.separator, self.scorer]
