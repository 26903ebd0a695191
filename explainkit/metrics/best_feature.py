"""A control that needs no model: how well one input column alone finds the true nodes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.data.features import ATOM_COLUMN_NAMES
from explainkit.data.graphs import STRUCTURE, Graphs
from explainkit.data.structure import WALK_LENGTHS
from explainkit.metrics.truth import agreements, usable_truth

_NO_EDGES = np.zeros((2, 0), np.int64)


def best_feature(
    graphs: Graphs, records: Sequence[Record], molecular: bool, choose_on: int = 200
) -> tuple[str, np.ndarray] | None:
    """The single input column that best ranks the true nodes, and its values [N].

    It is picked, with its sign, on the first `choose_on` scorable graphs themselves, which makes
    it a generous control. Each category of an integer column counts as a column of its own.
    """
    bounds = graphs.node_ptr.tolist()
    scored = [
        (slice(start, end), record)
        for record, start, end in zip(records, bounds, bounds[1:], strict=False)
        if usable_truth(record, end - start) is not None
    ][:choose_on]

    def merit(candidate: tuple[str, np.ndarray]) -> float:
        values = [(candidate[1][nodes], _NO_EDGES, None) for nodes, _ in scored]
        figures = agreements([record for _, record in scored], values)
        return float(np.nansum([figures["node_auc"], figures["pearson"]]))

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
