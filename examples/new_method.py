"""A method and an explainer of one's own.

explainkit train gated spmotif --plugin examples/new_method.py
explainkit report ckpt.pt --plugin examples/new_method.py --explainers rationale,degree
"""

from dataclasses import dataclass

import torch

import explainkit


@explainkit.register_method("gated")
class Gated(explainkit.Method):
    """One network gates its own nodes before pooling, and pays for every open gate."""

    @dataclass(frozen=True)
    class Config(explainkit.Method.Config):
        gate_cost: float = 0.05

    def __init__(self, config, features, task):
        super().__init__(config, features, task)
        self.encoder = self.make_gnn()
        self.gate = torch.nn.Linear(config.width, 1)
        self.predictor = self.make_predictor()

    def forward(self, graphs, h, edge_weight=None):
        nodes = self.encoder(h, graphs, edge_weight)
        gates = self.gate(nodes)[:, 0].sigmoid()
        logits = self.predictor(self.pool(nodes, graphs, gates))
        return explainkit.Output(logits, node_scores=gates)

    def losses(self, graphs, h, out):
        return {
            "prediction": self.task.loss(out.logits, graphs.y),
            "gates": self.config.gate_cost * out.node_scores.mean(),
        }


@explainkit.register_explainer("degree")
def degree(model, graphs, target):
    """Each node's number of neighbours: a control that ignores the model."""
    return graphs.in_degree


if __name__ == "__main__":
    model = explainkit.train("gated", "spmotif", graphs=600, epochs=6)
    figures = explainkit.evaluate(model, explainers=["rationale", "degree"], limit=50)
    print("accuracy:", figures["prediction"]["accuracy"])
