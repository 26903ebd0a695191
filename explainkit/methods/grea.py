"""GREA: Graph Rationalization with Environment-based Augmentations (Liu et al. 2022)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.methods.base import Losses, Output, replayable, weighted
from explainkit.methods.config import setting
from explainkit.methods.node_mask import NodeMask, NodeMaskConfig
from explainkit.methods.presets import Setting

# What the code of GREA, and that of graph DARE which builds on it, sets on every data set.
ALTERNATING = {"pooling": "sum", "separator_period": 4, "size_weight": 1.0}
_SIZES = {"molhiv": 0.1, "molbbbp": 0.2, "molbace": 0.55, "molsider": 0.65, "moltoxcast": 0.7}


@dataclass(frozen=True)
class GREAConfig(NodeMaskConfig):
    replacement_weight: float = setting(1.0, "weight of the loss on r_i + e_j")


@replayable
class GREA(NodeMask):
    """L = l(f(r_i), y_i) + mean over all i and j of l(f(r_i + e_j), y_i) + L_sp."""

    Config = GREAConfig

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        values = super().preset(setting)
        size = _SIZES.get(setting.dataset, 0.4)
        return values if setting.tuned else values | ALTERNATING | {"size_target": size}

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        def replacement() -> Tensor:
            assert out.rationale is not None
            pairs = out.rationale[:, None] + self.rest(graphs, h, out)
            return self.task.loss(self.predictor(pairs), graphs.y[:, None])

        terms = weighted(replacement=(self.config.replacement_weight, replacement))
        return super().losses(graphs, h, out) | terms
