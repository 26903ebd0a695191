"""A data set: packed graphs for the model, and beside them what only people and metrics see."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explainkit.data.cells import tidy
from explainkit.data.features import Features
from explainkit.data.graphs import Graphs, offsets
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError, unknown_name

SPLITS = ("train", "valid", "test")
_SPLIT_SPELLINGS = {
    "training": "train",
    "val": "valid",
    "validation": "valid",
    "dev": "valid",
    "testing": "test",
}


@dataclass(slots=True, eq=False)
class Record:
    """What is known of one graph of n nodes besides its features and label.

    Attributes:
        truth: [A, n] booleans, one row per accepted answer; or [1, n] real contributions.
        edge_truth: [K, 2] the true edges. Without it, those are the edges among true nodes.
        positions: [n, 2] where to draw the nodes.
        node_names: [n] what to call them.
        groups: the graph's value of each attribute that the shortcut audit may group by.
        row: its number in the user's file, from 1.
        fields: its row in the user's file, as text.
        error: why it could not be read.
        molecule: RDKit's binary form, where the atom order is not that of `smiles`.
        ignored: the node and edge attributes that have no meaning here.
    """

    id: str
    smiles: str | None = None
    truth: np.ndarray | None = None
    edge_truth: np.ndarray | None = None
    positions: np.ndarray | None = None
    node_names: list[str] | None = None
    groups: dict[str, str] = field(default_factory=dict)
    row: int | None = None
    fields: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    molecule: bytes | None = None
    ignored: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class GraphArrays:
    """One graph before packing. The fields are those of `Graphs`, with nodes numbered from 0."""

    x: np.ndarray
    edge_index: np.ndarray
    edge_attr: np.ndarray | None = None
    node_data: dict[str, np.ndarray] = field(default_factory=dict)
    edge_data: dict[str, np.ndarray] = field(default_factory=dict)
    graph_data: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Graphs with their records, task and splits.

    Attributes:
        name: safe to show to others: never a path.
        task: None when there are no labels.
        splits: per split, the positions of its graphs.
        domain: which column of the presets applies: "graphs", "molecules" or "images".
        recipe: the arguments of `load_dataset` that give this data again.
        unreadable: the rows that gave no graph.
    """

    name: str
    graphs: Graphs
    records: list[Record]
    features: Features
    task: Task | None
    splits: dict[str, Tensor] = field(default_factory=dict)
    domain: str = "graphs"
    recipe: dict[str, Any] = field(default_factory=dict)
    unreadable: list[Record] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.graphs)

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={len(index)}" for name, index in self.splits.items())
        kind = self.task.kind if self.task else "unlabelled"
        return f"Dataset({self.name!r}, {kind}, graphs={len(self)}{sizes})"

    def take(self, index: Tensor | Sequence[int]) -> Dataset:
        """The graphs at `index`, as a data set without splits."""
        positions = index.tolist() if isinstance(index, Tensor) else list(index)
        records = [self.records[i] for i in positions]
        graphs = self.graphs.take(positions)
        return replace(self, graphs=graphs, records=records, splits={}, unreadable=[])

    def split(self, name: str) -> Dataset:
        """One of "train", "valid" and "test", or "all"."""
        if name == "all":
            return self
        if (known := split_name(name)) is None:
            raise unknown_name("split", name, [*SPLITS, "all"])
        if len(self.splits.get(known, ())) == 0:
            raise ExplainkitError(f"{self.name} has no {known} split. Use --split all.")
        return self.take(self.splits[known])

    def content_hash(self) -> str:
        """SHA-256 of the features, edges and labels, in order."""
        graphs, digest = self.graphs, hashlib.sha256()
        y = graphs.y.nan_to_num(nan=torch.finfo(graphs.y.dtype).max)
        for tensor in (graphs.x, graphs.edge_index, graphs.node_ptr, y, graphs.edge_attr):
            if tensor is not None:
                digest.update(np.ascontiguousarray(tensor.numpy()).tobytes())
        return digest.hexdigest()


def split_name(text: str) -> str | None:
    """The standard name of a split, however it is spelled."""
    word = tidy(text).casefold().rstrip(".")
    word = _SPLIT_SPELLINGS.get(word, word)
    return word if word in SPLITS else None


def consecutive_splits(sizes: Sequence[int]) -> dict[str, Tensor]:
    """Splits for graphs that are stored as train, then validation, then test."""
    parts = torch.arange(sum(sizes), device="cpu").split(list(sizes))
    return dict(zip(SPLITS, parts, strict=True))


def pack(graphs: Sequence[GraphArrays], y: np.ndarray | None = None, tasks: int = 1) -> Graphs:
    """Pack at least one graph, with labels `y` [G, T], or else missing ones for `tasks`."""
    y = np.full((len(graphs), tasks), np.nan) if y is None else y

    def joined(arrays: Sequence[Any], axis: int = 0) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays, axis))

    def columns(name: str) -> dict[str, Tensor]:
        # A graph without edges cannot have said which edge columns there are.
        each = [getattr(g, name) for g in graphs if name != "edge_data" or g.edge_index.size]
        shared = [key for key in (each[0] if each else ()) if all(key in held for held in each)]
        return {key: joined([held[key] for held in each]) for key in shared}

    nodes = torch.tensor([len(graph.x) for graph in graphs], device="cpu")
    edges = torch.tensor([graph.edge_index.shape[1] for graph in graphs], device="cpu")
    node_ptr = offsets(nodes)
    edge_index = joined([graph.edge_index for graph in graphs], 1).long()
    has_edge_attr = graphs[0].edge_attr is not None
    return Graphs(
        joined([graph.x for graph in graphs]),
        edge_index + node_ptr[:-1].repeat_interleave(edges),
        node_ptr,
        offsets(edges),
        torch.from_numpy(y.astype(np.float32)),
        joined([graph.edge_attr for graph in graphs]) if has_edge_attr else None,
        columns("node_data"),
        columns("edge_data"),
        columns("graph_data"),
    )
