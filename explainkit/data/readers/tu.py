"""Folders in the TU Dortmund format: NAME_A.txt, NAME_graph_indicator.txt and their companions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.features import Features
from explainkit.data.options import DataOptions, check_limit
from explainkit.data.readers.source import Row, Source, label_fields
from explainkit.data.readers.text import detect_encoding, read_lines
from explainkit.errors import ExplainkitError


def edge_file(folder: Path) -> Path | None:
    return next(iter(sorted([*folder.glob("*_A.txt"), *folder.glob("raw/*_A.txt")])), None)


def read_tu(folder: Path, options: DataOptions, expected: Features | None = None) -> Source:
    """Labels of nodes and edges become one-hot columns, in the order that `expected` has them."""
    anchor = edge_file(folder)
    assert anchor is not None

    def table(part: str, length: int | None = None) -> np.ndarray | None:
        path = anchor.with_name(f"{anchor.name.removesuffix('A.txt')}{part}.txt")
        return _numbers(path, length, options) if path.is_file() else None

    owner = table("graph_indicator")
    ends = table("A")
    if owner is None or ends is None or len(owner) == 0:
        raise ExplainkitError(f"{folder.name} has no *_graph_indicator.txt with nodes. Add it.")
    if (len(ends) and ends.shape[1] != 2) or not np.isin(ends, np.arange(len(owner)) + 1).all():
        raise ExplainkitError(
            f"Each line of {anchor.name} must be two nodes from 1 to {len(owner)}."
        )
    ends = ends.reshape(-1, 2).astype(np.int64) - 1
    names, graph_of_node = np.unique(owner[:, 0], return_inverse=True)
    if (graph_of_node[ends[:, 0]] != graph_of_node[ends[:, 1]]).any():
        raise ExplainkitError(
            f"An edge of {anchor.name} joins two graphs. Check the indicator file."
        )

    known = (expected.node_types, expected.edge_types) if expected else ((), ())
    node_labels = table("node_labels", len(owner))
    x, node_types = _encode(node_labels, table("node_attributes", len(owner)), known[0])
    edge_labels = table("edge_labels", len(ends))
    edge_attr, edge_types = _encode(edge_labels, table("edge_attributes", len(ends)), known[1])
    node_features = np.ones((len(owner), 1), np.float32) if x is None else x
    marks, labels = table("edge_gt", len(ends)), table("graph_labels", len(names))
    labels = table("graph_attributes", len(names)) if labels is None else labels
    nodes_of = _members(graph_of_node, len(names))
    edges_of = _members(graph_of_node[ends[:, 0]], len(names))

    def build(graph: int, record: Record) -> GraphArrays:
        nodes, edges = nodes_of[graph], edges_of[graph]
        check_limit("nodes", len(nodes), "the graph")
        check_limit("edges", len(edges), "the graph")
        local = nodes.searchsorted(ends[edges])
        if marks is not None:
            record.edge_truth = local[marks[edges, 0] != 0]
            record.truth = np.isin(np.arange(len(nodes)), record.edge_truth)[None]
        if node_labels is not None:
            record.node_names = [f"type {label:g}" for label in node_labels[nodes, 0]]
        attributes = None if edge_attr is None else edge_attr[edges]
        return GraphArrays(node_features[nodes], local.T, attributes)

    def rows() -> Iterator[Row]:
        for graph, name in enumerate(names):
            fields = {} if labels is None else label_fields("label", labels[graph])
            yield Row(graph + 1, {"id": f"{name:.0f}"} | fields, graph=partial(build, graph))

    columns = node_features.shape[1], 0 if edge_attr is None else edge_attr.shape[1]
    features = Features("graph", *columns, node_types=node_types, edge_types=edge_types)
    name = anchor.name.removesuffix("_A.txt")
    return Source(name, "graphs", list(next(rows()).fields), rows, features=features)


def _numbers(path: Path, length: int | None, options: DataOptions) -> np.ndarray:
    lines = read_lines(path, detect_encoding(path, options.encoding))
    rows = [cells for line in lines if (cells := line.replace(",", " ").split())]
    try:
        values = np.array(rows, np.float64).reshape(len(rows), len(rows[0]) if rows else 1)
    except ValueError as error:
        raise ExplainkitError(f"{path.name} must hold equally many numbers per line.") from error
    if length is not None and len(values) != length:
        raise ExplainkitError(f"{path.name} has {len(values)} lines, and it needs {length}.")
    if "graph_" not in path.name and not (np.abs(values) < 1e38).all():
        raise ExplainkitError(f"{path.name} holds a missing or infinite value. Replace it.")
    return values


def _encode(
    labels: np.ndarray | None, attributes: np.ndarray | None, known: tuple[str, ...]
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    parts, types = [] if attributes is None else [attributes], known
    if labels is not None:
        present, codes = np.unique(labels[:, 0], return_inverse=True)
        names = [f"{label:g}" for label in present]
        types = (*known, *(name for name in names if name not in known))
        column = np.array([types.index(name) for name in names], np.int64)[codes]
        parts.insert(0, column[:, None] == np.arange(len(types)))
    return (np.concatenate(parts, 1).astype(np.float32) if parts else None), types


def _members(owner: np.ndarray, count: int) -> list[np.ndarray]:
    order = owner.argsort(kind="stable")
    return np.split(order, owner[order].searchsorted(np.arange(1, count)))
