"""Running explainers over any number of graphs: targets, chunks, budgets and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.data.task import Label
from explainkit.errors import ExplainkitError, first_line
from explainkit.explainers import EXPLAINERS
from explainkit.explainers.base import Run, Scores, Target
from explainkit.models.base import Model, NotApplicable
from explainkit.progress import progress
from explainkit.runtime import in_chunks

_FIT_GRAPHS = 256
_LARGE_COMPLETENESS_ERROR = 0.05


@dataclass
class Runner:
    """One model, with the user's choice of target, seed and budgets."""

    model: Model
    target: Label | None = None
    target_task: str | int | None = None
    seed: int = 0
    budgets: Mapping[str, int] | int | None = None

    def __post_init__(self) -> None:
        self.column = 0
        self.chosen: int | None = None
        self._fitted: dict[str, object] = {}
        if isinstance(self.budgets, int):
            slow = (name for name in EXPLAINERS.names() if EXPLAINERS.get(name).budget)
            self.budgets = dict.fromkeys(slow, self.budgets)
        self._budgets = dict(self.budgets or {})
        for name, budget in self._budgets.items():
            if EXPLAINERS.get(name).budget is None:
                raise ExplainkitError(f"{name} takes no budget. Leave it out of --budget.")
            if not isinstance(budget, int) or budget < 1:
                raise ExplainkitError(f"The budget of {name} must be a whole number from 1.")

    def resolve_target(self) -> None:
        """Look up the chosen task and class. A wrapped model has to meet its data first."""
        task = self.model.task
        self.column = task.find_column(self.target_task)
        self.chosen = None if self.target is None else task.find_class(self.column, self.target)

    def predicted(self, out: Tensor) -> Tensor:
        """[G] the predicted class in the explained task; zeros in regression."""
        decided = self.model.task.decide(out)[:, self.column].long()
        return decided * (self.model.task.kind != "regression")

    def target_for(self, out: Tensor) -> Target:
        """By default the positive class of a binary task, and else the predicted class."""
        predicted = self.predicted(out)
        if self.chosen is not None:
            chosen = torch.full_like(predicted, self.chosen)
            return Target(self.column, chosen, chosen)
        classes = torch.ones_like(predicted) if self.model.task.is_binary else predicted
        return Target(self.column, classes, predicted)

    def budget(self, name: str) -> int | None:
        return self._budgets.get(name, EXPLAINERS.get(name).budget)

    def score(self, name: str, graphs: Graphs, target: Target) -> Scores:
        """Scores on the CPU for raw graphs. Raises `NotApplicable` with the reason."""
        explainer, model = EXPLAINERS.get(name), self.model
        run = Run(self.seed, self.budget(name) or 1)
        # The target travels with the graphs, so that it follows every chunking.
        columns = {"_classes": target.classes, "_kept": target.kept}
        graphs = replace(graphs, graph_data=graphs.graph_data | columns)

        def explain(chunk: Graphs) -> Scores:
            chunk = model.prepare(chunk)
            part = Target(target.column, chunk.graph_data["_classes"], chunk.graph_data["_kept"])
            scores = _checked(explainer.explain(model, chunk, part, run), chunk)
            advance(len(chunk))
            return scores

        try:
            with progress(name, len(graphs)) as advance, torch.inference_mode(False):
                if explainer.fit and name not in self._fitted:
                    self._fitted[name] = explainer.fit(model, *self._fit_data(graphs), run)
                run = replace(run, fitted=self._fitted.get(name))
                parts = in_chunks(explain, graphs, model.device, 1 if explainer.per_graph else None)
        except NotApplicable:
            raise
        except Exception as error:
            raise NotApplicable(f"it failed with: {first_line(error).rstrip('.')}") from error
        return _joined(parts)

    def _fit_data(self, explained: Graphs) -> tuple[Graphs, Target]:
        graphs = self.model.background() or explained
        graphs = graphs.take(range(0, len(graphs), max(len(graphs) // _FIT_GRAPHS, 1)))
        return graphs, self.target_for(self.model.outputs(graphs))


def score_warnings(name: str, scores: Scores, graphs: Graphs) -> list[str]:
    """Sentences about scores that say nothing, or that miss their own guarantee."""
    notes = list(scores.notes)
    parts = [part for part in scores.nodes.split(graphs.sizes.tolist()) if len(part) > 1]
    flat = sum(float(part.max() - part.min()) <= 1e-6 * float(part.abs().max()) for part in parts)
    if parts and flat > len(parts) / 2:
        notes.append(f"gives all nodes the same score in {flat} of {len(parts)} graphs")
    if name == "rationale" and parts:
        if float(scores.nodes.max()) < 0.1:
            notes.append("selects almost nothing: its mask is empty in every graph")
        elif float(scores.nodes.min()) > 0.9:
            notes.append("selects everything: its mask is full in every graph")
    if scores.completeness is not None:
        error = float(scores.completeness.mean())
        if error > _LARGE_COMPLETENESS_ERROR:
            cause = "it has no rule for some steps of this model, such as products"
            remedy = "a larger --budget helps" if EXPLAINERS.get(name).budget else cause
            notes.append(f"misses the change in output by {error:.0%} on average; {remedy}")
    return [f"{name} {note}." for note in notes]


def input_warnings(graphs: Graphs) -> list[str]:
    if len(graphs) and graphs.x.is_floating_point() and not graphs.x.any():
        return ["All node features are zero, so attributions can only come from the structure."]
    return []


def _checked(scores: Scores, graphs: Graphs) -> Scores:
    for part, values, count in (
        ("node", scores.nodes, graphs.num_nodes),
        ("edge", scores.edges, len(graphs.pairs)),
    ):
        if values is not None and values.shape != (count,):
            raise NotApplicable(
                f"it gave {part} scores of shape {list(values.shape)}, not [{count}]"
            )
        if values is not None and not values.isfinite().all():
            raise NotApplicable(f"its {part} scores are NaN or infinite")
    fields = (scores.nodes, scores.edges, scores.completeness)
    nodes, edges, completeness = (None if f is None else f.detach().float().cpu() for f in fields)
    assert nodes is not None
    return Scores(nodes, edges, completeness, scores.notes)


def _joined(parts: list[Scores]) -> Scores:
    def join(tensors: list[Tensor | None]) -> Tensor | None:
        present = [tensor for tensor in tensors if tensor is not None]
        return torch.cat(present) if len(present) == len(tensors) else None

    return Scores(
        torch.cat([part.nodes for part in parts]),
        join([part.edges for part in parts]),
        join([part.completeness for part in parts]),
        list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
