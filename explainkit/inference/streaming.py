"""Predictions and explanations row by row, in memory that does not grow with the input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from explainkit.data.dataset import Record
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError, log
from explainkit.explainers import EXPLAINERS, explainer_names
from explainkit.explainers.base import Scores
from explainkit.explainers.explanation import Attribution, Explanation
from explainkit.explainers.runner import Runner, input_warnings, score_warnings
from explainkit.inference.selection import Block, Selection, check_graph_limit
from explainkit.models.base import Model, NotApplicable
from explainkit.progress import progress

_ROWS_NAMED = 20
_NEIGHBOUR_COLUMNS = ("nearest_similarity", "nearest_training_id", "far_from_training")


def prediction_rows(
    model: Model, selection: Selection, limit: int | None = None
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The output's columns, and one row for each input row, in order."""
    inputs, blocks = selection.stream(model, limit)
    task, neighbours = model.task, model.neighbours
    suffixes = [""] if len(task.names) == 1 else [f"_{name}" for name in task.names]
    kinds = ["prediction"] if task.kind == "regression" else ["prediction", "probability"]
    if task.kind == "regression" and len(suffixes) == 1:
        kinds.append("probability")
    outputs = [kind + suffix for suffix in suffixes for kind in kinds]
    outputs += ["error", *(_NEIGHBOUR_COLUMNS if neighbours else ())]
    renamed = _without_clashes(inputs or ["id", *(["smiles"] if neighbours else [])], outputs)

    def results(block: Block, graphs: Graphs) -> Iterator[dict[str, Any]]:
        out = model.outputs(graphs)
        decided, chances = task.decide(out).tolist(), confidence(task, out).tolist()
        finite = out.isfinite().all(1).tolist()
        similar = _nearest(neighbours, block, graphs) if neighbours else [{}] * len(graphs)
        for i in range(len(graphs)):
            row: dict[str, Any] = {}
            for column, suffix in enumerate(suffixes):
                row[f"prediction{suffix}"] = task.label(column, decided[i][column])
                if task.kind != "regression":
                    row[f"probability{suffix}"] = float(f"{chances[i][column]:.7g}")
            if not finite[i]:
                row = {"error": "the model's output is NaN or infinite"}
            yield row | similar[i]

    def rows() -> Iterator[dict[str, Any]]:
        for block in _watched(blocks, "Predicting"):
            found = iter(()) if block.graphs is None else results(block, block.graphs)
            for record in block.records:
                fields = record.fields if inputs else {"id": record.id, "smiles": record.smiles}
                row = {new: fields.get(old) for old, new in renamed.items()} | dict.fromkeys(
                    outputs
                )
                yield row | ({"error": record.error} if record.error else next(found))

    return [*renamed.values(), *outputs], rows()


def explanations(
    runner: Runner, selection: Selection, explainers: str | Sequence[str] | None, limit: int | None
) -> Iterator[Explanation]:
    """One for each input row, in order. An explainer that cannot apply is named and left out."""
    check_graph_limit(limit)
    model, said = runner.model, set()
    names = explainer_names(explainers, model.has_rationale)
    _, blocks = selection.stream(model, limit)
    runner.resolve_target()

    def explain(records: list[Record], graphs: Graphs) -> Iterator[Explanation]:
        task, column, graphs = model.task, runner.column, model.precomputed(graphs)
        out = model.outputs(graphs)
        target, by_name = runner.target_for(out), {}
        warnings = input_warnings(graphs)
        for name in list(names):
            try:
                scores = runner.score(name, graphs, target)
            except NotApplicable as reason:
                names.remove(name)
                if not names:
                    raise ExplainkitError(
                        f"{name} cannot be used: {reason}. Choose others with --explainers."
                    ) from reason
                log.warning("%s is left out: %s.", name, reason)
            else:
                by_name[name] = attributions(scores, graphs, EXPLAINERS.get(name).signed)
                warnings += score_warnings(name, scores, graphs)
        for warning in warnings:
            if (topic := tuple(warning.split()[:3])) not in said:
                said.add(topic)
                log.warning("%s", warning)
        budgets = {name: runner.budget(name) for name in names if runner.budget(name)}
        provenance = {"model": model.name, "seed": runner.seed, "budgets": budgets}
        decided, chances = task.decide(out)[:, column], confidence(task, out)[:, column]
        classified = task.kind != "regression"
        for i, record in enumerate(records):
            yield Explanation(
                record.id,
                task.label(column, float(decided[i])),
                float(chances[i]) if classified else None,
                task.names[column],
                task.label(column, int(target.classes[i])) if classified else None,
                {name: each[i] for name, each in by_name.items()},
                provenance,
                record=record,
            )

    for block in _watched(blocks, None):
        readable = [record for record in block.records if not record.error]
        found = iter(()) if block.graphs is None else explain(readable, block.graphs)
        for record in block.records:
            failed = Explanation(record.id, error=record.error, record=record)
            yield failed if record.error else next(found)


