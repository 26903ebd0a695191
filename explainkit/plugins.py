"""Adding methods and explainers of one's own."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError
from explainkit.explainers import EXPLAINERS
from explainkit.explainers.base import Explainer, Run, Scores, Target
from explainkit.methods import METHODS
from explainkit.methods.base import Method
from explainkit.models.base import Model
from explainkit.runtime import derive_seed, seeded

T = TypeVar("T", bound=Callable[..., Any])


def register_method(name: str, method: type[Method] | None = None) -> Any:
    """Make a `Method` subclass trainable and loadable as `name`. Also works as a decorator."""

    def register(kind: type[Method]) -> type[Method]:
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise ExplainkitError(f"The method '{name}' must be a subclass of explainkit.Method.")
        METHODS.add(_checked(name), kind, _summary(kind))
        return kind

    return register if method is None else register(method)


def register_explainer(
    name: str, function: T | None = None, *, signed: bool = False, stochastic: bool = False
) -> Any:
    """Make `function(model, graphs, target)` available as `name`. Also works as a decorator.

    It returns node scores [N], or those and scores for the directed edges [E]. If it is `signed`,
    a positive score raises the target; otherwise scores are plain importances.
    """

    def register(function: T) -> T:
        def explain(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
            with seeded(derive_seed(run.seed), graphs.device):
                result = function(model, graphs, target)
            parts = result if isinstance(result, tuple) else (result,)
            nodes, *edges = (torch.as_tensor(part).to(graphs.device, torch.float) for part in parts)
            if edges:
                return Scores(nodes, graphs.pairs.mean_of_edges(edges[0]))
            fits = nodes.shape == (graphs.num_nodes,)
            return Scores(nodes, nodes[graphs.pairs.ends].mean(0) if fits else None)

        EXPLAINERS.add(_checked(name), Explainer(explain, signed, stochastic), _summary(function))
        return function

    return register if function is None else register(function)


def _checked(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^\s,=]+", name) or name == "all":
        raise ExplainkitError(f"'{name}' cannot be a name. Use no spaces, commas or equals signs.")
    return name


def _summary(target: Any) -> str:
    return inspect.cleandoc(target.__doc__ or "Registered by the user").splitlines()[0].rstrip(".")
