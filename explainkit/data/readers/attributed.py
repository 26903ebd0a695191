"""Graphs whose nodes and edges carry named attributes: JSON, GraphML and networkx all end here."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.options import check_limit
from explainkit.data.readers.source import Row, cell_text, label_fields
from explainkit.errors import ExplainkitError

Attributes = Mapping[str, Any]
Nodes = Sequence[tuple[Hashable, Attributes]]
Edges = Sequence[tuple[Hashable, Hashable, Attributes]]
_NODE_FEATURES = ("x", "features", "feat")
_EDGE_FEATURES = (*_NODE_FEATURES, "edge_attr", "weight")
_NODE_KEYS = (*_NODE_FEATURES, "id", "truth", "pos")
_EDGE_KEYS = (*_EDGE_FEATURES, "id", "key", "source", "target", "truth")
_WORDS = {"true": 1.0, "false": 0.0}


def lower_keys(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in attributes.items()}


def attributed_row(
    number: int, graph: Attributes, nodes: Nodes, edges: Edges, directed: bool
) -> Row:
    fields: dict[str, str] = {}
    for name, value in graph.items():
        if str(name).lower() in ("label", "labels", "y"):
            fields |= label_fields(cell_text(name), value)
        elif not isinstance(value, Mapping):
            fields[cell_text(name)] = cell_text(value)
    return Row(number, fields, graph=lambda record: _arrays(nodes, edges, directed, record))


def networkx_row(number: int, graph: Any) -> Row:
    nodes, edges = list(graph.nodes(data=True)), list(graph.edges(data=True))
    return attributed_row(number, graph.graph, nodes, edges, graph.is_directed())


def _arrays(nodes: Nodes, edges: Edges, directed: bool, record: Record) -> GraphArrays:
    if not nodes:
        raise ExplainkitError("the graph has no nodes")
    check_limit("nodes", len(nodes), "the graph")
    check_limit("edges", len(edges), "the graph")
    place = {name: i for i, (name, _) in enumerate(nodes)}
    if len(place) < len(nodes):
        raise ExplainkitError("two nodes have the same id")
    try:
        ends = np.array([(place[u], place[v]) for u, v, _ in edges], np.int64).reshape(-1, 2)
    except KeyError as error:
        raise ExplainkitError(f"an edge names the node {error}, which is not listed") from error
    on_nodes = [lower_keys(attributes) for _, attributes in nodes]
    on_edges = [lower_keys(attributes) for _, _, attributes in edges]

    for attributes in on_nodes:
        # Graph editors save their layout as x and y.
        if "y" in attributes and "x" in attributes and not _is_list(attributes["x"]):
            attributes.setdefault("pos", [attributes["x"], attributes["y"]])
            del attributes["x"], attributes["y"]
    record.ignored = (
        *sorted({f"node '{key}'" for node in on_nodes for key in node if key not in _NODE_KEYS}),
        *sorted({f"edge '{key}'" for edge in on_edges for key in edge if key not in _EDGE_KEYS}),
    )

    x = _matrix(on_nodes, _NODE_FEATURES, "node")
    edge_attr = _matrix(on_edges, _EDGE_FEATURES, "edge")
    weights = _matrix(on_edges, ("weight",), "edge", missing=1)
    record.truth = _node_truth(on_nodes)
    if (marks := _matrix(on_edges, ("truth",), "edge", missing=0)) is not None:
        record.edge_truth = ends[marks[:, 0] != 0]
        if record.truth is None:
            record.truth = np.isin(np.arange(len(nodes)), record.edge_truth)[None]
    positions = _matrix(on_nodes, ("pos",), "node")
    record.positions = None if positions is None or positions.shape[1] < 2 else positions[:, :2]
    if any(name != i for name, i in place.items()):
        record.node_names = [cell_text(name) for name in place]

    kept = np.arange(len(ends))
    if not directed and len(ends):
        # An undirected edge that is listed in both directions is still one edge.
        kept = np.sort(np.unique(np.sort(ends, 1), axis=0, return_index=True)[1])
        back = kept[ends[kept, 0] != ends[kept, 1]]
        ends, kept = np.concatenate([ends[kept], ends[back, ::-1]]), np.concatenate([kept, back])
    return GraphArrays(
        np.ones((len(nodes), 1), np.float32) if x is None else x,
        ends.T,
        None if edge_attr is None else edge_attr[kept],
        {} if positions is None else {"pos": positions},
        {} if weights is None else {"edge_weight": weights[kept, 0]},
    )


def _is_list(value: Any) -> bool:
    return (
        len(value.replace(",", " ").split()) > 1
        if isinstance(value, str)
        else hasattr(value, "__len__")
    )


def _node_truth(nodes: Sequence[Attributes]) -> np.ndarray | None:
    if (truth := _matrix(nodes, ("truth",), "node", missing=0)) is None:
        return None
    return truth.T != 0 if np.isin(truth, (0, 1)).all() else truth.T[:1]


def _matrix(
    items: Sequence[Attributes], keys: tuple[str, ...], part: str, missing: float | None = None
) -> np.ndarray | None:
    """[items, D] the numbers under the first of `keys` that any item has."""
    key = next((key for key in keys if any(item.get(key) is not None for item in items)), None)
    if key is None:
        return None
    rows = []
    for position, item in enumerate(items):
        value = missing if item.get(key) is None else item[key]
        if value is None:
            raise ExplainkitError(f"{part} {position} has no '{key}', which other {part}s have")
        try:
            rows.append(_numbers(value))
        except (TypeError, ValueError, OverflowError) as error:
            raise ExplainkitError(f"'{key}' of {part} {position} is not numeric") from error
        if len(rows[-1]) != len(rows[0]):
            raise ExplainkitError(
                f"'{key}' has {len(rows[0])} values in {part} 0 "
                f"and {len(rows[-1])} in {part} {position}"
            )
    with np.errstate(over="ignore"):
        matrix = np.array(rows, np.float32)
    if not np.isfinite(matrix).all():
        raise ExplainkitError(f"'{key}' of a {part} is missing, infinite or too large")
    return matrix if matrix.shape[1] else None


def _numbers(value: Any) -> list[float]:
    """A number, a list of them, or text that spells either, as GraphML must."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        value = value.strip("[]() ").replace(",", " ").split()
    items = value if isinstance(value, list | tuple) else [value]
    return [
        _WORDS[v.lower()] if str(v).lower() in _WORDS and isinstance(v, str) else float(v)
        for v in items
    ]
