"""JSON Lines of networkx node-link graphs, or one JSON document that holds them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from explainkit.data.options import DataOptions, check_limit, limit
from explainkit.data.readers.attributed import attributed_row, lower_keys
from explainkit.data.readers.source import Row, Source, columns_of
from explainkit.data.readers.text import detect_encoding, read_lines
from explainkit.errors import ExplainkitError, first_line

_STRINGS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_STRUCTURAL_KEYS = ("directed", "multigraph", "graph", "nodes", "edges", "links")


def read_node_link(path: Path, options: DataOptions) -> Source:
    encoding = detect_encoding(path, options.encoding)

    def rows() -> Iterator[Row]:
        lines = (item for item in enumerate(read_lines(path, encoding), 1) if item[1].strip())
        for position, (number, line) in enumerate(lines):
            if position == 0 and (line.lstrip().startswith("[") or line.strip() == "{"):
                yield from _document(path, encoding)
                return
            try:
                yield _row(number, _parse(line))
            except ExplainkitError as error:
                yield Row(number, error=str(error))

    return Source(path.name, "graphs", columns_of(rows()), rows)


def _document(path: Path, encoding: str) -> Iterator[Row]:
    try:
        content = _parse("".join(read_lines(path, encoding)))
    except ExplainkitError as error:
        raise ExplainkitError(
            f"Cannot read {path.name}: {error}. Write one node-link graph on each line."
        ) from error
    for number, item in enumerate(content if isinstance(content, list) else [content], 1):
        try:
            yield _row(number, item)
        except ExplainkitError as error:
            yield Row(number, error=str(error))


def _parse(text: str) -> Any:
    depth, deepest = 0, limit("nesting")
    for bracket in re.findall(r"[][{}]", _STRINGS.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > deepest:
            check_limit("nesting", depth, "the JSON")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ExplainkitError(f"it is not valid JSON ({first_line(error)})") from error


def _row(number: int, item: Any) -> Row:
    if not isinstance(item, dict):
        raise ExplainkitError("it is not a JSON object")
    parts = lower_keys(item)
    graph = parts.get("graph") or {}
    nodes, edges = parts.get("nodes"), parts.get("edges", parts.get("links"))
    if not isinstance(graph, dict):
        raise ExplainkitError("its 'graph' is not an object")
    loose = {key: value for key, value in item.items() if key.lower() not in _STRUCTURAL_KEYS}
    try:
        if not isinstance(nodes, list) or not isinstance(edges, list):
            raise ExplainkitError("it needs a list of 'nodes' and one of 'edges' or 'links'")
        listed_nodes = [_node(i, node) for i, node in enumerate(nodes)]
        listed_edges = [_edge(i, edge) for i, edge in enumerate(edges)]
    except ExplainkitError as error:
        return Row(
            number, attributed_row(number, loose | graph, [], [], False).fields, error=str(error)
        )
    directed = str(parts.get("directed")).lower() in ("true", "1")
    return attributed_row(number, loose | graph, listed_nodes, listed_edges, directed)


def _node(position: int, node: Any) -> tuple[Any, dict[str, Any]]:
    attributes = lower_keys(node) if isinstance(node, dict) else {"id": node}
    return _identity(attributes.get("id", position)), attributes


def _edge(position: int, edge: Any) -> tuple[Any, Any, dict[str, Any]]:
    if isinstance(edge, list) and len(edge) == 2:
        return _identity(edge[0]), _identity(edge[1]), {}
    attributes = lower_keys(edge) if isinstance(edge, dict) else {}
    if "source" not in attributes or "target" not in attributes:
        raise ExplainkitError(f"edge {position} needs a 'source' and a 'target'")
    return _identity(attributes["source"]), _identity(attributes["target"]), attributes


def _identity(name: Any) -> Any:
    """networkx writes a tuple id as a list."""
    return json.dumps(name) if isinstance(name, list | dict) else name
