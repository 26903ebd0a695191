"""Agreement of scores with a known answer, graph by graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.data.features import ATOM_COLUMN_NAMES
from explainkit.data.graphs import STRUCTURE, Graphs
from explainkit.data.structure import WALK_LENGTHS
from explainkit.metrics.ranking import (
    average_precision,
    average_ranks,
    pearson,
    precision_at,
    roc_auc,
    spearman,
)

MASK_METRICS = (
    *("precision_at_5", "precision_at_k", "node_auc", "node_auc_union"),
    *("average_precision", "edge_auc"),
)
VALUE_METRICS = ("pearson", "spearman")


def usable_truth(record: Record, nodes: int) -> np.ndarray | None:
    """The answers that can be scored: a mask is neither empty nor full, and values vary."""
    truth = record.truth
    if truth is None or truth.shape[1] != nodes:
        return None
    truth = truth[truth.min(1) != truth.max(1)]
    return truth if len(truth) else None


def agreement(
    record: Record,
    nodes: np.ndarray,
    ends: np.ndarray | None = None,
    edges: np.ndarray | None = None,
    signed: bool = True,
) -> dict[str, float]:
    """One graph's figures for node scores [n] and for the scores [p] of the edges `ends` [2, p].

    Each figure takes the best of the accepted masks. A graph that cannot be scored has none.
    """
    if (truth := usable_truth(record, len(nodes))) is None:
        return {}
    figures: dict[str, float | None]
    if truth.dtype != bool:
        # A plain importance can follow only the size of a contribution.
        truth = truth if signed else np.abs(truth)
        # Constant scores carry no information, which is a correlation of 0 and not a gap.
        figures = {"pearson": pearson(nodes, truth[0]) or 0.0}
        figures["spearman"] = spearman(nodes, truth[0]) or 0.0
    else:
        auc = _best_auc(nodes, truth)
        figures = {
            "precision_at_5": max(precision_at(5, nodes, mask) for mask in truth),
            "precision_at_k": max(precision_at(int(mask.sum()), nodes, mask) for mask in truth),
            "node_auc": auc,
            "node_auc_union": roc_auc(nodes, truth.max(0)) if len(truth) > 1 else auc,
            "average_precision": max(average_precision(nodes, mask) or 0 for mask in truth),
        }
        if ends is not None and edges is not None:
            aucs = (roc_auc(edges, mask) for mask in edge_truth(record, truth, ends))
            figures["edge_auc"] = max((auc for auc in aucs if auc is not None), default=None)
    return {name: value for name, value in figures.items() if value is not None}


def edge_truth(record: Record, truth: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """[A, p] the marked edges, or else those between true nodes."""
    if record.edge_truth is None:
        return np.asarray(truth[:, ends[0]] & truth[:, ends[1]])
    low, high = np.sort(record.edge_truth, 1).T
    count = truth.shape[1]
    return np.isin(ends[0] * count + ends[1], low * count + high)[None]


def _best_auc(scores: np.ndarray, truth: np.ndarray) -> float:
    positives = truth.sum(1)
    wins = truth @ average_ranks(scores) - positives * (positives + 1) / 2
    return float((wins / (positives * (len(scores) - positives))).max())


def best_feature(
    graphs: Graphs, records: Sequence[Record], molecular: bool, choose_on: int = 200
) -> tuple[str, np.ndarray] | None:
    """The single input column that best ranks the true nodes, and its values [N].

    It is picked, with its sign, on the first `choose_on` scorable graphs themselves, which makes
    it a generous control. Each category of an integer column counts as a column of its own.
    """
    bounds = graphs.node_ptr.tolist()
    scored = [
        (slice(start, end), truth)
        for record, start, end in zip(records, bounds, bounds[1:], strict=False)
        if (truth := usable_truth(record, end - start)) is not None
    ][:choose_on]

    def merit(candidate: tuple[str, np.ndarray]) -> float:
        values = candidate[1]
        return sum(
            _best_auc(values[nodes], truth)
            if truth.dtype == bool
            else pearson(values[nodes], truth[0]) or 0
            for nodes, truth in scored
        )

    return max(_candidates(graphs, molecular), key=merit) if scored else None


def _candidates(graphs: Graphs, molecular: bool) -> Iterator[tuple[str, Any]]:
    x = graphs.x.cpu().numpy()
    named = molecular and x.shape[1] == len(ATOM_COLUMN_NAMES)
    columns = {
        ATOM_COLUMN_NAMES[i] if named else f"feature {i}": x[:, i] for i in range(x.shape[1])
    }
    if STRUCTURE in graphs.node_data:
        for steps, column in zip(WALK_LENGTHS, graphs.node_data[STRUCTURE].T, strict=True):
            columns[f"{steps}-step return probability"] = column.cpu().numpy()
    for name, column in columns.items():
        yield name, column.astype(np.float32)
        yield f"minus {name}", -column.astype(np.float32)
        codes, counts = np.unique(column, return_counts=True)
        if column.dtype.kind == "i" and len(codes) > 2:
            for code in codes[counts.argsort()[::-1][:12]]:
                yield f"{name} code = {code}", (column == code).astype(np.float32)
