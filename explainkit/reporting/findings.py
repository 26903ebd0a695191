"""Everything that a report shows, computed once as plain values. The page only renders it."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any

import torch

from explainkit.data.dataset import Dataset
from explainkit.errors import ExplainkitError, listed
from explainkit.explainers.runner import Runner
from explainkit.inference.analysis import Analysis, balanced_order, checked_outputs
from explainkit.inference.figures import evaluation_figures
from explainkit.inference.selection import Selection
from explainkit.reporting.audit import audit, groupings
from explainkit.reporting.diagnostics import diagnostics
from explainkit.reporting.examples import examples
from explainkit.reporting.patterns import recurring_patterns
from explainkit.reporting.summary import explainer_title, summary
from explainkit.training.checkpoint import library_versions

FORMAT_VERSION = 1
_FEWEST_MISTAKES = 12
_MOST_UNREADABLE_LISTED = 200


def gather_findings(
    runners: Sequence[Runner],
    explainers: Sequence[Sequence[str]],
    selection: Selection,
    limit: int,
    command: str | None,
) -> dict[str, Any]:
    analyses = _analyses(runners, selection, limit)
    first = analyses[0]
    dataset, task, column = first.dataset, first.runner.model.task, first.runner.column
    unit = "molecules" if any(record.smiles for record in dataset.records) else "graphs"
    groups, models, subgraphs = groupings(dataset), [], []
    for analysis, names, title in zip(analyses, explainers, _titles(runners), strict=True):
        analysis.run(names)
        figures = evaluation_figures(analysis)
        source = _pattern_source(figures)
        nodes, patterns = _subgraphs(analysis, source)
        entry = {
            "name": title,
            "description": analysis.runner.model.describe(),
            "evaluation": figures,
            "diagnostics": diagnostics(analysis),
            "pattern_explainer": source,
            "patterns": patterns,
            "audit": audit(analysis, groups, source),
        }
        models.append(entry | {"summary": summary(entry, unit)})
        subgraphs.append(nodes)
    unreadable = dataset.unreadable[:_MOST_UNREADABLE_LISTED]
    return {
        "format_version": FORMAT_VERSION,
        "dataset": dataset.name,
        "split": first.split,
        "graphs": len(dataset),
        "unit": unit,
        "task": {
            "kind": task.kind,
            "name": task.names[column],
            "classes": list(task.classes[column]) if task.classes else [],
        },
        "explainers": {
            name: {"title": explainer_title(name), "signed": trial.signed}
            for analysis in analyses
            for name, trial in analysis.trials.items()
        },
        "models": models,
        "examples": examples(analyses, subgraphs),
        "unreadable": [{"row": r.row, "id": r.id, "error": r.error} for r in unreadable],
        "provenance": {
            "command": command,
            "date": date.today().isoformat(),
            "data_hash": dataset.content_hash(),
            "versions": library_versions("captum", "torch-geometric", "rdkit", "plotly"),
            "examples": _how_chosen(first, unit),
        },
    }


def _analyses(runners: Sequence[Runner], selection: Selection, limit: int) -> list[Analysis]:
    """One for each model, all on the graphs that the first one's predictions select."""
    dataset, split = selection.load(runners[0].model)
    out = checked_outputs(runners[0], dataset)
    order = balanced_order(runners[0].predicted(out), runners[0].seed)
    scored = min(limit, len(order))
    shown = order[:scored] + _further_mistakes(runners[0], dataset, out, order, scored)
    analyses = [Analysis(runners[0], dataset, split, out, shown, scored, len(shown))]
    for runner in runners[1:]:
        same = (
            selection
            if selection.is_own_rows and not selection.split
            else Selection(dataset, "all")
        )
        own, _ = same.load(runner.model)
        if [record.id for record in own.records] != [record.id for record in dataset.records]:
            raise ExplainkitError("The models cannot read the same graphs. Report them one by one.")
        out = checked_outputs(runner, own)
        _check_comparable(runners[0], runner)
        analyses.append(Analysis(runner, own, split, out, shown, scored, len(shown)))
    return analyses


def _check_comparable(first: Runner, other: Runner) -> None:
    a, b = (r.model.task.classes[r.column] if r.model.task.classes else () for r in (first, other))
    if len(a) != len(b) or (a != b and set(a) & set(b)):
        kinds = (f"the classes {listed(classes)}" if classes else "a value" for classes in (a, b))
        raise ExplainkitError(
            "One model predicts {} and another {}. Report them one by one.".format(*kinds)
        )


def _further_mistakes(
    runner: Runner, dataset: Dataset, out: torch.Tensor, order: list[int], scored: int
) -> list[int]:
    """Wrong predictions to show besides the sample, if it holds few. They enter no figure."""
    if runner.model.task.kind == "regression":
        return []
    labels = dataset.graphs.y[:, runner.column]
    wrong = ((runner.predicted(out) != labels) & ~labels.isnan()).tolist()
    wanted = min(_FEWEST_MISTAKES, scored // 4) - sum(wrong[i] for i in order[:scored])
    return [i for i in order[scored:] if wrong[i]][: max(wanted, 0)]


def _titles(runners: Sequence[Runner]) -> list[str]:
    names = [runner.model.name for runner in runners]
    counts = Counter(names)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(names, 1)]


def _pattern_source(figures: dict[str, Any]) -> str | None:
    """The model's own rationale if it beats random, else the most faithful explainer."""
    verdict = figures["verdict"]
    trusted = "rationale" if "rationale" in verdict["beats_random"] else verdict["best"]
    return trusted or next((name for name in figures["explainers"] if name != "random"), None)


def _subgraphs(analysis: Analysis, source: str | None) -> tuple[list[list[int]], list[Any]]:
    """Each shown graph's explanation as a list of nodes, and the patterns among the scored ones."""
    count = len(analysis.order)
    if source is None or analysis.trials[source].faithfulness is None:
        return [[] for _ in range(count)], []
    deletion = analysis.deletion(count)
    chosen = deletion.subgraph(analysis.trials[source].support)
    nodes = [part.nonzero()[:, 0].tolist() for part in chosen.split(deletion.graphs.sizes.tolist())]
    scored = deletion.take(range(analysis.scored))
    return nodes, recurring_patterns(analysis, scored, nodes[: analysis.scored])


def _how_chosen(analysis: Analysis, unit: str) -> str:
    total, extra = len(analysis.dataset), len(analysis.order) - analysis.scored
    if analysis.scored == total:
        return f"All {total:,} {unit} are explained and shown."
    evenly = (
        ""
        if analysis.runner.model.task.kind == "regression"
        else ", evenly across the predicted classes"
    )
    text = (
        f"Predictions are scored on all {total:,} {unit}. Explanations use {analysis.scored:,} of "
        f"them, drawn at random (seed {analysis.runner.seed}){evenly}."
    )
    return f"{text} {extra} further mistake(s) are shown but enter no figure." if extra else text
