"""Weighing the messages of a user's PyTorch Geometric layers, through hooks that do not stay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.graphs import Graphs


def layers_on_input_edges(
    layers: Sequence[Any], graphs: Graphs, forward: Callable[[], object]
) -> list[nn.Module]:
    """The layers whose messages run along the input's edges, perhaps with self-loops added.

    A layer that makes edges of its own, as AttentiveFP's readout does, is left unweighted.
    """
    verdicts: dict[nn.Module, bool] = {}
    messaging: set[nn.Module] = set()

    def inspect(layer: nn.Module, inputs: Any) -> None:
        edges, fits = inputs[0], False
        if isinstance(edges, Tensor) and edges.layout == torch.strided and graphs.num_edges:
            fits = bool(((_positions(edges, graphs) >= 0) | (edges[0] == edges[1])).all())
        verdicts[layer] = verdicts.get(layer, True) and fits

    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_propagate_forward_pre_hook(inspect))
            hooks.enter_context(layer.register_message_forward_hook(lambda m, *_: messaging.add(m)))
        forward()
    return [layer for layer, fits in verdicts.items() if fits and layer in messaging]


@contextmanager
def weighing(layers: Sequence[Any], graphs: Graphs, weight: Tensor) -> Iterator[None]:
    """Scale each message by its edge's entry in `weight` [E]. Added self-loops keep weight 1."""
    current = weight

    def align(_layer: nn.Module, inputs: Any) -> None:
        nonlocal current
        current = weight
        if not torch.equal(inputs[0], graphs.edge_index):
            current = torch.cat([weight, weight.new_ones(1)])[_positions(inputs[0], graphs)]

    def scale(layer: Any, _inputs: Any, messages: Tensor) -> Tensor:
        shape = [1] * messages.dim()
        shape[layer.node_dim] = len(current)
        return messages * current.to(messages.dtype).view(shape)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_propagate_forward_pre_hook(align))
            hooks.enter_context(layer.register_message_forward_hook(scale))
        yield


def _positions(edges: Tensor, graphs: Graphs) -> Tensor:
    """[K] where each of `edges` [2, K] is among the input's; -1 if it is not."""
    count = graphs.num_nodes
    if graphs.num_edges == 0:
        return torch.full_like(edges[0], -1)
    known, order = (graphs.edge_index[0] * count + graphs.edge_index[1]).sort()
    keys = edges[0] * count + edges[1]
    at = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
    return torch.where((known[at] == keys) & (edges < count).all(0), order[at], -1)
