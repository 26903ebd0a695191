"""Running explainers and their controls on one model, and keeping every per-graph result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from explainkit.data.dataset import Dataset
from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError
from explainkit.explainers import EXPLAINERS
from explainkit.explainers.base import Scores, Target
from explainkit.explainers.runner import Runner, input_warnings, score_warnings
from explainkit.metrics.faithfulness import Deletion, Faithfulness
from explainkit.models.base import NotApplicable
from explainkit.progress import progress
from explainkit.runtime import derive_seed

SAMPLE_GRAPHS = 200
_MOST_TESTED_GRAPHS = 500
_CONTROL_GRAPHS = 40


@dataclass
class Trial:
    """One explainer's results. Each covers a prefix of `Analysis.ordered`.

    Attributes:
        graphs: how many graphs `scores` and `support` cover.
        support: [N] the scores as support for the predicted class.
        untrained, reseeded: the scores of a re-initialised model, and those of another seed.
    """

    name: str
    signed: bool
    graphs: int
    seconds: float
    scores: Scores
    support: Tensor
    faithfulness: Faithfulness | None = None
    untrained: Scores | None = None
    reseeded: Scores | None = None


@dataclass
class Analysis:
    """One model on one data set.

    Attributes:
        out: [G, C] for all of `dataset`.
        order: the graphs that are explained, as positions in `dataset`.
        scored: how many of them enter the figures; any further ones are only shown.
        sample: how many of them the costly explainers get.
    """

    runner: Runner
    dataset: Dataset
    split: str
    out: Tensor
    order: list[int]
    scored: int
    sample: int
    trials: dict[str, Trial] = field(default_factory=dict)
    declined: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def ordered(self) -> Dataset:
        return self.dataset.take(self.order)

    @cached_property
    def predicted(self) -> Tensor:
        return self.runner.predicted(self.out[self.order])

    @cached_property
    def target(self) -> Target:
        return self.runner.target_for(self.out[self.order])

    @property
    def tested(self) -> int:
        """How many graphs the deletion experiments use."""
        return min(self.scored, self.sample, _MOST_TESTED_GRAPHS)

    @property
    def controlled(self) -> int:
        """How many graphs the untrained model and the second seed get."""
        return min(self.tested, _CONTROL_GRAPHS)

    def first(self, count: int) -> Graphs:
        graphs = self.ordered.graphs
        return graphs if count >= len(graphs) else graphs.take(range(count))

    def deletion(self, count: int) -> Deletion:
        return Deletion(self.runner.model, self.first(count), self.runner.column, self.runner.seed)

    def run(self, names: Sequence[str]) -> None:
        """Try each explainer, and `random` last."""
        self.warnings += input_warnings(self.ordered.graphs)
        for name in [*(name for name in names if name != "random"), "random"]:
            try:
                self.trials[name] = self._explain(name)
            except NotApplicable as reason:
                self.declined[name] = str(reason)
        self._test_faithfulness()
        self._run_controls()

    def _explain(self, name: str) -> Trial:
        explainer, runner = EXPLAINERS.get(name), self.runner
        count = self.sample if explainer.costly else len(self.order)
        graphs, target = self.first(count), self.target.take(slice(count))
        started = time.perf_counter()
        scores = runner.score(name, graphs, target)
        seconds = time.perf_counter() - started
        self.warnings += score_warnings(name, scores, graphs)

        support, predicted = scores.nodes, self.predicted[:count]
        if explainer.signed and runner.model.task.kind == "regression":
            support = support.abs()
        elif explainer.signed and runner.model.task.is_binary:
            support = (
                support * torch.where(predicted == target.classes, 1, -1)[graphs.graph_of_node]
            )
        elif explainer.signed and not torch.equal(predicted, target.classes):
            support = runner.score(name, graphs, Target(target.column, predicted, predicted)).nodes
        return Trial(name, explainer.signed, len(graphs), seconds, scores, support)

    def _test_faithfulness(self) -> None:
        deletion = self.deletion(self.tested)
        try:
            with progress("Faithfulness", len(self.trials)) as advance:
                for trial in self.trials.values():
                    support = trial.support[: deletion.graphs.num_nodes]
                    trial.faithfulness = deletion.faithfulness(support)
                    advance()
        except ExplainkitError as error:
            for trial in self.trials.values():
                trial.faithfulness = None
            self.warnings.append(f"Faithfulness cannot be tested. On a part of a graph, {error}")

    def _run_controls(self) -> None:
        runner, count = self.runner, self.controlled
        graphs, target = self.first(count), self.target.take(slice(count))
        untrained = replace(
            runner, model=runner.model.reinitialised(derive_seed(runner.seed, "new"))
        )
        reseeded = replace(runner, seed=runner.seed + 1)
        untrained.resolve_target()
        reseeded.resolve_target()
        trials = [trial for trial in self.trials.values() if trial.name != "random"]
        with progress("Controls", len(trials)) as advance:
            for trial in trials:
                try:
                    if EXPLAINERS.get(trial.name).stochastic:
                        trial.reseeded = reseeded.score(trial.name, graphs, target)
                    trial.untrained = untrained.score(trial.name, graphs, target)
                except ExplainkitError as reason:
                    self.warnings.append(f"{trial.name} has no untrained control: {reason}.")
                advance()


def balanced_order(predicted: Tensor, seed: int) -> list[int]:
    """A seeded shuffle in which the predicted classes take turns, so any prefix is balanced."""
    shuffled = np.random.default_rng(derive_seed(seed, "sample")).permutation(len(predicted))
    classes = predicted.numpy()[shuffled]
    turn = np.zeros(len(classes), np.int64)
    for code in np.unique(classes):
        turn[classes == code] = np.arange(np.sum(classes == code))
    order: list[int] = shuffled[turn.argsort(kind="stable")].tolist()
    return order


def checked_outputs(runner: Runner, dataset: Dataset) -> Tensor:
    runner.resolve_target()
    out = runner.model.outputs(dataset.graphs)
    if len(broken := (~out.isfinite()).any(1).nonzero()):
        raise ExplainkitError(
            f"The model's output is NaN or infinite for {len(broken)} graph(s), such as "
            f"'{dataset.records[int(broken[0])].id}'. Check their features and the weights."
        )
    return out
