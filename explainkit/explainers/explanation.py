"""The result of explaining one graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.data.task import Label


@dataclass(frozen=True, eq=False)
class Attribution:
    """One explainer's scores for one graph.

    Attributes:
        nodes: [n] in the input's node order.
        edges: (u, v, score) for each undirected edge once, with u <= v.
        signed: positive scores raise the target. Otherwise they are plain importances.
        completeness_error: by what share `nodes` misses the change that it should add up to.
    """

    nodes: np.ndarray
    edges: list[tuple[int, int, float]]
    signed: bool
    completeness_error: float | None = None

    def __post_init__(self) -> None:
        scores = [*self.nodes.ravel(), *(score for _, _, score in self.edges)]
        if self.nodes.ndim != 1 or not np.isfinite(scores).all():
            raise ValueError("Scores must be one finite number for each node and edge.")
        if any(not 0 <= u <= v < len(self.nodes) for u, v, _ in self.edges):
            raise ValueError("An edge must join two of the graph's nodes, the lower one first.")

    def to_json(self) -> dict[str, Any]:
        content = {
            "nodes": [_short(score) for score in self.nodes.tolist()],
            "edges": [[u, v, _short(score)] for u, v, score in self.edges],
            "signed": self.signed,
        }
        error = self.completeness_error
        return content if error is None else content | {"completeness_error": _short(error)}


@dataclass(frozen=True, eq=False)
class Explanation:
    """One graph's prediction and its scores; or, for a row that could not be read, an `error`.

    Attributes:
        prediction: in the user's own labels or units.
        probability: of the positive class, or of the predicted one among several.
        task: the label that is explained.
        target: the class that signed scores refer to; None in regression.
        scores: by explainer; each has `nodes` [n], `edges` as (u, v, score), and `signed`.
        provenance: the model's name, the seed and the budgets.
    """

    id: str
    prediction: Label | None = None
    probability: float | None = None
    task: str | None = None
    target: Label | None = None
    scores: dict[str, Attribution] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    record: Record | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if len({len(attribution.nodes) for attribution in self.scores.values()}) > 1:
            raise ValueError("Every explainer must score the same nodes.")

    def to_json(self) -> dict[str, Any]:
        """The line that `explainkit explain` writes."""
        record = self.record or Record(self.id)
        origin = {"row": record.row, "smiles": record.smiles}
        content = {"id": self.id} | {k: v for k, v in origin.items() if v is not None}
        if self.error:
            return content | {"error": self.error}
        return content | {
            "prediction": self.prediction,
            "probability": None if self.probability is None else _short(self.probability),
            "task": self.task,
            "target": self.target,
            "scores": {name: scores.to_json() for name, scores in self.scores.items()},
        }

    def _repr_html_(self) -> str:
        from explainkit.reporting.inline import explanation_html

        return explanation_html(self)


def _short(value: float) -> float:
    """Without the digits that a 32-bit float does not have."""
    return float(f"{value:.7g}")
