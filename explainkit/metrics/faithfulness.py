"""Faithfulness: what happens to the prediction when top-ranked nodes are really deleted or kept.

Only ranks are used and all explainers get equal sizes, so the scale of the scores cannot matter.
Every changed graph goes through `Model.prepare` again, which recomputes structural features.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.explainers.noise import node_noise
from explainkit.models.base import Model
from explainkit.runtime import derive_seed

SHARES = (0.05, 0.1, 0.2, 0.3, 0.5)
_EXPLANATION_SHARE = 0.2
_ROBUST_SHARE, _ROBUST_SAMPLES = 0.5, 2
_SUPERGRAPH_SHARES = (0.2, 0.5, 0.8)
_CANDIDATE_CUTS = 4
_NODES_AT_ONCE = 200_000
_MOST_GROWTH = 1.25
# A set keeps the prediction if the confidence falls by no more than this, and the class stays.
_KEEPING_DROP = 0.1


@dataclass
class Faithfulness:
    """Per graph, the drop in confidence; NaN for a graph of one node. S is len(SHARES).

    Attributes:
        removed: [S, G] without the top share (fidelity+, necessity). Higher is better.
        kept: [S, G] with only the top share (fidelity-, sufficiency). Lower is better.
        robust_removed: [G] without a random half of the top 20 %.
        robust_kept: [G] without a random half of the other nodes.
        supergraph: [G] the largest change over random supergraphs of `Deletion.subgraph`.
        subgraph_share: [G] the share of the nodes that this subgraph holds.
    """

    removed: np.ndarray
    kept: np.ndarray
    robust_removed: np.ndarray
    robust_kept: np.ndarray
    supergraph: np.ndarray
    subgraph_share: np.ndarray

    @property
    def score(self) -> np.ndarray:
        """[G] fidelity+ minus fidelity-, averaged over the sizes."""
        return np.asarray((self.removed - self.kept).mean(0))


class Deletion:
    """Experiments on one model and one set of raw graphs."""

    def __init__(self, model: Model, graphs: Graphs, column: int, seed: int = 0) -> None:
        self.model, self.graphs, self.column, self.seed = model, graphs, column, seed
        self.out = model.outputs(graphs)
        task = model.task
        self.predicted = task.decide(self.out)[:, column].long()
        spread = float(self.out[:, column].std()) if len(graphs) > 1 else 0.0
        self.scale = task.scale[column] if task.scale else spread or 1.0

    def take(self, index: Sequence[int]) -> "Deletion":
        """The same experiments on some of the graphs."""
        part, rows = copy.copy(self), list(index)
        part.graphs, part.out = self.graphs.take(rows), self.out[rows]
        part.predicted = self.predicted[rows]
        return part

    def confidence(self, out: Tensor, index: Tensor | slice = slice(None)) -> Tensor:
        """[G] the probability of the class first predicted, with the threshold moved to 0.5.

        In regression it is 1 / (1 + |change of the value| / the values' standard deviation).
        """
        task = self.model.task
        if task.kind == "regression":
            return 1 / (1 + (out - self.out[index])[:, self.column].abs() / self.scale)
        if task.thresholds:
            out = out - out.new_tensor(task.thresholds).logit(1e-7)
        return task.score(out, self.column, self.predicted[index]).sigmoid()

    def drop(self, keep: Tensor) -> np.ndarray:
        """[G] the fall in confidence when only the nodes in `keep` [N] remain."""
        return np.asarray(self.drops([keep])[0])

    def drops(self, keeps: Sequence[Tensor]) -> np.ndarray:
        """[K, G] the `drop` of each mask, from as few passes as a bounded memory allows."""
        at_once = max(_NODES_AT_ONCE // max(self.graphs.num_nodes, 1), 1)
        parts = []
        for masks in torch.stack(list(keeps)).split(at_once):
            index = torch.arange(len(self.graphs)).repeat(len(masks))
            copies, keep = self.graphs.repeat(len(masks)), masks.flatten()
            # Pooling layers lose a graph without nodes, so such a graph stays whole and scores NaN.
            empty = copies.sum_nodes(keep.long()) == 0
            out = self.model.outputs(copies.subgraphs(keep | empty[copies.graph_of_node]))
            drop = self.confidence(self.out)[index] - self.confidence(out, index)
            parts.append(drop.masked_fill(empty | (copies.sizes < 2), torch.nan))
        return torch.cat(parts).view(len(keeps), -1).double().numpy()

    def value_change(self, keep: Tensor) -> float | None:
        """In regression, the mean change of the value when only the nodes in `keep` [N] remain."""
        alive = (self.graphs.sum_nodes(keep.long()) > 0).nonzero()[:, 0]
        if self.model.task.kind != "regression" or len(alive) == 0:
            return None
        out = self.model.outputs(self.graphs.subgraphs(keep).take(alive))
        return float((out - self.out[alive])[:, self.column].mean())

    def ranks(self, support: Tensor) -> Tensor:
        """[N] each node's place in its graph, from 0 for the most supportive. Ties fall by lot."""
        graph = self.graphs.graph_of_node
        lot = node_noise(self.graphs, derive_seed(self.seed, "ties"))
        order = torch.from_numpy(np.lexsort((lot.numpy(), -support.numpy(), graph.numpy())))
        return order.argsort() - self.graphs.node_ptr[graph]

    def top(self, ranks: Tensor, share: float) -> Tensor:
        """[N] the best `share` of each graph: at least one node, and never all."""
        sizes = self.graphs.sizes[self.graphs.graph_of_node]
        return ranks < (share * sizes).round().minimum(sizes - 1).clamp(min=1)

    def faithfulness(self, support: Tensor) -> Faithfulness:
        ranks = self.ranks(support)
        tops = [self.top(ranks, share) for share in SHARES]
        chosen = self.top(ranks, _EXPLANATION_SHARE)

        def lot(*purpose: object) -> Tensor:
            return node_noise(self.graphs, derive_seed(self.seed, *purpose))

        spared = [lot("robust", i) >= _ROBUST_SHARE for i in range(_ROBUST_SAMPLES)]
        added = [lot("supergraph", share) < share for share in _SUPERGRAPH_SHARES]
        subgraph = self.subgraph(support)
        return Faithfulness(
            self.drops([~top for top in tops]),
            self.drops(tops),
            self.drops([~chosen | spare for spare in spared]).mean(0),
            self.drops([chosen | spare for spare in spared]).mean(0),
            np.abs(self.drops([subgraph | extra for extra in added])).max(0),
            self.graphs.mean_nodes(subgraph.double()).numpy(),
        )

    def subgraph(self, support: Tensor) -> Tensor:
        """[N] the explanation as a set of nodes.

        Of the top-ranked sets that keep the prediction, it is the one that ends at the largest
        fall in score. The sets at the four largest falls within the top half or top eight are
        tried; if none keeps the prediction, the first of them stands.
        """
        graphs, ranks = self.graphs, self.ranks(support)
        cuts = torch.ones(len(graphs), _CANDIDATE_CUTS, dtype=torch.long, device="cpu")
        for graph, scores in enumerate(support.split(graphs.sizes.tolist())):
            ordered = scores.sort(descending=True).values[: max(len(scores) // 2, 8) + 1]
            if len(falls := ordered[:-1] - ordered[1:]):
                best = falls.argsort(descending=True, stable=True)[:_CANDIDATE_CUTS] + 1
                cuts[graph] = best[0]
                cuts[graph, : len(best)] = best
        size, waiting = cuts[:, 0].clone(), torch.arange(len(graphs), device="cpu")
        for cut in cuts.T:
            inside = ranks < cut[graphs.graph_of_node]
            grown = self._with_few_neighbours(inside)
            holds = self._keeps_prediction(inside, waiting)
            again = ~holds & (graphs.sum_nodes((grown != inside).long()) > 0)[waiting]
            holds[again] = self._keeps_prediction(grown, waiting[again])
            size[waiting[holds]], waiting = cut[waiting[holds]], waiting[~holds]
        return ranks < size[graphs.graph_of_node]

    def _with_few_neighbours(self, inside: Tensor) -> Tensor:
        """A set that hangs on by a node or two may need them, to look as it did in training."""
        graphs, ends = self.graphs, self.graphs.pairs.ends
        grown = inside.index_fill(0, ends[:, inside[ends].any(0)].flatten(), True)
        few = graphs.sum_nodes(grown.float()) <= _MOST_GROWTH * graphs.sum_nodes(inside.float())
        return torch.where(few[graphs.graph_of_node], grown, inside)

    def _keeps_prediction(self, keep: Tensor, index: Tensor) -> Tensor:
        out, task = self.model.outputs(self.graphs.subgraphs(keep).take(index)), self.model.task
        holds = self.confidence(self.out)[index] - self.confidence(out, index) <= _KEEPING_DROP
        if task.kind == "regression":
            return holds
        return holds & (task.decide(out)[:, self.column] == self.predicted[index])
