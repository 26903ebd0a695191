"""PyTorch Geometric's PGExplainer (Luo et al. 2020): one network learns to mask every graph."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain import ExplainerConfig, ModelConfig, PGExplainer
from torch_geometric.nn import MessagePassing

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Run, Scores, Target
from explainkit.explainers.noise import seeded_libraries
from explainkit.models.base import Model, NotApplicable
from explainkit.models.hooks import intercepting, last_node_layer

_BATCH_SIZE = 32
_EDGE_SIZE = 0.005


class _Tap(MessagePassing):
    """The layer that the library reads node representations from and puts its edge mask in."""

    def forward(self, nodes: Tensor) -> Tensor:
        return nodes


class _Shim(nn.Module):
    """One batch of any model, in the form of the PyTorch Geometric model that the library needs."""

    def __init__(self, model: Model, graphs: Graphs, target: Target) -> None:
        super().__init__()
        self.model, self.graphs, self.target, self.tap = model, graphs, target, _Tap()
        read: list[Tensor] = []

        def keep(nodes: Tensor) -> Tensor:
            read.append(nodes.clone())
            return nodes

        with torch.no_grad():
            self.h = model.embed(graphs)
            if (found := last_node_layer(model, graphs, self.h)) is None:
                raise NotApplicable("the model has no message-passing layer")
            with intercepting(*found, keep):
                original = self._score(None)
        self.nodes = read[0].float()
        self.goal = original if model.task.kind == "regression" else torch.ones_like(original)

    def _score(self, weights: Tensor | None) -> Tensor:
        task, column = self.model.task, self.target.column
        out = self.model.predict(self.graphs, self.h, weights)
        return task.score(out, column, self.target.kept) / (task.scale[column] if task.scale else 1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        self.tap(self.nodes)
        return self._score(self.tap._edge_mask.sigmoid()) if self.tap.explain else self.goal


def fit(model: Model, graphs: Graphs, target: Target, run: Run) -> Any:
    """Train the mask network for `budget` epochs."""
    graphs = model.prepare(graphs)
    if refusal := model.why_no_edge_weights(graphs):
        raise NotApplicable(f"it needs edge masks, and {refusal}")
    shims, first = [], 0
    for batch in graphs.batches(_BATCH_SIZE):
        part = target.take(slice(first, first := first + len(batch)), graphs.device)
        shims += [_Shim(model, batch, part)] if batch.num_edges else []
    if not shims:
        raise NotApplicable("the graphs have no edges to learn from")
    mode = "regression" if model.task.kind == "regression" else "binary_classification"
    with seeded_libraries(run.seed, graphs.device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
        # The library adds up the size penalty over a batch, but averages the prediction loss.
        algorithm = PGExplainer(run.budget, edge_size=_EDGE_SIZE / _BATCH_SIZE, edge_ent=0.01)
        algorithm.to(graphs.device).connect(
            ExplainerConfig("phenomenon", edge_mask_type="object"),
            ModelConfig(mode, "graph", "raw"),
        )
        for epoch in range(run.budget):
            for shim in shims:
                algorithm.train(epoch, shim, shim.h, shim.graphs.edge_index, target=shim.goal)
    return algorithm


def pgexplainer(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    shim = _Shim(model, graphs, target)
    mask = run.fitted(shim, shim.h, graphs.edge_index, target=shim.goal).edge_mask
    edges = graphs.pairs.mean_of_edges(mask.detach())
    return Scores(graphs.pairs.mean_at_nodes(edges, graphs.num_nodes), edges)


PGEXPLAINER = Explainer(pgexplainer, signed=False, stochastic=True, budget=20, costly=True, fit=fit)
