"""C2R: Cooperative Classification and Rationalization for Graph Generalization (Yue et al. 2024).

A classification module is trained beside a rationale method, which may be C2R's own (Eqs. 9-12) or
any other `Separating` one. The rationale method's leftovers become the classifier's environments,
and the classifier's representation guides the rationale.
"""

import math
from dataclasses import dataclass, make_dataclass, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import (
    REPLAYABLE,
    Losses,
    Method,
    Output,
    Separating,
    replayable,
    weighted,
)
from explainkit.methods.clustering import k_means
from explainkit.methods.config import Config, setting
from explainkit.methods.node_mask import NodeMask
from explainkit.methods.presets import Setting
from explainkit.nn.heads import Predictor
from explainkit.nn.layers import relu_mlp
from explainkit.nn.twins import is_looked_up, mark_looked_up


@dataclass(frozen=True)
class CooperationConfig(Config):
    environments: int = setting(3, "clusters of non-rationales, k", 1)
    counterfactual_weight: float = setting(1.0, "lambda_cou")
    cycle_weight: float = setting(0.01, "lambda_cycle")
    distillation_weight: float = setting(1.0, "lambda_dis")
    alignment: str = setting("infonce", "distillation loss", choices=("infonce", "kl", "mse"))
    contrast_temperature: float = setting(0.2, "divides InfoNCE's cosine similarities", 1e-3)
    share_encoder: bool = setting(False, "the classifier reuses a network of the rationale module")


@replayable
class GumbelRationale(NodeMask):
    """C2R's own rationalization module (Eqs. 9-12 and 15)."""

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        if setting.tuned:
            return super().preset(setting)
        sparsity = {"molhiv": 0.1, "molsider": 0.5, "moltoxcast": 0.5, "molbbbp": 0.5}
        return super().preset(setting) | {
            "scorer": "linear",
            "temperature": 1.0,
            "size_weight": 0.01,
            "size_target": sparsity.get(setting.dataset, 0.4),
        }


