"""Calling a user's module however its `forward` is written, and reading what it returns."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Batch
from torch_geometric.nn import Sequential

from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError, listed, log

OUTPUTS = ("logits", "log_probabilities", "probabilities")
_SYNONYMS = {
    "x": ("z", "h", "node_attr", "node_feat", "node_feats", "node_features", "atom_features"),
    "edge_index": ("edges", "edge_idx"),
    "edge_attr": ("edge_feat", "edge_feats", "edge_features", "bond_features", "edge_attrs"),
    "batch": ("batch_index", "batch_idx", "batch_vector", "graph_index"),
    "num_graphs": ("batch_size",),
}
_CANONICAL = {word: name for name, words in _SYNONYMS.items() for word in words}
_POSITIONAL = ("x", "edge_index", "edge_attr", "batch")
_OUTPUT_KEYS = ("logits", "logit", "prediction", "pred", "y_pred", "output", "out")


def call(module: nn.Module, graphs: Graphs, x: Tensor, flat: bool = False) -> Any:
    """Run `module` with the node features `x`. `flat` passes a lone column as a vector."""
    tensors: dict[str, Any] = {
        **graphs.graph_data,
        **graphs.node_data,
        **graphs.edge_data,
        "x": x,
        "edge_index": graphs.edge_index,
        "batch": graphs.graph_of_node,
        "ptr": graphs.node_ptr,
    }
    if graphs.edge_attr is not None:
        tensors["edge_attr"] = graphs.edge_attr
    if flat:
        tensors |= {k: tensors[k].squeeze(1) for k in ("x", "edge_attr") if k in tensors}
    # Copies, since a model may change its input in place.
    tensors = {name: tensor.clone() for name, tensor in tensors.items() if name[0] != "_"}
    parameters = _parameters(module)
    required = [p.name for p in parameters if p.default is p.empty]
    takes_edges = any(_CANONICAL.get(p.name, p.name) == "edge_index" for p in parameters)
    if len(required) <= 1 and not takes_edges:
        batch = Batch(**tensors)
        batch._num_graphs = len(graphs)
        return module(batch)

    tensors["num_graphs"] = len(graphs)
    names = {p.name: p.name if p.name in tensors else _CANONICAL.get(p.name) for p in parameters}
    spare = [name for name in _POSITIONAL if name in tensors and name not in names.values()]
    unnamed = sum(names[name] is None and name != "edge_weight" for name in required)
    # With one parameter too few, it is the edge features that the model does without.
    unclaimed = (name for name in spare if name != "edge_attr" or unnamed >= len(spare))
    arguments = {}
    for parameter in parameters:
        name = names[parameter.name]
        if name is None and parameter.name in required and parameter.name != "edge_weight":
            name = next(unclaimed, None)
        if name in tensors:
            arguments[parameter.name] = tensors[name]
        elif parameter.name in ("edge_attr", "edge_weight") and parameter.name in required:
            arguments[parameter.name] = None
        elif parameter.name in required:
            raise ExplainkitError(
                f"The model's forward needs '{parameter.name}', and the data offers "
                f"{listed(tensors)}. Add it to the data, or give the parameter a default."
            )
    return module(**arguments)


def _parameters(module: nn.Module) -> list[inspect.Parameter]:
    if isinstance(module, Sequential):
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [inspect.Parameter(name, kind) for name in module.signature.param_dict]
    every = inspect.signature(module.forward).parameters.values()
    return [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _members(result: Any) -> dict[str, Any] | None:
    if not isinstance(result, Mapping | tuple | list):
        return None
    pairs = result.items() if isinstance(result, Mapping) else enumerate(result)
    return {str(name): value for name, value in pairs}


def prediction_key(result: Any, graphs: int, chosen: str | int | None) -> str | None:
    """Which member of a returned tuple or dict is the prediction; None for a bare tensor."""
    if (members := _members(result)) is None:
        return None
    if chosen is not None and str(chosen) not in members:
        raise ExplainkitError(
            f"The model returns no '{chosen}'. Give --output-key one of: {listed(members)}."
        )
    fitting = [name for name, value in members.items() if _has_rows(value, graphs)]
    if named := [str(chosen)] * (chosen is not None) or [k for k in _OUTPUT_KEYS if k in fitting]:
        return named[0]
    # A representation that is returned beside the prediction is nearly always the wider.
    key = min(fitting, key=lambda name: members[name].numel(), default=None)
    if len(fitting) > 1:
        log.warning("Output %s of the model is taken as its prediction (see --output-key).", key)
    return key


def prediction_in(result: Any, graphs: int, key: str | int | None) -> Tensor:
    """[G, C] from a tensor, or from that member of a tuple or dict."""
    if (members := _members(result)) is not None:
        result = members.get(str(key))
    if not _has_rows(result, graphs):
        shape = list(result.shape) if isinstance(result, Tensor) else "no such tensor"
        raise ExplainkitError(
            f"The model must return one row per graph, and for {graphs} graphs it gave {shape}. "
            "Make its forward pool over `batch`."
        )
    out: Tensor = result.reshape(graphs, -1)
    return out


def _has_rows(value: Any, rows: int) -> bool:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    # `squeeze()` drops the row dimension when there is one graph.
    return (rows == 1 and value.dim() <= 1) or (value.dim() > 0 and len(value) == rows)


class Squashing(TorchFunctionMode):
    """Remembers the last sigmoid or softmax, whose gradient vanishes on confident predictions."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "") in ("sigmoid", "softmax", "log_sigmoid"):
            self.before, self.after = args[0], result
        return result

    def gave(self, out: Tensor) -> bool:
        return self.after is not None and torch.equal(self.after.flatten(), out.flatten())

    def logits(self, out: Tensor, output: str, exclusive: bool) -> Tensor:
        """The logits behind (log-)probabilities [G, C]; `exclusive` if they add up to 1."""
        if self.before is not None and self.gave(out):
            return self.before.reshape(out.shape)
        if output == "probabilities":
            return out.clamp(min=1e-30).log() if exclusive else out.logit(1e-7)
        return out if exclusive else out - (-out.clamp(max=-1e-7).expm1()).log()


def check_behaviour(
    forward: Callable[[Graphs, Tensor], Tensor], graphs: Graphs, kind: str, output: str
) -> None:
    """Refuse a wrong `output`, and warn of a model whose explanations could not be trusted."""
    with Squashing() as squashing:
        out = forward(graphs, graphs.x)
    first = graphs.take([0])
    if not torch.allclose(forward(graphs, graphs.x), out, rtol=1e-3, atol=1e-3):
        log.warning("The model is random even in eval mode, so its explanations will be noisy.")
    elif not torch.allclose(forward(first, first.x), out[:1], rtol=1e-3, atol=1e-3):
        log.warning("The model's output for a graph depends on the other graphs in its batch.")
    if kind == "regression":
        return
    if output == "logits" and squashing.gave(out):
        actual = "probabilities" if out.min() >= 0 else "log_probabilities"
        raise ExplainkitError(
            f"The model ends in a sigmoid or softmax, not in logits. Give --output {actual}."
        )
    low, high = {"probabilities": (0, 1), "log_probabilities": (-math.inf, 1e-6)}.get(
        output, (-math.inf, math.inf)
    )
    if out.min() < low or out.max() > high:
        raise ExplainkitError(f"The model's outputs are not {output}. Correct --output.")
