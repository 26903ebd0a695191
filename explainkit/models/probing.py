"""Getting to know a user's model: a safe copy of it, a batch to try it on, and its task."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Kind, Label, Task
from explainkit.errors import ExplainkitError, first_line

_PROBE_GRAPHS = 8


def private_copy(module: nn.Module) -> nn.Module:
    module = getattr(module, "_orig_mod", module)
    module = module.module if isinstance(module, nn.DataParallel) else module
    # A tensor that the last forward pass left on a module cannot be copied with its history.
    kept = (value for layer in module.modules() for value in vars(layer).values())
    detached: dict[int, Any] = {
        id(value): value.detach().clone()
        for value in kept
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, detached)
    except Exception as error:
        raise ExplainkitError(
            f"The model cannot be copied: {first_line(error)}. Wrap a fresh instance of it."
        ) from error


def distinctive(graphs: Graphs) -> Graphs:
    """A few of the graphs, with edges, whose counts of nodes and of edges differ."""
    order = graphs.edge_ptr.diff().clamp(max=50).argsort(descending=True, stable=True)
    chosen = order[:_PROBE_GRAPHS].tolist()
    probe = graphs.take([*chosen, chosen[0]])
    if probe.num_nodes == probe.num_edges:
        keep = torch.arange(probe.num_edges, device=probe.device) > 0
        probe = probe.subgraphs(torch.ones_like(probe.graph_of_node, dtype=torch.bool), keep)
    return probe


def open_features(graphs: Graphs) -> Features:
    """The graphs' layout, with any category allowed: only the model knows its tables' sizes."""
    seen = Features.of(graphs)
    node, edge = ((2**62,) * len(sizes) for sizes in (seen.node_categories, seen.edge_categories))
    return replace(seen, node_categories=node, edge_categories=edge)


def task_for(
    kind: Kind, width: int, class_names: tuple[Label, ...], task_names: tuple[str, ...]
) -> Task:
    """The task of a model with `width` outputs."""
    if (kind == "binary" and width > 2) or (kind == "multiclass" and width < 2):
        raise ExplainkitError(
            f"A {kind} model cannot have {width} output(s), as this one has. Correct --task."
        )
    tasks = 1 if kind in ("binary", "multiclass") else width
    count = {"regression": 0, "multiclass": width}.get(kind, 2)
    if len(class_names) not in (0, count) or len(task_names) not in (0, tasks):
        raise ExplainkitError(
            f"The model has {tasks} task(s) and {count} classes. Give a name for each."
        )
    names = task_names or (("y",) if tasks == 1 else [f"y_{i}" for i in range(tasks)])
    classes = (class_names or tuple(range(count)),) * tasks if count else ()
    return Task(kind, tuple(names), classes)
