"""Data that is already in Python: SMILES, molecules, graphs, PyTorch Geometric data, frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from explainkit.data.columns import conventional_labels
from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.options import check_limit
from explainkit.data.readers.attributed import networkx_row
from explainkit.data.readers.source import Row, Source, cell_text, columns_of, label_fields
from explainkit.errors import ExplainkitError, first_line

_OWN_KEYS = {"x", "edge_index", "edge_attr", "y", "truth", "num_nodes", "batch", "ptr"}
_GRAPH_FIELDS = ("id", "name", "split", "smiles", "group")


def read_objects(data: Any, labels: Any = None) -> Source:
    """`labels` holds one label, or one list of them, for each item, and replaces any it has."""
    source = _read(data)
    if labels is None:
        return source
    values = labels.to_numpy() if hasattr(labels, "to_numpy") else labels
    fields = [label_fields("label", value) for value in values]
    if (count := sum(1 for _ in source.rows())) != len(fields):
        raise ExplainkitError(f"There are {count} items and {len(fields)} labels. Give one each.")

    def rows() -> Iterator[Row]:
        for row, own in zip(source.rows(), fields, strict=True):
            hidden = conventional_labels(list(row.fields))
            row.fields = {k: v for k, v in row.fields.items() if k not in hidden} | own
            yield row

    return replace(source, columns=columns_of(rows()), rows=rows)


def _read(data: Any) -> Source:
    if _comes_from(data, "pandas") and hasattr(data, "columns"):
        return _frame(data)
    if hasattr(data, "to_data_list"):
        data = data.to_data_list()
    elif _kind(data):
        data = [data]
    try:
        items = list(data)
    except TypeError:
        items = [data]
    kinds = {_kind(item) for item in items if _is_filled(item)}
    if len(kinds) != 1 or None in kinds:
        found = ", ".join(sorted({type(item).__name__ for item in items})) or "nothing"
        raise ExplainkitError(
            f"Cannot read data that holds {found}. Give a path, a data set's name, a frame, or a "
            "list of SMILES, RDKit molecules, networkx graphs or PyTorch Geometric Data."
        )
    kind, make_row = _ROWS[kinds.pop()]

    def rows() -> Iterator[Row]:
        for number, item in enumerate(items, 1):
            filled = _is_filled(item)
            yield make_row(number, item) if filled else Row(number, error="the entry is empty")

    return Source("molecules" if kind != "graphs" else kind, kind, columns_of(rows()), rows)


def _is_filled(item: Any) -> bool:
    return item is not None and not isinstance(item, float) and type(item).__name__ != "NAType"


def _comes_from(item: Any, package: str) -> bool:
    """Tests the type without importing its library."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(item).__mro__)


def _kind(item: Any) -> str | None:
    if isinstance(item, str):
        return "smiles"
    traits = {"rdkit": "GetAtoms", "networkx": "is_directed", "torch_geometric": "edge_stores"}
    matches = (name for name, trait in traits.items() if hasattr(type(item), trait))
    return next((name for name in matches if _comes_from(item, name)), None)


def _frame(frame: Any) -> Source:
    columns = [str(name) for name in frame.columns]
    if len(set(columns)) < len(columns):
        raise ExplainkitError("The frame has two columns of the same name. Rename one.")

    def text(value: Any) -> str:
        return _smiles_of(value) if _kind(value) == "rdkit" else cell_text(value)

    def rows() -> Iterator[Row]:
        for number, values in enumerate(frame.itertuples(index=False, name=None), 1):
            row = Row(number, dict(zip(columns, map(text, values), strict=True)))
            row.molecule = partial(_standardised, values[parsed[0]]) if parsed else None
            yield row

    # A column of molecules wins over any SMILES, so that scores follow its atom order.
    head = list(frame.head(50).itertuples(index=False, name=None))
    parsed = [i for i in range(len(columns)) if any(_kind(row[i]) == "rdkit" for row in head)]
    return Source("frame", "molecules" if parsed else "table", columns, rows)


def _smiles_of(molecule: Any) -> str:
    from rdkit import Chem

    return str(Chem.MolToSmiles(molecule))


