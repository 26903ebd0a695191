"""From entries to a data set: labels, splits and the warnings that a careful user would want."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from explainkit.data.cells import censored_bound, is_missing
from explainkit.data.dataset import SPLITS, Dataset, GraphArrays, pack, split_name
from explainkit.data.entries import Entries, Entry, conform
from explainkit.data.features import Features, check_scheme, molecule_scheme
from explainkit.data.graphs import Graphs
from explainkit.data.labels import Labels
from explainkit.data.options import DataOptions
from explainkit.data.splits import as_splits, split_by_group, strata_of
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError, listed, log
from explainkit.progress import progress

_ROWS_NAMED = 20
_MOST_CATEGORIES = 100_000


def assemble(entries: Entries, options: DataOptions, *, make_splits: bool) -> Dataset:
    """Read everything. With `make_splits`, the data is checked and split for training."""
    source, reading = entries.source, entries.reading
    read: list[Entry] = []
    identities: dict[int, tuple[str, str]] = {}
    salts = 0
    with progress(f"Reading {source.name}", None) as advance:
        for entry in entries:
            read.append(entry)
            if make_splits and entry.graph is not None:
                identities[id(entry)] = _identity(entry, entry.graph)
                salts += "." in (entry.record.smiles or "")
            entry.molecule = None
            advance()
    conform(read, entries.features)
    good = [entry for entry in read if entry.graph is not None]
    report_unreadable(source.name, [entry for entry in read if entry.graph is None], len(read))

    task, y = _labels(entries, good, options)
    graphs = pack([entry.graph for entry in good if entry.graph is not None], y)
    features = entries.features
    if not entries.molecular:
        check_scheme(graphs, features, source.name)
        if ignored := sorted({name for entry in good for name in entry.record.ignored}):
            log.warning("Ignored attributes: %s. Features belong in a list 'x'.", listed(ignored))
    if features is None:
        graphs = graphs if reading.foreign else _without_false_categories(graphs)
        features = molecule_scheme(graphs) or Features.of(graphs)
    parts = _given_parts(entries, good)
    if make_splits and task is not None:
        log.info("%s: columns %s.", source.name, entries.columns.describe())
        if not entries.molecular:
            counts = features.node_columns, features.edge_columns
            log.info("Features: %d for each node, %d for each edge.", *counts)
        if salts:
            log.info("%d molecules have several fragments, such as salts; all are kept.", salts)
        keys = [identities[id(entry)] for entry in good]
        parts = _complete_parts(parts, keys, y, task, entries.molecular)
        _warn_of_duplicates(parts, [key for _, key in keys], good)
        if task.kind != "regression":
            _warn_of_conflicts(y[:, 0], [key for _, key in keys], good)
    return Dataset(
        source.name,
        graphs,
        [entry.record for entry in good],
        features,
        task,
        {} if parts is None else as_splits(parts),
        "molecules" if entries.molecular or features.scheme != "graph" else "graphs",
        unreadable=[entry.record for entry in read if entry.graph is None],
    )


def report_unreadable(name: str, failed: Sequence[Entry], total: int) -> None:
    """Name the rows that gave no graph; raise if no row gave one."""
    if len(failed) == total:
        first = failed[0].record
        raise ExplainkitError(
            f"No row of {name} can be used. Row {first.row}: {first.error}. Correct the data."
        )
    for entry in failed[:_ROWS_NAMED]:
        log.warning("%s, row %s: %s.", name, entry.record.row, entry.record.error)
    if failed:
        rest = listed((entry.record.row for entry in failed[_ROWS_NAMED:]), 50)
        more = f" The others are rows {rest}." if rest else ""
        log.warning("%d of %d rows cannot be read.%s", len(failed), total, more)


def _labels(
    entries: Entries, good: list[Entry], options: DataOptions
) -> tuple[Task | None, np.ndarray]:
    task, names = entries.reading.task, entries.columns.labels
    if not names:
        return None, np.full((len(good), len(task.names) if task else 1), np.nan)
    # A task whose column is absent keeps its place, under a name that no column has.
    cells = {
        name or f"\0{i}": [entry.record.fields.get(name, "") for entry in good]
        for i, name in enumerate(names)
    }
    if task and entries.reading.foreign and len(names) == len(task.names) and all(names):
        task = replace(task, names=tuple(names))
    if (column := entries.columns.relation) and len(names) == 1:
        signs = (entry.record.fields.get(column, "").strip("'\" ") for entry in good)
        pairs = zip(signs, cells[names[0]], strict=True)
        cells[names[0]] = [s + cell if censored_bound(s + cell) else cell for s, cell in pairs]
    labels = Labels(cells, options, entries.source.decimal, task)
    y = labels.encode([entry.record.row or 0 for entry in good])
    given = sum(not is_missing(cell) for column in cells.values() for cell in column)
    if entries.reading.foreign and labels.task.classes and np.sum(~np.isnan(y)) < 0.8 * given:
        raise ExplainkitError(
            f"The labels in {listed(names)} are not the model's classes "
            f"({listed(labels.task.classes[0])}). Name those in their order with --classes."
        )
    return labels.task, y


def _without_false_categories(graphs: Graphs) -> Graphs:
    """Negative or huge integers are quantities that happen to be whole."""

    def typed(values: Tensor) -> Tensor:
        quantities = len(values) and (values.min() < 0 or values.max() >= _MOST_CATEGORIES)
        return values.float() if quantities else values

    edge_attr = None if graphs.edge_attr is None else typed(graphs.edge_attr)
    return replace(graphs, x=typed(graphs.x), edge_attr=edge_attr)


def _identity(entry: Entry, graph: GraphArrays) -> tuple[str, str]:
    """The group that a split keeps whole, and a key that duplicates share."""
    if entry.molecule is not None:
        from explainkit.data import molecules

        key = molecules.smiles_of(molecules.parent(entry.molecule))
        # Ring-free molecules share no scaffold; as one group they would swamp a split.
        return molecules.scaffold(entry.molecule) or key, key
    arrays = (graph.x, graph.edge_index, graph.edge_attr)
    key = hashlib.sha256(b"".join(a.tobytes() for a in arrays if a is not None)).hexdigest()
    return key, key


def _given_parts(entries: Entries, good: list[Entry]) -> np.ndarray | None:
    """[G] split numbers from the file's own column; -1 where it names none."""
    if (column := entries.columns.split) is None:
        return None
    names = [split_name(entry.record.fields.get(column, "")) for entry in good]
    if unplaced := [e.record.row for e, name in zip(good, names, strict=True) if name is None]:
        log.warning(
            "'%s' is not train, valid or test in rows %s, so they are in no split.",
            column,
            listed(unplaced),
        )
    return np.array([-1 if name is None else SPLITS.index(name) for name in names])


