"""DARE: Disentanglement-Augmented Rationale Extraction (Yue et al. 2022), on graphs."""

import math
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Losses, Output, frozen, replayable, weighted
from explainkit.methods.config import setting
from explainkit.methods.grea import ALTERNATING
from explainkit.methods.node_mask import NodeMask, NodeMaskConfig
from explainkit.methods.presets import Setting


@dataclass(frozen=True)
class DAREConfig(NodeMaskConfig):
    information_weight: float = setting(1e-3, "weight of the estimate of I(r; e), lambda_MI")


class Critic(nn.Module):
    """T_ij = softplus(MLP([r_i; e_j])): [G, d], [G, d] -> [G, G]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_rationale = nn.Linear(width, width)
        self.of_rest = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, 1)

    def forward(self, rationale: Tensor, rest: Tensor) -> Tensor:
        hidden = self.of_rationale(rationale)[:, None] + self.of_rest(rest)
        return F.softplus(self.output(hidden.relu()))[:, :, 0]


def lower_bound(scores: Tensor) -> Tensor:
    """I_NCE = mean_i T_ii - mean_j log mean_i exp T_ij."""
    return scores.diagonal().mean() - scores.logsumexp(0).mean() + math.log(len(scores))


def upper_estimate(scores: Tensor) -> Tensor:
    """CLUB_NCE = mean_i T_ii - mean_ij T_ij."""
    return scores.diagonal().mean() - scores.mean()


@replayable
class DARE(NodeMask):
    """The critic maximises I_NCE, and the model minimises l + lambda_MI CLUB_NCE + L_sp.

    The two terms reach disjoint parameters, so one Adam step serves both.
    """

    Config = DAREConfig

    def __init__(self, config: DAREConfig, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.critic = Critic(config.width)

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting) | {"information_weight": setting.pick(1e-3, 1e-3, 1e-2)}
        sparsity = {
            "size_target": 0.1 if setting.dataset == "molhiv" else 0.5,
            "size_weight": setting.pick(1.0, 1.0, 1e-2),
        }
        return values if setting.tuned else values | ALTERNATING | sparsity

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        rationale, rest, weight = (
            out.rationale,
            self.rest(graphs, h, out),
            self.config.information_weight,
        )
        assert rationale is not None

        def information() -> Tensor:
            with frozen(self.critic):
                return upper_estimate(self.critic(rationale, rest))

        return super().losses(graphs, h, out) | weighted(
            critic=(
                weight > 0,
                lambda: -lower_bound(self.critic(rationale.detach(), rest.detach())),
            ),
            information=(weight, information),
        )
