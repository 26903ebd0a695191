"""CoCo: Combine and Compare, graph rationale learning with conditional non-rationale sampling."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError
from explainkit.methods.base import Losses, Output, replayable, weighted
from explainkit.methods.config import setting
from explainkit.methods.node_mask import NodeMask, NodeMaskConfig
from explainkit.methods.presets import Setting


@dataclass(frozen=True)
class CoCoConfig(NodeMaskConfig):
    mixture_weight: float = setting(0.3, "alpha")
    order_weight: float = setting(1.0, "beta")
    mixture_samples: int = setting(8, "non-rationales mixed with each rationale, K_d", 1)
    mixture_sampling: str = setting("diverse", "their weights", choices=("diverse", "random"))
    order_sampling: str = setting("hard", "the compared ones", choices=("hard", "random"))
    window_low: float = setting(10.0, "first lower percentile of hardness, p_l", 0, 100)
    window_high: float = setting(90.0, "upper percentile of hardness, p_u", 0, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window_low > self.window_high:
            raise ExplainkitError("The setting window_low exceeds window_high. Lower it.")


@replayable
class CoCo(NodeMask):
    """L = L_R + alpha L_M + beta L_P (Eq. 13)."""

    Config = CoCoConfig
    lower_percentile: Tensor

    def __init__(self, config: CoCoConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        low = torch.tensor(config.window_low, dtype=torch.float64)
        self.register_buffer("lower_percentile", low, persistent=False)

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting) | {"mixture_samples": setting.pick(8, 8, 16)}
        if setting.tuned:
            # At full weight the partial order is won by leaving nothing outside the rationale.
            return values | {"order_weight": 0.1}
        return values | {
            "layers": 5,
            "separator_layers": 5,
            "width": setting.pick(64, 32, 128),
            "pooling": "sum",
            "dropout": setting.pick(0.0, 0.0, 0.5),
            "head_dropout": 0.0,
            "weight_decay": 0.0,
            "schedule": "constant",
            "batch_size": 256,
            "epochs": setting.pick(30, 30, 400),
            "patience": setting.pick(10, 10, 40),
            "learning_rate": setting.pick(5e-3, 1e-2, 1e-3),
        }

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        rationale, rest, y = out.rationale, self.rest(graphs, h, out), graphs.y
        assert rationale is not None
        return super().losses(graphs, h, out) | weighted(
            mixture=(self.config.mixture_weight, lambda: self.mixture_loss(rationale, rest, y)),
            partial_order=(self.config.order_weight, lambda: self.order_loss(out, rest, y)),
        )

    def sample_partners(self, rest: Tensor) -> Tensor:
        """[G, K] distinct graphs of the batch, for each graph."""
        draws = torch.rand(len(rest), len(rest), device=rest.device)
        return draws.topk(min(self.config.mixture_samples, len(rest)), 1).indices

    def mixture_loss(self, rationale: Tensor, rest: Tensor, y: Tensor) -> Tensor:
        """Eq. 10: the loss of r_i + e_j, weighted by the diversity 1 - softmax_j cos(e_i, e_j)."""
        partners = self.sample_partners(rest)
        count = partners.shape[1]
        weights = rest.new_ones(partners.shape)
        if self.config.mixture_sampling == "diverse" and count > 1:
            diversity = 1 - _cosines(rest, rest).gather(1, partners).softmax(1)
            weights = count * diversity / diversity.sum(1, keepdim=True)
        mixed = self.predictor.of_sums(rationale, rest, partners)
        losses = self.task.entry_losses(mixed, y[:, None])
        return self.task.labelled_mean(losses * weights[:, :, None], y[:, None])

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        config = self.config
        span = config.window_high - config.window_low
        self.lower_percentile.fill_(config.window_low + span * epoch / config.epochs)

    def hard_rivals(self, rationale: Tensor, rest: Tensor) -> Tensor:
        """Eq. 12: [G] random non-rationales whose hardness cos(r_i, e_j) is in the window."""
        count = len(rest)
        end = max(math.floor(count * self.config.window_high / 100), 1)
        start = (count * self.lower_percentile / 100).long().clamp(max=end - 1)
        ranks = start + _random_below(end - start, len(rationale))
        # Eq. 11's softmax keeps the order of the cosines, and only their order matters here.
        return _cosines(rationale, rest).argsort(dim=1, stable=True).gather(1, ranks[:, None])[:, 0]

    def order_loss(self, out: Output, rest: Tensor, y: Tensor) -> Tensor:
        """Eq. 8: -log sigmoid(score(r_i) - score(e_j)), both scored for graph i's label."""
        assert out.rationale is not None
        if self.config.order_sampling == "hard":
            rivals = self.hard_rivals(out.rationale, rest)
        else:
            rivals = torch.randint(len(rest), (len(rest),), device=rest.device)
        # One batch for both sides: normalised apart, their difference would be erased.
        own, others = self.predictor(torch.stack([out.rationale, rest]))
        others = others.index_select(0, rivals)
        margin = self.task.label_score(own, y) - self.task.label_score(others, y)
        return self.task.labelled_mean(-F.logsigmoid(margin), y)


def _random_below(limit: Tensor, count: int) -> Tensor:
    """[count] uniform whole numbers. A replayed step cannot read `limit` on the host."""
    if limit.is_cpu:
        return torch.randint(int(limit), (count,), device=limit.device)
    return torch.randint(2**31, (count,), device=limit.device) % limit


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    return F.normalize(first.detach(), dim=1) @ F.normalize(second.detach(), dim=1).T