def attributions(scores: Scores, graphs: Graphs, signed: bool) -> list[Attribution]:
    """Packed scores, graph by graph."""
    result = []
    for i, (nodes, ends, edges) in enumerate(unpacked(scores, graphs)):
        listed = [] if edges is None else list(zip(*ends.tolist(), edges.tolist(), strict=True))
        error = None if scores.completeness is None else float(scores.completeness[i])
        result.append(Attribution(nodes, listed, signed, error))
    return result


def unpacked(
    scores: Scores, graphs: Graphs
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Per graph: node scores [n], edge ends [2, p] numbered within it, and edge scores [p]."""
    node_at, pair_at = graphs.node_ptr.tolist(), graphs.pairs.ptr.tolist()
    nodes, ends = scores.nodes.numpy(), graphs.pairs.ends.numpy()
    edges = None if scores.edges is None else scores.edges.numpy()
    for i in range(len(graphs)):
        pairs = slice(pair_at[i], pair_at[i + 1])
        own_edges = None if edges is None else edges[pairs]
        yield nodes[node_at[i] : node_at[i + 1]], ends[:, pairs] - node_at[i], own_edges


def confidence(task: Task, out: Tensor) -> Tensor:
    probabilities = task.probabilities(out)
    return probabilities.amax(1, keepdim=True) if task.kind == "multiclass" else probabilities


def _nearest(neighbours: Any, block: Block, graphs: Graphs) -> list[dict[str, Any]]:
    from explainkit.data.molecules import molecule_of
    from explainkit.data.similarity import FAR_BELOW

    readable = [record for record in block.records if not record.error]
    parsed = zip(
        block.molecules or [None] * len(graphs), readable, graphs.sizes.tolist(), strict=True
    )
    found = neighbours.nearest([given or molecule_of(r, atoms) for given, r, atoms in parsed])
    return [
        dict(zip(_NEIGHBOUR_COLUMNS, (*pair, pair[0] < FAR_BELOW), strict=True)) if pair else {}
        for pair in found
    ]


def _without_clashes(inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    taken, reserved, renamed = {*inputs, *outputs}, {name.casefold() for name in outputs}, {}
    for name in inputs:
        new = name
        while new.casefold() in reserved or (new != name and new in taken):
            new = f"input_{new}"
        taken.add(new)
        renamed[name] = new
    return renamed


def _watched(blocks: Iterator[Block], title: str | None) -> Iterator[Block]:
    """Pass the blocks on, naming the rows that cannot be read. Raises if none could be."""
    total, failed, first = 0, 0, None
    with progress(title, None) as advance:
        for block in blocks:
            for record in (record for record in block.records if record.error):
                failed, first = failed + 1, first or record
                if failed <= _ROWS_NAMED and (block.graphs is not None or total):
                    log.warning("Row %s: %s.", record.row, record.error)
            total += len(block.records)
            if failed == total and first and "the model takes" in (first.error or ""):
                raise ExplainkitError(
                    f"The data does not fit the model: {first.error}. "
                    "Give --data with the features that it was trained on."
                )
            yield block
            advance(len(block.records))
    if first and failed == total:
        raise ExplainkitError(f"No row can be read. Row {first.row}: {first.error}. Correct it.")
    if failed:
        log.warning(
            "%d of %d rows cannot be read; the output gives each one's error.", failed, total
        )
