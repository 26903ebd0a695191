"""One step of training: from a batch to its losses and to updated weights."""

from collections.abc import Iterator

import torch

from explainkit.data.graphs import Graphs
from explainkit.methods.base import Losses, Method, untracked
from explainkit.nn.twins import mark_looked_up
from explainkit.training.optimiser import FlatAdam


class Steps:
    """A method with its optimiser."""

    def __init__(self, method: Method) -> None:
        self.method, config = method, method.config
        self.optimiser = FlatAdam(method.parameters(), config.weight_decay, config.clip_norm)

    def batches(self, graphs: Graphs) -> Iterator[Graphs]:
        return graphs.batches(self.method.config.batch_size)

    def take(self, batch: Graphs, step_size: float) -> Losses:
        """Update the weights, and return the losses from before."""
        terms, reached = self.differentiate(batch)
        self.optimiser.update(reached, step_size)
        return terms

    def differentiate(self, batch: Graphs) -> tuple[Losses, list[int]]:
        """Hand the optimiser its gradients. Returns the losses and the parameters they reach."""
        terms = batch_losses(self.method, batch)
        reached = self.optimiser.gather(torch.stack(list(terms.values())).sum())
        return {name: term.detach() for name, term in terms.items()}, reached


def batch_losses(method: Method, batch: Graphs) -> Losses:
    h = method.embed(batch)
    # Only the package's own methods, for which tests show that the promise holds.
    if type(method).__module__.startswith("explainkit."):
        mark_looked_up(h, batch)
    out = method(batch, h)
    with untracked(method.head_norms):
        return method.losses(batch, h, out)
