"""Captum's DeepLift, made safe for functional and reused activations.

Captum applies the rescale rule only to activation modules that run once, on a batch whose second
half is the baseline. A model's own activations rarely meet that, so every activation call is
caught and sent through a module of its own, beside the same call's input at the baseline.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from captum.attr import DeepLift
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Objective, Run, Scores, Target
from explainkit.models.base import Model

_ELEMENTWISE = {
    *("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "prelu"),
    *("sigmoid", "tanh", "hardtanh", "softplus", "square", "sqrt"),
}
_WITHOUT_RULE = {
    "layer_norm": "layer normalisation",
    "instance_norm": "instance normalisation",
    "softmax": "attention",
    "exp": "attention",
    "scatter_reduce": "a maximum or minimum",
    "gru_cell": "a recurrent cell",
}


class _Activations(TorchFunctionMode):
    """Hands each elementwise activation, and its input, to `handle`."""

    def __init__(self, handle: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]) -> None:
        super().__init__()
        self.handle = handle
        self.without_rule: set[str] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, spelled = kwargs or {}, getattr(func, "__name__", "")
        name = spelled.removesuffix("_")
        if name in _WITHOUT_RULE:
            self.without_rule.add(_WITHOUT_RULE[name])
        if name not in _ELEMENTWISE or not args or not args[0].is_floating_point():
            return func(*args, **kwargs)
        result = self.handle(lambda x: func(x.clone(), *args[1:], **kwargs), args[0])
        return args[0].copy_(result) if spelled != name or kwargs.get("inplace") else result


class _Rescaled(nn.Module):
    """The objective, with one stand-in module for each activation call."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self.references: list[Tensor] = []
        self.stand_ins = nn.ModuleList()
        with torch.no_grad(), _Activations(self._record) as recorder:
            self.at_baseline = objective(*objective.baselines())
        self.without_rule = sorted(recorder.without_rule)

    def _record(self, activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        # Captum picks the rule by type, and its rule for ReLU suits any elementwise function.
        self.stand_ins.append(stand_in := nn.ReLU())
        stand_in.forward = activation  # type: ignore[assignment]
        self.references.append(x.clone())
        return activation(x)

    def forward(self, *stacked: Tensor) -> Tensor:
        calls = zip(self.stand_ins, self.references, strict=True)

        def rescale(_: object, x: Tensor) -> Tensor:
            stand_in, reference = next(calls)
            out: Tensor = stand_in(torch.stack([x, reference]))[0]
            return out.clone()

        with _Activations(rescale):
            at_input = self.objective(*(part[:1] for part in stacked))
        return torch.cat([at_input, self.at_baseline])


def deeplift(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """The rescale rule (Shrikumar et al. 2017), from average nodes; edges keep their weight.

    Weighing edges would multiply two changing quantities, for which the rule has no answer.
    """
    objective = Objective(model, graphs, target)
    objective.weighs_edges = False
    rescaled = _Rescaled(objective)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting forward, backward hooks")
        attributions = DeepLift(rescaled).attribute(objective.inputs(), objective.baselines())
    nodes = attributions[0][0].sum(1).detach()
    scores = Scores(nodes, nodes[graphs.pairs.ends].mean(0), objective.completeness_error(nodes))
    if rescaled.without_rule:
        steps = " and ".join(rescaled.without_rule)
        scores.notes.append(f"has no rule for {steps}, and uses the plain gradient there")
    return scores


DEEPLIFT = Explainer(deeplift, signed=True)
