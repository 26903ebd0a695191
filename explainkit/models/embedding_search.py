"""Finding where a user's model turns its node features into real-valued embeddings."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from explainkit.data.features import OGB_FEATURES, PYG_FEATURES
from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError, unknown_name
from explainkit.models.hooks import Call


class Site(NamedTuple):
    """A call whose output holds embeddings, and that output's shape per node."""

    call: Call
    shape: torch.Size


def find_sites(
    module: nn.Module, graphs: Graphs, forward: Callable[[Tensor], Tensor], name: str | None
) -> list[Site]:
    """Where to read and replace the embeddings. Empty if the features themselves serve.

    `graphs` must differ in their numbers of nodes and edges, so that the two can be told apart.
    """
    modules = dict(module.named_modules())
    if name is not None and name not in modules:
        raise unknown_name("--embedding module", name, [key for key in modules if key])
    sites, from_integers = _node_level_calls(module, graphs, forward)
    if name is not None:
        if named := [site for site in sites if site.call.module is modules[name]]:
            return named
        raise ExplainkitError(f"'{name}' does not output one row per node. Correct --embedding.")

    inner = {sub for site in from_integers for sub in list(site.call.module.modules())[1:]}
    if outermost := [site for site in from_integers if site.call.module not in inner]:
        return outermost
    if graphs.x.is_floating_point():
        return []
    try:
        if forward(graphs.x.float().requires_grad_()).requires_grad:
            return []
    except (RuntimeError, TypeError, IndexError):
        pass
    if sites and not any(isinstance(m, MessagePassing) for m in sites[0].call.module.modules()):
        return sites[:1]
    raise ExplainkitError(
        "The model's node embedding layer was not found. Name it with --embedding."
    )


def _node_level_calls(
    module: nn.Module, graphs: Graphs, forward: Callable[[Tensor], Tensor]
) -> tuple[list[Site], list[Site]]:
    """The calls that output a row per node, and those of them that take just node integers."""
    counts: Counter[nn.Module] = Counter()
    sites: list[Site] = []
    from_integers: list[Site] = []

    def per_node(value: Any, floating: bool) -> bool:
        fits = isinstance(value, Tensor) and value.shape[:1] == (graphs.num_nodes,)
        return fits and value.is_floating_point() == floating

    def hook(layer: nn.Module, inputs: Any, output: Any) -> None:
        if per_node(output, floating=True):
            sites.append(Site(Call(layer, counts[layer]), output.shape[1:]))
            if len(inputs) == 1 and per_node(inputs[0], floating=False):
                from_integers.append(sites[-1])
        counts[layer] += 1

    with ExitStack() as hooks, torch.no_grad():
        for layer in list(module.modules())[1:]:
            hooks.enter_context(layer.register_forward_hook(hook))
        forward(graphs.x)
    return sites, from_integers


def check_table_sizes(module: nn.Module, scheme: str) -> None:
    """Refuse a scheme if the model's embedding tables have the sizes of the other one."""
    sizes = [layer.num_embeddings for layer in module.modules() if isinstance(layer, nn.Embedding)]
    runs = {tuple(sizes[i : i + 9]) for i in range(len(sizes))}
    for other in (OGB_FEATURES, PYG_FEATURES):
        # The second table, of chirality tags, has changed its size between releases.
        if scheme != other.scheme and any(run[2:] == other.node_categories[2:] for run in runs):
            raise ExplainkitError(
                f"The model's embedding tables fit the '{other.scheme}' scheme, in which "
                f"'{scheme}' features mean other elements. Give --features {other.scheme}."
            )
