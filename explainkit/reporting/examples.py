"""The explorer's examples: one drawing each, and every model's scores as data."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.inference.analysis import Analysis
from explainkit.inference.figures import rank_agreements
from explainkit.inference.streaming import confidence, unpacked
from explainkit.metrics import truth
from explainkit.progress import progress
from explainkit.reporting.drawings import draw

_NODE_DIGITS, _EDGE_DIGITS = 3, 2


def examples(analyses: list[Analysis], subgraphs: list[list[list[int]]]) -> list[dict[str, Any]]:
    """`subgraphs` holds each model's explanation of each graph, as a list of nodes."""
    first = analyses[0]
    graphs, task, column = first.ordered.graphs, first.runner.model.task, first.runner.column
    results = [_results(*pair) for pair in zip(analyses, subgraphs, strict=True)]
    shapes = unpacked(first.trials["random"].scores, graphs)
    entries = []
    with progress("Drawing", len(graphs)) as advance:
        for i, (record, (nodes, ends, _)) in enumerate(
            zip(first.ordered.records, shapes, strict=True)
        ):
            answer = _truth(record, len(nodes), ends)
            focus = np.isin(np.arange(len(nodes)), subgraphs[0][i])
            if answer and not answer["signed"]:
                focus = np.array(answer["nodes"], bool)
            entries.append(
                {
                    "id": record.id,
                    "smiles": record.smiles,
                    "label": task.label(column, float(graphs.y[i, column])),
                    "groups": record.groups,
                    "drawing": draw(record, len(nodes), ends, focus),
                    "truth": answer,
                    "results": [each[i] for each in results],
                }
            )
            advance()
    return entries


def _truth(record: Record, count: int, ends: np.ndarray) -> dict[str, Any] | None:
    if record.truth is None or record.truth.shape[1] != count or not record.truth.any():
        return None
    if record.truth.dtype != bool:
        return {"signed": True, "nodes": _rounded(record.truth[0], _NODE_DIGITS), "edges": None}
    edges = truth.edge_truth(record, record.truth, ends).any(0)
    nodes = record.truth.any(0)
    return {
        "signed": False,
        "nodes": nodes.astype(int).tolist(),
        "edges": edges.astype(int).tolist(),
    }


def _results(analysis: Analysis, subgraphs: list[list[int]]) -> list[dict[str, Any]]:
    task, column, graphs = (
        analysis.runner.model.task,
        analysis.runner.column,
        analysis.ordered.graphs,
    )
    out, classified = analysis.out[analysis.order], task.kind != "regression"
    decided, labels = task.decide(out)[:, column].tolist(), graphs.y[:, column].tolist()
    probabilities = confidence(task, out)[:, column].tolist()
    scores = {name: list(unpacked(trial.scores, graphs)) for name, trial in analysis.trials.items()}
    real = [trial.support for trial in analysis.trials.values() if trial.name != "random"]
    pairs = [np.nan_to_num(rank_agreements(a, b, graphs)) for a, b in combinations(real, 2)]
    similar = _similarities(analysis)
    return [
        {
            "prediction": task.label(column, decided[i]),
            "probability": round(probabilities[i], 4) if classified else None,
            "correct": None if math.isnan(labels[i]) or not classified else decided[i] == labels[i],
            "error": None if math.isnan(labels[i]) or classified else abs(decided[i] - labels[i]),
            "target": task.label(column, int(analysis.target.classes[i])) if classified else None,
            "disagreement": round(1 - float(np.mean([p[i] for p in pairs])), 3) if pairs else None,
            "similarity": similar[i],
            "subgraph": subgraphs[i],
            "scores": {name: _scores(name, *each[i]) for name, each in scores.items()},
        }
        for i in range(len(graphs))
    ]


def _similarities(analysis: Analysis) -> list[float | None]:
    ordered = analysis.ordered
    if not (neighbours := analysis.runner.model.neighbours):
        return [None] * len(ordered)
    from explainkit.data.molecules import molecule_of

    molecules = map(molecule_of, ordered.records, ordered.graphs.sizes.tolist())
    return [found and found[0] for found in neighbours.nearest(list(molecules))]


def _scores(
    name: str, nodes: np.ndarray, _: np.ndarray, edges: np.ndarray | None
) -> dict[str, Any]:
    # Random edge scores would not compress, and would show nothing that the nodes do not.
    shown = None if edges is None or name == "random" else _rounded(edges, _EDGE_DIGITS)
    return {"nodes": _rounded(nodes, _NODE_DIGITS), "edges": shown}


def _rounded(values: np.ndarray, digits: int) -> list[float]:
    """With `digits` significant digits in the largest value, and as many decimals in the others."""
    largest = float(np.abs(values).max(initial=0))
    decimals = digits - 1 - math.floor(math.log10(largest)) if largest else 0
    return [round(value, decimals) or 0 for value in values.tolist()]
