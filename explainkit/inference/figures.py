"""An analysis as plain values: what `evaluate` returns, and the core of a report's findings."""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Scores
from explainkit.inference.analysis import Analysis, Trial
from explainkit.inference.streaming import unpacked
from explainkit.metrics import truth
from explainkit.metrics.best_feature import best_feature
from explainkit.metrics.faithfulness import SHARES
from explainkit.metrics.intervals import mean, mean_interval
from explainkit.metrics.prediction import prediction_metrics
from explainkit.metrics.ranking import roc_auc, spearman
from explainkit.metrics.verdict import class_weights, verdict

PerGraph = dict[str, np.ndarray]
_CHANCE_AUC, _CHANCE_R2 = 0.6, 0.1
_LIKE_UNTRAINED = 0.7


def evaluation_figures(analysis: Analysis) -> dict[str, Any]:
    runner, dataset, trials = analysis.runner, analysis.dataset, analysis.trials
    task = runner.model.task
    prediction = prediction_metrics(task, analysis.out, dataset.graphs.y)
    agreements = {
        name: agreement_per_graph(analysis, t.scores, t.signed) for name, t in trials.items()
    }
    weights = class_weights(analysis.predicted[: analysis.tested].numpy())
    explainers = {
        name: _explainer_figures(analysis, trial, agreements, weights)
        for name, trial in trials.items()
    }
    near_chance = any(
        prediction[key] is not None and prediction[key] < floor
        for key, floor in (("roc_auc", _CHANCE_AUC), ("r2", _CHANCE_R2))
    )
    scores = {name: t.faithfulness.score for name, t in trials.items() if t.faithfulness}
    warnings = _warnings(analysis, prediction, explainers, near_chance)
    return {
        "model": runner.model.name,
        "dataset": dataset.name,
        "split": analysis.split,
        "graphs": len(dataset),
        "unreadable": len(dataset.unreadable),
        "task": task.kind,
        "target_task": task.names[runner.column],
        "threshold": task.thresholds[runner.column] if task.thresholds else None,
        "prediction": prediction,
        "explainers": explainers,
        "best_feature": _best_feature(analysis),
        "declined": analysis.declined,
        "agreement": _agreement_between(analysis),
        "verdict": verdict(scores, weights, near_chance) | {"near_chance": near_chance},
        "sample": {
            "seed": runner.seed,
            "sampled": min(analysis.scored, analysis.sample) < len(dataset),
            "faithfulness_graphs": analysis.tested,
            "control_graphs": analysis.controlled,
        },
        "warnings": warnings,
    }


def agreement_per_graph(
    analysis: Analysis, scores: Scores, signed: bool, turn: bool = True
) -> PerGraph:
    """Each truth metric for the scored graphs that `scores` covers; NaN where it is skipped."""
    graphs = analysis.first(_covered(analysis, scores))
    parts = zip(_signs(analysis, signed and turn), unpacked(scores, graphs), strict=False)
    turned = [
        (sign * nodes, ends, None if edges is None else sign * edges)
        for sign, (nodes, ends, edges) in parts
    ]
    return truth.agreements(analysis.ordered.records, turned, signed)


def _covered(analysis: Analysis, scores: Scores) -> int:
    graphs = int(torch.searchsorted(analysis.ordered.graphs.node_ptr, len(scores.nodes)))
    return min(graphs, analysis.scored)


def _signs(analysis: Analysis, signed: bool) -> list[int]:
    """A mask explains its graph's label, so signed scores are turned to support that label."""
    ordered = analysis.ordered
    if not (signed and analysis.runner.model.task.is_binary):
        return [1] * len(ordered)
    labels = ordered.graphs.y[:, analysis.runner.column].nan_to_num(1).tolist()
    return [
        -1 if label != target and (r.truth is None or r.truth.dtype == bool) else 1
        for label, target, r in zip(
            labels, analysis.target.classes.tolist(), ordered.records, strict=True
        )
    ]


def _explainer_figures(
    analysis: Analysis, trial: Trial, agreements: dict[str, PerGraph], weights: np.ndarray
) -> dict[str, Any]:
    own, chance = agreements[trial.name], agreements["random"]
    main = "pearson" if np.isnan(own["node_auc"]).all() else "node_auc"
    count, skipped = len(own[main]), int(np.isnan(own[main]).sum())
    completeness = trial.scores.completeness
    figures: dict[str, Any] = {
        "graphs": count - skipped,
        "skipped": skipped,
        "explained": count,
        "signed": trial.signed,
        "budget": analysis.runner.budget(trial.name),
        "seconds": trial.seconds,
        "seconds_per_graph": trial.seconds / trial.graphs,
        **{key: mean(values) for key, values in own.items()},
        "edge_auc_pooled": _pooled_edge_auc(analysis, trial),
        "intervals": {key: mean_interval(own[key]) for key in (main, "precision_at_5")},
        "completeness_error": None if completeness is None else float(completeness.mean()),
        "faithfulness": _faithfulness(trial, analysis.trials["random"], weights),
        "stability": None,
        "untrained": None,
    }
    figures["intervals"][f"{main}_over_random"] = mean_interval(own[main] - chance[main][:count])
    control = analysis.first(analysis.controlled)
    if trial.reseeded is not None:
        figures["stability"] = _rank_agreement(trial.scores.nodes, trial.reseeded.nodes, control)
    if trial.untrained is not None:
        untrained = agreement_per_graph(analysis, trial.untrained, trial.signed)
        figures["untrained"] = {
            "similarity": _rank_agreement(trial.scores.nodes, trial.untrained.nodes, control),
            **{key: mean(untrained[key]) for key in ("precision_at_5", "node_auc", "pearson")},
        }
    return figures


