"""The points of the charts that show how good the predictions are."""

from typing import Any

import numpy as np

from explainkit.inference.analysis import Analysis

_MOST_POINTS = 400
_MOST_CLASSES = 20
_CALIBRATION_BINS = 10
_FEWEST_PER_BIN = 5


def diagnostics(analysis: Analysis) -> dict[str, Any]:
    """`confusion`, `roc`, `calibration` and `parity`, for the explained task, as it warrants."""
    task, column = analysis.runner.model.task, analysis.runner.column
    y = analysis.dataset.graphs.y[:, column]
    out, labels = analysis.out[~y.isnan()], y[~y.isnan()].numpy()
    if len(labels) == 0:
        return {}
    decided = task.decide(out)[:, column].numpy()
    if task.kind == "regression":
        shown = _spread(len(labels))
        return {"parity": {"measured": _short(labels[shown]), "predicted": _short(decided[shown])}}

    charts: dict[str, Any] = {}
    classes = [str(name) for name in task.classes[column]]
    if len(classes) <= _MOST_CLASSES:
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (labels.astype(int), decided.astype(int)), 1)
        charts["confusion"] = {"classes": classes, "counts": counts.tolist()}
    probabilities = task.probabilities(out).numpy()
    if task.is_binary:
        charts["calibration"] = _calibration(probabilities[:, column], labels == 1)
        if len(set(labels)) == 2:
            from sklearn.metrics import roc_curve

            false_rate, true_rate, _ = roc_curve(labels, out[:, column].numpy())
            shown = _spread(len(false_rate))
            charts["roc"] = {"false": _short(false_rate[shown]), "true": _short(true_rate[shown])}
    else:
        charts["calibration"] = _calibration(probabilities.max(1), decided == labels)
    return {name: chart for name, chart in charts.items() if chart}


def _calibration(probability: np.ndarray, happened: np.ndarray) -> dict[str, Any] | None:
    bins = np.minimum((probability * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    filled = [bins == i for i in range(_CALIBRATION_BINS) if np.sum(bins == i) >= _FEWEST_PER_BIN]
    if len(filled) < 2:
        return None
    return {
        "stated": _short([probability[members].mean() for members in filled]),
        "observed": _short([happened[members].mean() for members in filled]),
        "graphs": [int(members.sum()) for members in filled],
    }


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _MOST_POINTS).round().astype(int))


def _short(values: Any) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
