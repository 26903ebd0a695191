"""How good the predictions are."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from explainkit.data.task import Task
from explainkit.metrics.ranking import average_precision, roc_auc

_FEWEST_FOR_THRESHOLD = 3
_SMALLEST_GAIN = 0.01


def prediction_metrics(task: Task, out: Tensor, y: Tensor) -> dict[str, Any]:
    """Every figure for outputs [G, C] and labels [G, T]; None where it is undefined.

    Several tasks are averaged as OGB's evaluator does: over those that can be scored.
    """
    keys = ("accuracy", "balanced_accuracy", "roc_auc", "pr_auc", "rmse", "mae", "r2")
    per_task = [_column_metrics(task, *column) for column in _columns(task, out, y)]
    figures: dict[str, Any] = {key: _mean([m.get(key) for m in per_task]) for key in keys}
    figures["labelled"] = int((~y.isnan()).any(1).sum())
    figures["tasks"] = len(task.names)
    figures["tasks_scored"] = sum(m.get(task.metric) is not None for m in per_task)
    return figures


def main_metric(task: Task, out: Tensor, y: Tensor) -> float | None:
    """Accuracy, ROC-AUC or RMSE, as the task warrants."""
    if task.is_binary:
        return _mean([roc_auc(scores, labels == 1) for scores, _, labels in _columns(task, out, y)])
    value: float | None = prediction_metrics(task, out, y)[task.metric]
    return value


def with_thresholds(task: Task, out: Tensor, y: Tensor) -> Task:
    """The task with the thresholds that maximise balanced accuracy on these validation graphs."""
    if not task.is_binary:
        return task
    columns = _columns(task, out.double().sigmoid(), y)
    return replace(task, thresholds=tuple(_threshold(p, labels == 1) for p, _, labels in columns))


def _threshold(probability: np.ndarray, positive: np.ndarray) -> float:
    values = np.unique(probability)
    smaller = min(positive.sum(), (~positive).sum())
    if smaller < _FEWEST_FOR_THRESHOLD or len(values) < 2:
        return 0.5
    cuts = np.concatenate([[0.5], (values[1:] + values[:-1]) / 2])

    def share_below(scores: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(scores), cuts, side="right") / len(scores)

    balanced = (share_below(probability[~positive]) + 1 - share_below(probability[positive])) / 2
    # A gain that two graphs of the smaller class could make is noise.
    worthwhile = balanced.max() > balanced[0] + max(_SMALLEST_GAIN, 1 / smaller)
    return float(cuts[balanced.argmax()]) if worthwhile else 0.5


def _columns(task: Task, out: Tensor, y: Tensor) -> list[tuple[np.ndarray, ...]]:
    """Per task, the outputs, decisions and labels of its labelled graphs."""
    scores = (out.double().log_softmax(1) if task.kind == "multiclass" else out).cpu().numpy()
    decided, labels = task.decide(out).cpu().numpy(), y.cpu().numpy()
    columns: list[tuple[np.ndarray, ...]] = []
    for column, known in enumerate(~np.isnan(labels.T)):
        own = scores[known] if task.kind == "multiclass" else scores[known, column]
        columns.append((own.astype(np.float64), decided[known, column], labels[known, column]))
    return columns


def _column_metrics(
    task: Task, scores: np.ndarray, decided: np.ndarray, labels: np.ndarray
) -> dict[str, float | None]:
    if len(labels) == 0:
        return {}
    if task.kind == "regression":
        errors, variance = scores - labels, float(labels.var())
        squared = float(np.mean(errors**2))
        r2 = 1 - squared / variance if variance > 0 else None
        return {"rmse": squared**0.5, "mae": float(np.abs(errors).mean()), "r2": r2}
    present = np.unique(labels).astype(int)
    if task.is_binary:
        contrasts = [(scores, labels == 1)]
    else:
        contrasts = [(scores[:, code], labels == code) for code in present]
    recalls = [float(np.mean(decided[labels == code] == code)) for code in present]
    return {
        "accuracy": float(np.mean(decided == labels)),
        "balanced_accuracy": _mean(recalls) if len(present) > 1 else None,
        "roc_auc": _mean([roc_auc(*contrast) for contrast in contrasts]),
        "pr_auc": _mean([average_precision(*contrast) for contrast in contrasts]),
    }


def _mean(values: "list[float | None] | list[float]") -> float | None:
    defined = [value for value in values if value is not None and np.isfinite(value)]
    return float(np.mean(defined)) if defined else None