def _faithfulness(trial: Trial, random: Trial, weights: np.ndarray) -> dict[str, Any] | None:
    own, chance = trial.faithfulness, random.faithfulness
    if own is None or chance is None or np.isnan(own.score).all():
        return None
    return {
        "score": mean(own.score, weights),
        "interval": mean_interval(own.score, weights),
        "gain": mean(own.score - chance.score, weights),
        "gain_interval": mean_interval(own.score - chance.score, weights),
        "fidelity_plus": mean(own.removed.mean(0), weights),
        "fidelity_minus": mean(own.kept.mean(0), weights),
        "robust_fidelity_plus": mean(own.robust_removed, weights),
        "robust_fidelity_minus": mean(own.robust_kept, weights),
        "supergraph_change": mean(own.supergraph, weights),
        "subgraph_share": mean(own.subgraph_share, weights),
        "curves": {
            "shares": list(SHARES),
            "removed": [mean(row, weights) for row in own.removed],
            "kept": [mean(row, weights) for row in own.kept],
        },
    }


def _pooled_edge_auc(analysis: Analysis, trial: Trial) -> float | None:
    """One ROC-AUC over the edges of all marked graphs, as GSAT's paper reports it."""
    graphs = analysis.first(_covered(analysis, trial.scores))
    scores, marks = [], []
    parts = zip(
        analysis.ordered.records,
        _signs(analysis, trial.signed),
        unpacked(trial.scores, graphs),
        strict=False,
    )
    for record, sign, (nodes, ends, edges) in parts:
        masks = truth.usable_truth(record, len(nodes))
        if edges is not None and masks is not None and masks.dtype == bool:
            scores.append(sign * edges)
            marks.append(truth.edge_truth(record, masks, ends).any(0))
    return roc_auc(np.concatenate(scores), np.concatenate(marks)) if scores else None


def _best_feature(analysis: Analysis) -> dict[str, Any] | None:
    records = analysis.ordered.records[: analysis.scored]
    if all(record.truth is None for record in records):
        return None
    graphs = analysis.first(analysis.scored)
    molecular = analysis.dataset.features.scheme != "graph"
    if (found := best_feature(graphs, records, molecular)) is None:
        return None
    agreement = agreement_per_graph(
        analysis, Scores(torch.from_numpy(found[1])), signed=True, turn=False
    )
    return {"name": found[0]} | {key: mean(values) for key, values in agreement.items()}


def rank_agreements(first: Tensor, second: Tensor, graphs: Graphs) -> np.ndarray:
    """[G] Spearman's correlation of two sets of node scores; NaN where one is constant."""
    bounds, a, b = graphs.node_ptr.tolist(), first.numpy(), second.numpy()
    values = [spearman(a[i:j], b[i:j]) for i, j in pairwise(bounds)]
    return np.array(values, np.float64)


def _rank_agreement(first: Tensor, second: Tensor, graphs: Graphs) -> float | None:
    return mean(rank_agreements(first, second, graphs))


def _agreement_between(analysis: Analysis) -> dict[str, dict[str, float | None]]:
    graphs = analysis.first(analysis.tested)
    table: dict[str, dict[str, float | None]] = {name: {} for name in analysis.trials}
    for first, second in combinations(analysis.trials.values(), 2):
        value = _rank_agreement(first.support, second.support, graphs)
        table[first.name][second.name] = table[second.name][first.name] = value
    return table


def _warnings(
    analysis: Analysis, prediction: dict[str, Any], explainers: dict[str, Any], near_chance: bool
) -> list[str]:
    warnings = []
    if near_chance:
        warnings.append(
            "The model is near chance here, so what it looks at says little about the labels."
        )
    model, dataset = analysis.runner.model, analysis.dataset
    if analysis.split == "train" or (analysis.split == "all" and model.own_splits(dataset)):
        warnings.append(
            "This data includes what the model was trained on, which flatters its scores. "
            "--split test keeps to the held-out part."
        )
    if prediction["labelled"] and prediction["tasks"] == 1 and not prediction["tasks_scored"]:
        warnings.append("ROC-AUC is undefined: all labels here are of one class.")
    elif prediction["labelled"] and prediction["tasks_scored"] < prediction["tasks"]:
        warnings.append(
            f"Only {prediction['tasks_scored']} of {prediction['tasks']} tasks could be scored: "
            "the others lack labels, or a second class, in this data."
        )
    if count := len(analysis.dataset.unreadable):
        warnings.append(f"{count} row(s) could not be read, and are left out.")
    for name, figures in explainers.items():
        if ((figures["untrained"] or {}).get("similarity") or 0) > _LIKE_UNTRAINED:
            warnings.append(
                f"{name} ranks the nodes much as it does for an untrained model, so it shows the "
                "input more than what was learned."
            )
    return warnings + analysis.warnings
