"""Captum's gradient methods, over node embeddings and edge weights together."""

import torch
from captum.attr import GradientShap, InputXGradient, IntegratedGradients, Saliency

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Objective, Run, Scores, Target
from explainkit.explainers.noise import node_noise, seeded_libraries
from explainkit.models.base import Model
from explainkit.runtime import derive_seed


def integrated_gradients(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """(x - b) * integral of df/dx from b to x (Sundararajan et al. 2017), by Gauss-Legendre."""
    objective = Objective(model, graphs, target)
    per_pass = objective.variants_per_pass
    attributions = IntegratedGradients(objective).attribute(
        objective.inputs(),
        objective.baselines(),
        method="gausslegendre",
        n_steps=run.budget,
        internal_batch_size=per_pass if per_pass < run.budget else None,
    )
    scores = objective.additive_scores(attributions)
    scores.completeness = objective.completeness_error(scores.nodes)
    return scores


def saliency(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """The Euclidean norm of df/dx per node, and its absolute value per edge."""
    objective = Objective(model, graphs, target)
    nodes, *edges = Saliency(objective).attribute(objective.inputs())
    return objective.scores(nodes[0].norm(dim=1), edges[0][0] if edges else None)


def input_x_gradient(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """x * df/dx (Shrikumar et al. 2017)."""
    objective = Objective(model, graphs, target)
    return objective.additive_scores(InputXGradient(objective).attribute(objective.inputs()))


def gradient_shap(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """The mean of (x - b) * df/dx at a random point between b and x (Lundberg and Lee 2017).

    Each baseline b has no messages, and gives every node the embedding of a random node of its
    graph. Samples are drawn one per call, so that they do not depend on the batch's size.
    """
    objective = Objective(model, graphs, target)
    inputs, (_, *no_messages) = objective.inputs(), objective.baselines()
    first, size = graphs.node_ptr[graphs.graph_of_node], graphs.sizes[graphs.graph_of_node]
    totals = [torch.zeros_like(part) for part in inputs]
    with seeded_libraries(run.seed, graphs.device):
        for sample in range(run.budget):
            donors = first + (node_noise(graphs, derive_seed(run.seed, sample)) * size).long()
            baselines = (objective.h[donors.minimum(first + size - 1)][None], *no_messages)
            parts = GradientShap(objective).attribute(inputs, baselines, n_samples=1)
            totals = [total + part.detach() for total, part in zip(totals, parts, strict=True)]
    return objective.additive_scores(tuple(total / run.budget for total in totals))


INTEGRATED_GRADIENTS = Explainer(integrated_gradients, signed=True, budget=50, costly=True)
SALIENCY = Explainer(saliency, signed=False)
INPUT_X_GRADIENT = Explainer(input_x_gradient, signed=True)
GRADIENT_SHAP = Explainer(gradient_shap, signed=True, stochastic=True, budget=32, costly=True)
