"""Agreement of scores with a known answer, graph by graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.metrics.many_rankings import Rankings
from explainkit.metrics.ranking import pearson, spearman

# One graph's node scores [n], the ends of its edges [2, p], and their scores [p] if there are any.
GraphScores = tuple[np.ndarray, np.ndarray, np.ndarray | None]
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


def agreements(
    records: Sequence[Record], scores: Sequence[GraphScores], signed: bool = True
) -> dict[str, np.ndarray]:
    """[G] of every figure, NaN where a graph has none. Each takes the best accepted mask."""
    figures = {key: np.full(len(scores), np.nan) for key in (*MASK_METRICS, *VALUE_METRICS)}
    # Each entry is a graph's number, its scores and one mask.
    masks, unions, edge_masks = [], [], []
    for graph, (record, (nodes, ends, edges)) in enumerate(zip(records, scores, strict=False)):
        if (truth := usable_truth(record, len(nodes))) is None:
            continue
        if truth.dtype != bool:
            # A plain importance can follow only the size of a contribution.
            values = truth[0] if signed else np.abs(truth[0])
            # Constant scores carry no information, which is a correlation of 0 and not a gap.
            figures["pearson"][graph] = pearson(nodes, values) or 0.0
            figures["spearman"][graph] = spearman(nodes, values) or 0.0
            continue
        masks += [(graph, nodes, mask) for mask in truth]
        unions += [(graph, nodes, truth.max(0))] if len(truth) > 1 else []
        if edges is not None:
            edge_masks += [(graph, edges, mask) for mask in edge_truth(record, truth, ends)]

    def keep_best(entries: list[Any], **measures: Callable[[Rankings], np.ndarray]) -> None:
        if entries:
            graphs, *lists = zip(*entries, strict=True)
            rankings = Rankings(*lists)
            for key, measure in measures.items():
                figures[key][list(graphs)] = np.nan
                np.fmax.at(figures[key], list(graphs), measure(rankings))

    keep_best(
        masks,
        precision_at_5=lambda rankings: rankings.precision_at(5),
        precision_at_k=lambda rankings: rankings.precision_at(rankings.positives),
        node_auc=Rankings.roc_auc,
        average_precision=Rankings.average_precision,
    )
    figures["node_auc_union"] = figures["node_auc"].copy()
    keep_best(unions, node_auc_union=Rankings.roc_auc)
    keep_best(edge_masks, edge_auc=Rankings.roc_auc)
    return figures


def edge_truth(record: Record, truth: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """[A, p] the marked edges, or else those between true nodes."""
    if record.edge_truth is None:
        return np.asarray(truth[:, ends[0]] & truth[:, ends[1]])
    low, high = np.sort(record.edge_truth, 1).T
    count = truth.shape[1]
    return np.isin(ends[0] * count + ends[1], low * count + high)[None]
