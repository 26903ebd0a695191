"""From a source's rows to graphs, one at a time, with a reason for each row that gives none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from explainkit.data.cells import parse_truth
from explainkit.data.columns import Columns, find_columns
from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.features import OGB_FEATURES, Features
from explainkit.data.options import DataOptions, check_limit
from explainkit.data.readers.source import Row, Source
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Reading:
    """What a trained model says about how its input is to be read.

    Attributes:
        task: its labels are looked for, and none is inferred.
        features: what the graphs must fit, if known.
        featuriser: turns an RDKit molecule into a graph; OGB's by default.
        options: how its training file was read; they apply where the new file allows.
        foreign: the model was trained elsewhere, so its tasks' names say nothing about columns.
    """

    task: Task | None = None
    features: Features | None = None
    featuriser: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    foreign: bool = False


@dataclass(slots=True)
class Entry:
    """A row's record and, unless the record has an error, its graph."""

    record: Record
    graph: GraphArrays | None = None
    molecule: Any = None


class Entries:
    """The entries of a source, read afresh on each iteration."""

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        reading: Reading,
        known_labels: Sequence[str] | None,
    ) -> None:
        sample = list(islice(source.rows(), _SAMPLE_ROWS))
        if not sample:
            raise ExplainkitError(f"{source.name} has no rows of data. Give a file with some.")
        self.source, self.reading = source, reading
        self.molecular = source.kind != "graphs"
        self.columns: Columns = find_columns(source, sample, options, known_labels)
        self._patterns: list[Any] = []
        if options.truth_smarts:
            if not self.molecular:
                raise ExplainkitError(f"{source.name} holds graphs. Leave out --truth-smarts.")
            from explainkit.data.molecules import parse_patterns

            self._patterns = parse_patterns(options.truth_smarts)
        self.features = reading.features or source.features
        if self.molecular and reading.featuriser is None:
            if reading.foreign:
                raise ExplainkitError(
                    "How the model encodes molecules is not known. "
                    "Give --features ogb, pyg or FILE.py:FUNCTION."
                )
            if self.features and not self.features.node_categories:
                raise ExplainkitError(
                    "The data are molecules, with node features of shape [nodes, 9], and "
                    f"the model takes graphs with [nodes, {self.features.node_columns}]. "
                    "Give --data of the kind that it was trained on."
                )
            if self.features and self.features.scheme == "graph":
                raise ExplainkitError(
                    "The model was trained on ready-made graphs, so how it encodes atoms is not "
                    "known. Give it graphs with the same features, not molecules."
                )
            self.features = OGB_FEATURES

    def __iter__(self) -> Iterator[Entry]:
        return map(self.entry, self.source.rows())

    def entry(self, row: Row) -> Entry:
        columns = self.columns
        name = row.fields.get(columns.id or "", "").strip() or f"row {row.number}"
        entry = Entry(Record(name, row=row.number, fields=row.fields, error=row.error))
        if row.error:
            return entry
        record = entry.record
        try:
            graph = row.graph(record) if row.graph else self._molecule_graph(row, entry)
            if columns.truth and not self._patterns:
                record.truth = parse_truth(row.fields.get(columns.truth, ""), len(graph.x))
        except ExplainkitError as error:
            record.error = str(error)
            return entry
        if columns.group:
            record.groups[columns.group] = row.fields.get(columns.group, "").strip() or "(none)"
        entry.graph = graph
        return entry

    def _molecule_graph(self, row: Row, entry: Entry) -> GraphArrays:
        from explainkit.data import molecules

        if row.molecule:
            entry.molecule = molecule = row.molecule()
            entry.record.smiles = molecules.smiles_of(molecule)
            entry.record.molecule = molecule.ToBinary()
        else:
            entry.record.smiles = smiles = row.fields[self.columns.smiles or ""].strip()
            check_limit("atoms", len(smiles) // 20, "the molecule")
            entry.molecule = molecule = molecules.parse_smiles(smiles)
        if molecule.GetNumAtoms() == 0:
            raise ExplainkitError("the molecule has no atoms")
        check_limit("atoms", molecule.GetNumAtoms(), "the molecule")
        if self._patterns:
            entry.record.truth = molecules.match_truth(molecule, self._patterns)
        graph = molecules.featurise(molecule, self.reading.featuriser or molecules.ogb_graph)
        if entry.record.truth is not None:
            # A user's featuriser may append hydrogens.
            added = max(len(graph.x) - molecule.GetNumAtoms(), 0)
            entry.record.truth = np.pad(entry.record.truth, ((0, 0), (0, added)))
        return graph


def conform(entries: Sequence[Entry], features: Features | None) -> None:
    """Give the graphs one layout: the model's, or else the commonest. The others get an error."""
    readable = [(entry, entry.graph) for entry in entries if entry.graph is not None]
    if not readable:
        return

    def edge_columns(graph: GraphArrays) -> int:
        return 0 if graph.edge_attr is None else graph.edge_attr.shape[1]

    if features is None:
        node_width = _commonest([graph.x.shape[1] for _, graph in readable])
        edge_width = _commonest([edge_columns(g) for _, g in readable if g.edge_index.size] or [0])
        whole = [
            all(array is None or array.dtype.kind == "i" for array in arrays)
            for arrays in zip(*((g.x, g.edge_attr) for _, g in readable), strict=True)
        ]
    else:
        node_width, edge_width = features.node_columns, features.edge_columns
        whole = [bool(features.node_categories), bool(features.edge_categories)]
    owner = "the model takes" if features else "the other graphs have"
    for entry, graph in readable:
        edge_attr = graph.edge_attr
        if graph.edge_index.size == 0 or (features and edge_width == 0):
            edge_attr = np.zeros((graph.edge_index.shape[1], edge_width)) if edge_width else None
        graph = replace(graph, edge_attr=edge_attr)
        try:
            _check_width("node", graph.x.shape[1], node_width, owner)
            _check_width("edge", edge_columns(graph), edge_width, owner)
            graph.x = _typed(graph.x, whole[0], features.node_categories if features else ())
            if edge_attr is not None:
                categories = features.edge_categories if features else ()
                graph.edge_attr = _typed(edge_attr, whole[1], categories)
            entry.graph = graph
        except ExplainkitError as error:
            entry.graph, entry.record.error = None, str(error)


def _commonest(values: list[int]) -> int:
    return int(np.bincount(values).argmax())


def _check_width(part: str, found: int, wanted: int, owner: str) -> None:
    if found != wanted:
        raise ExplainkitError(
            f"it has {part} features of shape [{part}s, {found}] and {owner} [{part}s, {wanted}]"
        )


def _typed(values: np.ndarray, whole: bool, categories: tuple[int, ...]) -> np.ndarray:
    if not whole:
        return values.astype(np.float32, copy=False)
    if values.dtype.kind != "i" and (values != values.round()).any():
        raise ExplainkitError("it has real-valued features and the model takes integer categories")
    if categories and ((values < 0) | (values >= categories)).any():
        raise ExplainkitError(
            f"it has a category outside the model's, whose counts are {list(categories)}"
        )
    return values.astype(np.int64, copy=False)
