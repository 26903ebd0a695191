"""The plain classifier: an encoder, a readout and a head. It has no rationale of its own."""

from typing import Any

from torch import Tensor

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.methods.base import Method, Output, replayable
from explainkit.methods.config import Config
from explainkit.methods.presets import Setting


@replayable
class Plain(Method):
    has_rationale = False

    def __init__(self, config: Config, features: Features, task: Task) -> None:
        super().__init__(config, features, task)
        self.encoder = self.make_gnn()
        self.predictor = self.make_predictor()

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        return super().preset(setting) | {"virtual_node": setting.many_labels}

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        nodes = self.encoder(h, graphs, edge_weight)
        return Output(self.predictor(self.pool(nodes, graphs)))