def _complete_parts(
    given: np.ndarray | None,
    keys: list[tuple[str, str]],
    y: np.ndarray,
    task: Task,
    molecular: bool,
) -> np.ndarray:
    labelled = ~np.isnan(y).all(1)
    if not labelled.all():
        log.warning("%d rows have no label, and are left out of the splits.", (~labelled).sum())
    parts = np.where(labelled, 0 if given is None else given, -1)
    if given is not None and (parts == 1).any():
        log.info("Split: as the file gives it.")
        return parts
    pool = np.flatnonzero(parts == 0)
    shares = (0.8, 0.1, 0.1) if given is None else (0.9, 0.1)
    strata = strata_of(y[pool], task)
    if len(pool) < len(shares):
        raise ExplainkitError(f"Only {len(pool)} labelled rows are there to train on. Add more.")

    def coverage(split: np.ndarray) -> int:
        return len(set(zip(split, strata if task.kind != "multilabel" else split, strict=True)))

    how = "by scaffold" if molecular else "stratified by label"
    split = split_by_group([keys[i][0] for i in pool], strata, shares)
    singly = split_by_group(_numbered([keys[i][1] for i in pool], strata), strata, shares)
    if coverage(split) < coverage(singly) or (split == 0).mean() < 0.5:
        how, split = "stratified by label, since too few groups differ to keep each whole", singly
    parts[pool] = split
    log.info("Split: %s%s.", "" if given is None else "validation carved from train, ", how)
    return parts


def _numbered(groups: list[str], strata: list[int]) -> list[str]:
    """One group for each graph."""
    seen: dict[tuple[str, int], int] = defaultdict(int)
    numbered = []
    for key in zip(groups, strata, strict=True):
        seen[key] += 1
        numbered.append(f"{key}{seen[key]}")
    return numbered


def _warn_of_duplicates(parts: np.ndarray, keys: list[str], good: list[Entry]) -> None:
    places: dict[str, dict[int, int | None]] = defaultdict(dict)
    for part, key, entry in zip(parts, keys, good, strict=True):
        if part >= 0:
            places[key].setdefault(part, entry.record.row)
    if shared := [rows for rows in places.values() if len(rows) > 1]:
        log.warning(
            "%d duplicate(s) are in more than one split, which flatters the scores: rows %s.",
            len(shared),
            _pairs(shared),
        )


def _warn_of_conflicts(labels: np.ndarray, keys: list[str], good: list[Entry]) -> None:
    seen: dict[str, dict[float, int | None]] = defaultdict(dict)
    for label, key, entry in zip(labels.tolist(), keys, good, strict=True):
        if not np.isnan(label):
            seen[key].setdefault(label, entry.record.row)
    if conflicts := [rows for rows in seen.values() if len(rows) > 1]:
        log.warning(
            "%d duplicate(s) have different labels: rows %s.", len(conflicts), _pairs(conflicts)
        )


def _pairs(duplicates: Sequence[dict[Any, int | None]]) -> str:
    return listed((" = ".join(map(str, rows.values())) for rows in duplicates), 5)