def _molecule_row(number: int, molecule: Any) -> Row:
    fields = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
    if molecule.HasProp("_Name") and molecule.GetProp("_Name"):
        fields = {"name": molecule.GetProp("_Name")} | fields
    return Row(number, fields, molecule=partial(_standardised, molecule))


def _standardised(molecule: Any) -> Any:
    """As parsing leaves a molecule: aromatic, with implicit hydrogens, the rest in order."""
    from rdkit import Chem, rdBase

    if _kind(molecule) != "rdkit":
        raise ExplainkitError("the molecule is missing")
    try:
        with rdBase.BlockLogs():
            Chem.SanitizeMol(copy := Chem.Mol(molecule))
            return Chem.RemoveHs(copy)
    except (ValueError, RuntimeError) as error:
        raise ExplainkitError(f"the molecule is invalid: {first_line(error)}") from error


def _pyg_row(number: int, data: Any) -> Row:
    fields = {name: cell_text(data[name]) for name in _GRAPH_FIELDS if name in data}
    if data.y is not None:
        fields |= label_fields("y", data.y)
    return Row(number, fields, graph=partial(pyg_arrays, data))


def pyg_arrays(data: Any, record: Record) -> GraphArrays:
    """Edges, and any further tensors that a user's model may read, are kept exactly as given."""

    def array(tensor: torch.Tensor) -> np.ndarray:
        tensor = tensor.detach().cpu()
        whole = not tensor.is_floating_point() and tensor.dtype != torch.bool
        return (tensor.long() if whole else tensor.float()).numpy()

    def matrix(tensor: torch.Tensor) -> np.ndarray:
        values = array(tensor[:, None] if tensor.dim() == 1 else tensor.flatten(1))
        if not np.isfinite(values).all():
            raise ExplainkitError("a feature is missing or infinite")
        return values

    nodes = data.num_nodes or 0
    if nodes == 0:
        raise ExplainkitError("the graph has no nodes")
    edge_index = np.zeros((2, 0), np.int64) if data.edge_index is None else array(data.edge_index)
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ExplainkitError(f"edge_index has shape {list(edge_index.shape)}, not [2, edges]")
    edges = edge_index.shape[1]
    check_limit("nodes", nodes, "the graph")
    check_limit("edges", edges, "the graph")
    if edges and (edge_index.min() < 0 or edge_index.max() >= nodes):
        raise ExplainkitError(f"edge_index names a node outside 0 to {nodes - 1}")
    x = np.ones((nodes, 1), np.float32) if data.x is None else matrix(data.x)
    edge_attr = None if data.edge_attr is None else matrix(data.edge_attr)
    if len(x) != nodes or (edge_attr is not None and len(edge_attr) != edges):
        raise ExplainkitError("x or edge_attr does not have one row per node or edge")
    graph = GraphArrays(x, edge_index, edge_attr)
    for name, value in data:
        if name in _OWN_KEYS or not isinstance(value, torch.Tensor) or "index" in name:
            continue
        rows = len(value) if value.dim() else 1
        if rows == edges and "edge" in name:
            graph.edge_data[name] = array(value)
        elif rows == nodes and value.dim():
            graph.node_data[name] = array(value)
        elif rows == 1:
            graph.graph_data[name] = np.atleast_1d(array(value))
    if "truth" in data:
        truth = array(torch.as_tensor(data.truth)).astype(np.float32)
        if truth.size != nodes:
            raise ExplainkitError(f"truth has {truth.size} values for {nodes} nodes")
        record.truth = (truth != 0 if np.isin(truth, (0, 1)).all() else truth).reshape(1, nodes)
    if data.pos is not None and data.pos.dim() == 2 and data.pos.shape[1] >= 2:
        record.positions = array(data.pos)[:, :2]
    record.smiles = data.smiles if isinstance(getattr(data, "smiles", None), str) else None
    return graph


_ROWS: dict[str | None, tuple[str, Any]] = {
    "smiles": ("table", lambda number, smiles: Row(number, {"smiles": smiles})),
    "rdkit": ("molecules", _molecule_row),
    "networkx": ("graphs", networkx_row),
    "torch_geometric": ("graphs", _pyg_row),
}
