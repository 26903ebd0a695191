"""The shortcut audit: does the model, or its explanation, fail on some group of graphs?"""

from collections import Counter
from typing import Any

import numpy as np

from explainkit.data.dataset import Dataset
from explainkit.inference.analysis import Analysis
from explainkit.inference.figures import agreement_per_graph
from explainkit.metrics.intervals import mean, mean_interval
from explainkit.metrics.mutual_information import adjusted_mutual_information

_MOST_GROUPS, _MOST_SCAFFOLDS = 16, 6
_FEWEST_TO_JUDGE = 10
_ENVIRONMENT_SAMPLE = 1500
_OTHER = "all others"
# The worst group is called out if even its most favourable bound is this much worse than the rest.
_ACCURACY_MARGIN, _ERROR_MARGIN = 0.05, 1.2


def groupings(dataset: Dataset) -> dict[str, np.ndarray]:
    """Each way to group the graphs: [G] group names."""
    records, result = dataset.records, {}
    for title in records[0].groups:
        result[title] = _commonest([record.groups[title] for record in records], _MOST_GROUPS, 1)
    sizes = dataset.graphs.sizes.numpy()
    if molecular := any(record.smiles for record in records):
        from explainkit.data.molecules import molecule_of, scaffold

        molecules = (molecule_of(r, int(size)) for r, size in zip(records, sizes, strict=True))
        names = [_OTHER if m is None else scaffold(m) or "no ring" for m in molecules]
        result["scaffold"] = _commonest(names, _MOST_SCAFFOLDS, 3)
    band = np.searchsorted(np.quantile(sizes, [0.25, 0.5, 0.75]), sizes)
    unit = "atoms" if molecular else "nodes"
    spans = {b: f"{sizes[band == b].min()} to {sizes[band == b].max()} {unit}" for b in set(band)}
    result["size"] = np.array([spans[b] for b in band])
    return {title: names for title, names in result.items() if len(set(names)) > 1}


def _commonest(names: list[str], most: int, fewest: int) -> np.ndarray:
    kept = {name for name, count in Counter(names).most_common(most) if count >= fewest}
    return np.array([name if name in kept else _OTHER for name in names])


def audit(
    analysis: Analysis, groups: dict[str, np.ndarray], explainer: str | None
) -> list[dict[str, Any]]:
    """Per grouping: each group's performance, explanation quality and learned environments."""
    model, column = analysis.runner.model, analysis.runner.column
    labels = analysis.dataset.graphs.y[:, column].numpy()
    decided = model.task.decide(analysis.out)[:, column].numpy()
    regression = model.task.kind == "regression"
    outcome = np.abs(decided - labels) if regression else (decided == labels).astype(float)
    outcome = np.where(np.isnan(labels), np.nan, outcome)
    quality_metric, quality = _explanation_quality(analysis, explainer)
    sample, environments = _environments(analysis, groups)

    def row(name: str, members: np.ndarray) -> dict[str, Any]:
        entry = {
            "name": name,
            "graphs": int(members.sum()),
            "labelled": int((~np.isnan(outcome[members])).sum()),
            "value": mean(outcome[members]),
            "interval": mean_interval(outcome[members]),
            "rest": mean(outcome[~members]),
            "explained": int((~np.isnan(quality[members])).sum()),
            "quality": mean(quality[members]),
            "environments": None,
        }
        if environments is not None:
            counts = np.bincount(environments[members[sample]], minlength=environments.max() + 1)
            entry["environments"] = (counts / counts.sum()).tolist()
        return entry

    result = []
    for title, names in groups.items():
        order = sorted(set(names.tolist()), key=_natural)
        rows = [row(name, names == name) for name in order]
        result.append(
            {
                "title": title,
                "metric": "mae" if regression else "accuracy",
                "quality_metric": quality_metric,
                "groups": rows,
                **_worst(rows, regression),
                "environment_agreement": _agreement(names[sample], environments),
            }
        )
    return result


def _environments(
    analysis: Analysis, groups: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """A random sample of the graphs that includes every group, and its learned environments."""
    order = np.random.default_rng(0).permutation(len(analysis.dataset))
    firsts = [np.unique(names, return_index=True)[1] for names in groups.values()]
    sample = np.unique(np.concatenate([order[:_ENVIRONMENT_SAMPLE], *firsts]))
    learned = analysis.runner.model.environments(analysis.dataset.graphs.take(sample.tolist()))
    return sample, None if learned is None else np.unique(learned.numpy(), return_inverse=True)[1]


def _natural(name: str) -> tuple[bool, int, str]:
    first = name.split(" ")[0]
    return name == _OTHER, int(first) if first.isdecimal() else 0, name


def _explanation_quality(
    analysis: Analysis, explainer: str | None
) -> tuple[str | None, np.ndarray]:
    """[G] agreement with the truth if there is one, else faithfulness; NaN where not explained."""
    quality = np.full(len(analysis.dataset), np.nan)
    if explainer is None:
        return None, quality
    trial, chance = analysis.trials[explainer], analysis.trials["random"]
    candidates = agreement_per_graph(analysis, trial.scores, trial.signed)
    if trial.faithfulness and chance.faithfulness:
        candidates["gain"] = trial.faithfulness.score - chance.faithfulness.score
    for metric in ("node_auc", "pearson", "gain"):
        if metric in candidates and not np.isnan(values := candidates[metric]).all():
            quality[analysis.order[: len(values)]] = values
            return metric, quality
    return None, quality


def _worst(rows: list[dict[str, Any]], regression: bool) -> dict[str, Any]:
    judged = [
        row for row in rows if row["labelled"] >= _FEWEST_TO_JUDGE and row["rest"] is not None
    ]
    if not judged:
        return {"worst": None, "failing": False}
    if regression:
        worst = max(judged, key=lambda row: row["value"])
        failing = worst["interval"][0] > worst["rest"] * _ERROR_MARGIN
    else:
        worst = min(judged, key=lambda row: row["value"])
        failing = worst["interval"][1] < worst["rest"] - _ACCURACY_MARGIN
    return {"worst": worst, "failing": bool(failing)}


def _agreement(names: np.ndarray, environments: np.ndarray | None) -> float | None:
    """Adjusted mutual information: 1 if environments are the groups, 0 if they are unrelated."""
    if environments is None:
        return None
    return max(adjusted_mutual_information(names, environments), 0.0)
