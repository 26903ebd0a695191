"""Operations on masks that several methods use."""

import torch
from torch import Tensor

from explainkit.data.graphs import Graphs

_TIE = 1e-4


def relaxed_sample(logits: Tensor, temperature: float) -> Tensor:
    """A two-way Gumbel-softmax sample. The difference of two Gumbel draws is a logistic one."""
    return ((logits + torch.rand_like(logits).logit(1e-6)) / temperature).sigmoid()


def at_ends(nodes: Tensor, graphs: Graphs) -> tuple[Tensor, Tensor]:
    """[N, ...] -> the rows of each edge's source and of its destination, [E, ...] each."""
    source, destination = graphs.edge_index
    return nodes.index_select(0, source), nodes.index_select(0, destination)


def top_edges(scores: Tensor, graphs: Graphs, share: float, *, keep_ties: bool) -> Tensor:
    """[E] 1 for the max(1, floor(share * edges)) best edges of each graph, and 0 for the others.

    With `keep_ties`, edges that tie with the last of them join, so their order cannot matter.
    """
    scores, graph = scores.detach(), graphs.graph_of_edge
    order = scores.argsort(descending=True, stable=True)
    order = order[graph[order].argsort(stable=True)]
    # The margin keeps 0.3 * 10 from falling just below 3.
    count = (graphs.edge_ptr.diff() * share + 1e-4).long().clamp(min=1)
    last = (graphs.edge_ptr[:-1] + count - 1)[graph]
    chosen = scores >= scores[order[last]] - _TIE if keep_ties else order.argsort() <= last
    return chosen.to(scores.dtype)


def reverse_edges(graphs: Graphs) -> Tensor:
    """[E] the position of each edge's reverse, or its own if it has none."""
    source, destination = graphs.edge_index
    keys, order = (source * graphs.num_nodes + destination).sort()
    wanted = destination * graphs.num_nodes + source
    at = torch.searchsorted(keys, wanted).clamp(max=max(graphs.num_edges - 1, 0))
    return torch.where(keys[at] == wanted, order[at], torch.arange(len(keys), device=keys.device))


def shuffled(rows: Tensor) -> Tensor:
    """[G] a random permutation of the batch."""
    return torch.randperm(len(rows), device=rows.device)
