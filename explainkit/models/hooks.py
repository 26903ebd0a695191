"""Reading and replacing what a layer outputs, with every hook removed afterwards."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from explainkit.data.graphs import Graphs
from explainkit.models.base import Model


class Call(NamedTuple):
    """One call of a module within a forward pass, counted from 0."""

    module: nn.Module
    number: int


@contextmanager
def intercepting(
    module: nn.Module, number: int, replace: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    """Pass the output of that call of `module` through `replace`."""
    calls = 0

    def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls != number + 1:
            return None
        return (replace(output[0]), *output[1:]) if isinstance(output, tuple) else replace(output)

    with module.register_forward_hook(hook):
        yield


def last_node_layer(model: Model, graphs: Graphs, h: Tensor) -> Call | None:
    """The last call of a message-passing layer that gives one row per node."""
    counts: Counter[nn.Module] = Counter()
    calls: list[Call] = []

    def hook(module: nn.Module, _inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if output.dim() == 2 and len(output) == graphs.num_nodes:
            calls.append(Call(module, counts[module]))
        counts[module] += 1

    with ExitStack() as hooks, torch.no_grad():
        for layer in model.message_layers():
            hooks.enter_context(layer.register_forward_hook(hook))
        model.predict(graphs, h)
    return calls[-1] if calls else None
