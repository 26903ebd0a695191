"""What an explainer is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.models.base import Model
from explainkit.runtime import node_budget


@dataclass(frozen=True)
class Target:
    """What is explained in each of G graphs.

    Attributes:
        column: the task.
        classes: [G] the class whose log-odds signed scores refer to; zeros in regression.
        kept: [G] the class that a mask should preserve: the predicted one, unless one was chosen.
    """

    column: int
    classes: Tensor
    kept: Tensor

    def take(self, index: Tensor | slice, device: torch.device | None = None) -> Target:
        return Target(self.column, self.classes[index].to(device), self.kept[index].to(device))


@dataclass(frozen=True)
class Run:
    """One explainer's options, and what its `fit` learned."""

    seed: int = 0
    budget: int = 1
    fitted: Any = None


@dataclass
class Scores:
    """One explainer's scores for packed graphs.

    Attributes:
        nodes: [N].
        edges: [P] in the order of `Graphs.pairs`; None if the model cannot weigh edges.
        completeness: [G] by what share the node scores miss the change that they should add up to.
        notes: what the reader should know about these scores.
    """

    nodes: Tensor
    edges: Tensor | None = None
    completeness: Tensor | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Explainer:
    """A function from a model and prepared graphs to scores, with its traits.

    Attributes:
        signed: positive scores raise the target. Otherwise they are plain importances.
        stochastic: the scores depend on the seed.
        budget: the default number of steps, samples or epochs, if it takes one.
        costly: it needs many passes per graph, so `evaluate` gives it a sample.
        per_graph: it works on one graph at a time.
        fit: learns from raw graphs before any is explained; its result arrives in `Run.fitted`.
    """

    explain: Callable[[Model, Graphs, Target, Run], Scores]
    signed: bool
    stochastic: bool = False
    budget: int | None = None
    costly: bool = False
    per_graph: bool = False
    fit: Callable[[Model, Graphs, Target, Run], Any] | None = None


class Objective:
    """The explained quantity as a function of node embeddings and undirected edge weights.

    It takes S variants of the batch at once, as Captum stacks them, and runs them as S connected
    copies of every graph.
    """

    def __init__(self, model: Model, graphs: Graphs, target: Target) -> None:
        self.model, self.graphs, self.target = model, graphs, target
        with torch.no_grad():
            self.h = model.embed(graphs)
            self.baseline = model.baseline(graphs, self.h)
        refusal = model.why_no_edge_weights(graphs)
        self.notes = [f"gives no edge scores, because {refusal}"] if refusal else []
        self.weighs_edges = refusal is None and graphs.num_edges > 0
        self._no_edges = None if refusal else self.h.new_zeros(0)
        self._copies = {1: graphs}

    @property
    def variants_per_pass(self) -> int:
        return max(node_budget(self.graphs.device) // max(self.graphs.num_nodes, 1), 1)

    def inputs(self) -> tuple[Tensor, ...]:
        """The embeddings [1, N, D] and, if edges can be weighed, their weights [1, P]."""
        edges = [self.h.new_ones(1, len(self.graphs.pairs))] if self.weighs_edges else []
        return tuple(part.clone().requires_grad_() for part in (self.h[None], *edges))

    def baselines(self) -> tuple[Tensor, ...]:
        """Average nodes and no messages, shaped like `inputs`."""
        edges = [self.h.new_zeros(1, len(self.graphs.pairs))] if self.weighs_edges else []
        return (self.baseline[None].contiguous(), *edges)

    def per_graph(self, h: Tensor, weights: Tensor | None = None) -> Tensor:
        """[S, N, D], [S, P] -> [S, G]."""
        count = len(h)
        if count not in self._copies:
            self._copies[count] = self.graphs.repeat(count)
        if weights is not None:
            weights = weights.index_select(1, self.graphs.pairs.of_edge).flatten()
        out = self.model.predict(self._copies[count], h.flatten(0, 1), weights)
        classes = self.target.classes.repeat(count)
        return self.model.task.score(out, self.target.column, classes).view(count, -1)

    def __call__(self, h: Tensor, weights: Tensor | None = None) -> Tensor:
        """[S] the sum over graphs. Graphs do not interact, so each keeps its own gradient."""
        score = self.per_graph(h, weights).sum(1)
        # A model may ignore its edges; autograd must then find a zero, not a missing path.
        return score if weights is None else score + 0 * weights.sum(1)

    def scores(self, nodes: Tensor, edges: Tensor | None = None) -> Scores:
        edges = self._no_edges if edges is None else edges.detach()
        return Scores(nodes.detach(), edges, notes=list(self.notes))

    def additive_scores(self, attributions: tuple[Tensor, ...]) -> Scores:
        """A node gets its own share and half of each of its edges', so nodes hold the whole sum."""
        nodes = attributions[0][0].sum(1).to(self.h.dtype)
        if not self.weighs_edges:
            return self.scores(nodes)
        edges = attributions[1][0].to(self.h.dtype)
        return self.scores(nodes + self.graphs.pairs.sum_at_nodes(edges / 2, len(nodes)), edges)

    @torch.no_grad()
    def completeness_error(self, nodes: Tensor) -> Tensor:
        """[G] |sum of scores - change in output|, relative to the larger of change and scores."""
        change = (self.per_graph(*self.inputs()) - self.per_graph(*self.baselines()))[0]
        size = torch.maximum(change.abs(), self.graphs.sum_nodes(nodes.abs()) / 2)
        return (self.graphs.sum_nodes(nodes) - change).abs() / size.clamp(min=1e-6)