class Cooperative(Method):
    """L = L_X + L_ori + l_cou L_cou - l_cycle L_cycle - l_dis L_dis (Eq. 16), X being `Inner`."""

    Inner: ClassVar[type[Separating]]
    centres: Tensor

    def __init__(self, config: Any, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.inner = self.Inner(config, features, task)
        self.embedding = self.inner.embedding
        self.generator = relu_mlp(2 * config.width, config.width, config.width)
        self.register_buffer("centres", torch.zeros(config.environments, config.width))
        if not config.share_encoder:
            self.classifier_embedding = self.make_embedding()
            self.classifier_encoder = self.make_gnn()
        self.own_predictor = self.make_predictor() if self.Inner.reads_rest else None

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = cls.Inner.preset(setting) | {"environments": setting.pick(3, 10, 10)}
        if setting.tuned:
            values |= {"share_encoder": True, "distillation_weight": 0.01}
        return values

    @property
    def predictor(self) -> Predictor:
        """Phi, which both modules share."""
        return self.own_predictor or self.inner.predictor

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        out: Output = self.inner(graphs, h, edge_weight)
        return replace(out, logits=self.predictor(out.rationale)) if self.own_predictor else out

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        config, y, predictor = self.config, graphs.y, self.predictor
        own_losses = self.inner.losses(graphs, h, out)
        whole = self.whole(graphs, h, out)
        with torch.no_grad():
            self.collected.append(self.inner.rest(graphs, h, out).detach())
        own = self.environment_of(self.collected[-1])
        moved = self.generate(whole, self.other_environment(own))
        return own_losses | weighted(
            rationale=(self.Inner.reads_rest, lambda: self.task.loss(out.logits, y)),
            original=("original" not in own_losses, lambda: self.task.loss(predictor(whole), y)),
            counterfactual=(
                config.counterfactual_weight,
                lambda: self.task.loss(predictor(moved), y),
            ),
            cycle=(
                config.cycle_weight,
                lambda: -self.information(self.generate(moved, own), whole),
            ),
            distillation=(config.distillation_weight, lambda: self.misalignment(out, whole)),
        )

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        """[G, d] h_en (Eq. 4)."""
        if self.config.share_encoder:
            return self.inner.whole(graphs, h, out)
        embedded = self.classifier_embedding(graphs)
        if is_looked_up(h, graphs):
            mark_looked_up(embedded, graphs)
        return self.pool(self.classifier_encoder(embedded, graphs), graphs)

    def generate(self, representation: Tensor, environment: Tensor) -> Tensor:
        """[G, d], [G] -> [G, d]: EG(h, e), the graph moved to an environment (Eq. 5)."""
        moved: Tensor = self.generator(torch.cat([representation, self.centres[environment]], 1))
        return moved

    def environment_of(self, rest: Tensor) -> Tensor:
        """[G, d] -> [G] the nearest centre."""
        return (rest[:, None] - self.centres).square().sum(2).argmin(1)

    def other_environment(self, own: Tensor) -> Tensor:
        """[G] uniform over the environments that are not `own`, if there are any."""
        count = self.config.environments
        return (own + torch.randint_like(own, 1, max(count, 2))) % count

    def information(self, first: Tensor, second: Tensor) -> Tensor:
        """InfoNCE's lower bound on I(first; second), with the batch as negatives."""
        cosines = F.normalize(first, dim=1) @ F.normalize(second, dim=1).T
        matches = (cosines / self.config.contrast_temperature).log_softmax(1).diagonal()
        return matches.mean() + math.log(len(first))

    def misalignment(self, out: Output, whole: Tensor) -> Tensor:
        """-I(h_r; h_en) (Eq. 13), or one of the paper's two alternatives."""
        assert out.rationale is not None
        if self.config.alignment == "mse":
            return F.mse_loss(out.rationale, whole)
        if self.config.alignment == "kl":
            student, teacher = out.rationale.log_softmax(1), whole.log_softmax(1)
            return F.kl_div(student, teacher, reduction="batchmean", log_target=True)
        return -self.information(out.rationale, whole)

    def other_logits(self, graphs: Graphs, h: Tensor, out: Output) -> dict[str, Tensor]:
        return {"classifier": self.predictor(self.whole(graphs, h, out))}

    def environments(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        return self.environment_of(self.inner.rest(graphs, h, out))

    @torch.no_grad()
    def start_training(self, graphs: Graphs) -> None:
        """The first environments come from the untrained separator (Section 4.4)."""
        for batch in graphs.batches(max(self.config.batch_size, 256)):
            h = self.embed(batch)
            self.collected.append(self.inner.rest(batch, h, self(batch, h)))
        self._induce_environments()

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.inner.start_epoch(epoch)

    def end_epoch(self) -> None:
        self.inner.end_epoch()
        self._induce_environments()

    def resting(self) -> list[nn.Module]:
        return self.inner.resting()

    def first_selectable_epoch(self) -> int:
        return self.inner.first_selectable_epoch()

    def _induce_environments(self) -> None:
        """Eq. 14, on the non-rationales of all training graphs as the steps computed them."""
        rests, self.collected = torch.cat(self.collected), []
        self.centres.copy_(k_means(rests, self.config.environments)[0])


def cooperative(inner: type[Separating]) -> type[Cooperative]:
    """The method that trains `inner` as C2R's rationalization module."""
    name = f"{inner.__name__}C2R"
    config = make_dataclass(
        f"{name}Config", [], bases=(CooperationConfig, inner.Config), frozen=True
    )
    members = {"Inner": inner, "Config": config, "no_regression": inner.no_regression}
    kind = type(name, (Cooperative,), members)
    return replayable(kind) if inner in REPLAYABLE else kind


C2R = cooperative(GumbelRationale)
