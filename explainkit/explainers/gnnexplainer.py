"""GNNExplainer (Ying et al. 2019), for many graphs at once.

PyTorch Geometric averages its penalties over the batch, so a mask depends on its neighbours there.
Here each graph has that library's loss for a batch of one, and Adam works elementwise, so the masks
are those of a loop over graphs. A test holds the two equal.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Objective, Run, Scores, Target
from explainkit.explainers.noise import node_noise, pair_noise
from explainkit.models.base import Model

_LEARNING_RATE = 0.01
_EDGE_SIZE, _EDGE_ENTROPY, _NODE_SIZE, _NODE_ENTROPY = 0.005, 1.0, 1.0, 0.1


def initial_masks(graphs: Graphs, seed: int) -> tuple[Tensor, Tensor]:
    """Normal logits for the nodes [N] and the directed edges [E], at the library's scales."""
    spread = (2 / graphs.sizes[graphs.graph_of_edge]).sqrt()
    edges = torch.special.ndtri(pair_noise(graphs, seed))[graphs.pairs.of_edge] * spread
    return torch.special.ndtri(node_noise(graphs, seed)) * 0.1, edges


def preservation_losses(model: Model, out: Tensor, original: Tensor, target: Target) -> Tensor:
    """[G] the cross-entropy of the kept class, or the squared change of the value."""
    score = model.task.score(out, target.column, target.kept)
    if model.task.kind != "regression":
        return F.softplus(-score)
    scale = model.task.scale[target.column] if model.task.scale else 1.0
    return ((score - original[:, target.column]) / scale).square()


def gnnexplainer(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    objective = Objective(model, graphs, target)
    with torch.no_grad():
        original = model.predict(graphs, objective.h)
    nodes, edges = (mask.to(objective.h.dtype) for mask in initial_masks(graphs, run.seed))
    masks = [nodes, edges] if objective.weighs_edges else [nodes]
    optimiser = torch.optim.Adam([m.requires_grad_() for m in masks], _LEARNING_RATE, fused=True)
    owners = [graphs.graph_of_node, graphs.graph_of_edge]
    # Only entries that reach the prediction are penalised, as found in the first step.
    reach: list[Tensor] = []
    shares: list[Tensor] = []
    for _ in range(run.budget):
        soft = [mask.sigmoid() for mask in masks]
        out = model.predict(graphs, objective.h * soft[0][:, None], *soft[1:])
        loss = preservation_losses(model, out, original, target).sum()
        if reach:
            loss = loss + shares[0] @ (_NODE_SIZE * soft[0] + _NODE_ENTROPY * _entropy(soft[0]))
        if reach[1:]:
            loss = loss + _EDGE_SIZE * reach[1] @ soft[1]
            loss = loss + _EDGE_ENTROPY * shares[1] @ _entropy(soft[1])
        gradients = torch.autograd.grad(loss, masks, materialize_grads=True)
        for mask, gradient in zip(masks, gradients, strict=True):
            mask.grad = gradient
        optimiser.step()
        if not reach:
            reach = [(gradient != 0).to(gradient.dtype) for gradient in gradients]
            shares = [_shares(*pair, len(graphs)) for pair in zip(reach, owners, strict=False)]
    final = [mask.detach().sigmoid() * reached for mask, reached in zip(masks, reach, strict=True)]
    return objective.scores(final[0], graphs.pairs.mean_of_edges(final[1]) if final[1:] else None)


def _entropy(p: Tensor) -> Tensor:
    return -p * (p + 1e-15).log() - (1 - p) * (1 - p + 1e-15).log()


def _shares(reach: Tensor, owner: Tensor, graphs: int) -> Tensor:
    """Weights that turn a sum into one mean per graph, over the entries in reach."""
    return reach / reach.new_zeros(graphs).index_add(0, owner, reach).clamp(min=1)[owner]


GNNEXPLAINER = Explainer(gnnexplainer, signed=False, stochastic=True, budget=100, costly=True)
