"""Which graphs a command works on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from explainkit.data.dataset import Dataset, Record, pack
from explainkit.data.entries import conform
from explainkit.data.features import check_scheme
from explainkit.data.graphs import Graphs
from explainkit.data.loading import load_dataset, load_for_model, named, open_entries
from explainkit.data.options import given
from explainkit.errors import ExplainkitError, listed
from explainkit.files import PathLike
from explainkit.models.base import Model

_ROWS_PER_BLOCK = 1024


@dataclass
class Block:
    """Consecutive rows, and the graphs and molecules of those that have no error."""

    records: list[Record]
    graphs: Graphs | None
    molecules: list[Any] | None = None


@dataclass
class Selection:
    """The user's choice of data. Without `data`, it is the model's own test split."""

    data: Any = None
    split: str | None = None
    data_dir: PathLike | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.options = given(self.options)
        if self.data is None and self.options:
            names = listed(f"--{name.replace('_', '-')}" for name in self.options)
            raise ExplainkitError(
                f"{names} says how to read --data, which was not given. "
                "Add it, with --split test for the rows that training held out."
            )
        if isinstance(self.data, Iterator):
            self.data = list(self.data)

    @property
    def is_own_rows(self) -> bool:
        """Whether the data is the user's own file or list, with rows to keep."""
        return not (self.data is None or isinstance(self.data, Dataset) or named(self.data))

    def load(self, model: Model) -> tuple[Dataset, str]:
        """The chosen graphs in memory, ready for repeated use, and the name of their split."""
        dataset, split = self._chosen(model)
        return replace(dataset, graphs=model.precomputed(dataset.graphs)), split

    def _chosen(self, model: Model) -> tuple[Dataset, str]:
        if self.data is None:
            dataset = model.own_data(self.data_dir)
        else:
            if named(self.data):
                # Once, although probing a wrapped model needs it too.
                self.data = load_dataset(self.data, data_dir=self.data_dir, **self.options)
                self.options = {}
            self._introduce(model)
            dataset = load_for_model(self.data, model.reading(), self.data_dir, self.options)
            model.name_tasks(dataset.task.names if dataset.task else ())
        if self.is_own_rows and self.split and (splits := model.own_splits(dataset)):
            dataset = replace(dataset, splits=splits)
        split = self.split or "all"
        if self.split is None and not self.is_own_rows:
            held_out = (name for name in ("test", "valid") if len(dataset.splits.get(name, ())))
            split = next(held_out, "all")
        return dataset.split(split), split

    def stream(self, model: Model, limit: int | None = None) -> tuple[list[str], Iterator[Block]]:
        """The input's column names, and its first `limit` rows in blocks of bounded size."""
        if not self.is_own_rows or self.split:
            dataset, _ = self._chosen(model)
            count = min(len(dataset), limit or len(dataset))
            starts = range(0, count, _ROWS_PER_BLOCK)
            parts = (dataset.take(range(i, min(i + _ROWS_PER_BLOCK, count))) for i in starts)
            columns = list({name: None for record in dataset.records for name in record.fields})
            return columns, (Block(part.records, part.graphs) for part in parts)
        self._introduce(model)
        entries, _ = open_entries(self.data, self.options, model.reading())
        model.name_tasks(entries.columns.labels)
        # Truth plays no part in a prediction, so a faulty truth cell must not cost one.
        entries.columns = replace(entries.columns, truth=None)

        def blocks() -> Iterator[Block]:
            rows = islice(entries, limit)
            while block := list(islice(rows, _ROWS_PER_BLOCK)):
                conform(block, entries.features)
                arrays = [entry.graph for entry in block if entry.graph is not None]
                graphs = pack(arrays, tasks=len(model.task.names)) if arrays else None
                if graphs is not None and not entries.molecular:
                    check_scheme(graphs, entries.features, entries.source.name)
                molecules = [entry.molecule for entry in block if entry.graph is not None]
                yield Block([entry.record for entry in block], graphs, molecules)

        return entries.source.columns, blocks()

    def _introduce(self, model: Model) -> None:
        def sample() -> Graphs:
            if not self.is_own_rows:
                return load_for_model(
                    self.data, model.reading(), self.data_dir, self.options
                ).graphs
            entries, _ = open_entries(self.data, self.options, model.reading())
            first = list(islice((entry for entry in entries if entry.graph is not None), 64))
            conform(first, entries.features)
            if not (arrays := [entry.graph for entry in first if entry.graph is not None]):
                raise ExplainkitError(f"No row of {entries.source.name} can be read. Correct it.")
            return pack(arrays)

        model.meet(sample)


def check_graph_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise ExplainkitError(f"--limit counts graphs, so it cannot be {limit}. Give 1 or more.")
