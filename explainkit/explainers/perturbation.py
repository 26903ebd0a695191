"""Captum's perturbation methods. A hidden node has the average embedding and no edges."""

from collections.abc import Callable

import torch
from captum.attr import FeatureAblation, ShapleyValueSampling
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Objective, Run, Scores, Target
from explainkit.explainers.noise import seeded_libraries
from explainkit.models.base import Model


def _with_nodes(objective: Objective) -> Callable[[Tensor], Tensor]:
    """The objective of one graph as a function of which nodes are present, [S, n] -> [S]."""

    def evaluate(present: Tensor) -> Tensor:
        h = torch.lerp(objective.baseline, objective.h, present[:, :, None])
        ends = objective.graphs.pairs.ends
        return objective(h, present[:, ends].prod(1) if objective.weighs_edges else None)

    return evaluate


def occlusion(model: Model, graph: Graphs, target: Target, run: Run) -> Scores:
    """f(graph) - f(graph with one node, or one edge, hidden)."""
    objective = Objective(model, graph, target)

    def ablate(function: Callable[[Tensor], Tensor], count: int) -> Tensor:
        attribution: Tensor = FeatureAblation(function).attribute(
            objective.h.new_ones(1, count), perturbations_per_eval=objective.variants_per_pass
        )
        return attribution[0]

    def with_edges(weights: Tensor) -> Tensor:
        return objective(objective.h.expand(len(weights), -1, -1), weights)

    edges = ablate(with_edges, len(graph.pairs)) if objective.weighs_edges else None
    return objective.scores(ablate(_with_nodes(objective), graph.num_nodes), edges)


def shapley(model: Model, graph: Graphs, target: Target, run: Run) -> Scores:
    """A node's gain when nodes are added in a random order, averaged over `budget` orders."""
    objective = Objective(model, graph, target)
    with seeded_libraries(run.seed, graph.device):
        nodes = ShapleyValueSampling(_with_nodes(objective)).attribute(
            objective.h.new_ones(1, graph.num_nodes),
            n_samples=run.budget,
            perturbations_per_eval=objective.variants_per_pass,
        )[0]
    return Scores(nodes, nodes[graph.pairs.ends].mean(0))


OCCLUSION = Explainer(occlusion, signed=True, costly=True, per_graph=True)
SHAPLEY = Explainer(shapley, signed=True, stochastic=True, budget=16, costly=True, per_graph=True)
