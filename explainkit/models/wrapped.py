"""The adapter that gives a user's own PyTorch Geometric model the explainers' interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch_geometric.nn import MessagePassing

from explainkit.data.entries import Reading
from explainkit.data.features import OGB_FEATURES, PYG_FEATURES
from explainkit.data.graphs import Graphs
from explainkit.data.loading import load_for_model
from explainkit.data.task import KINDS, Kind, Label, Task
from explainkit.errors import ExplainkitError, first_line, unknown_name
from explainkit.models import calling, edge_weights, probing
from explainkit.models.base import Model
from explainkit.models.embedding_search import Site, check_table_sizes, find_sites
from explainkit.models.hooks import intercepting
from explainkit.runtime import in_chunks, resolve_device, seeded


def wrap(
    model: nn.Module,
    task: str,
    features: str | Callable[[Any], Any] | None = None,
    *,
    output: str = "logits",
    output_key: str | int | None = None,
    embedding: str | None = None,
    classes: Sequence[Label] | None = None,
    task_names: Sequence[str] | None = None,
    background: Any = None,
    device: str = "auto",
) -> Model:
    """Make your own model explainable. A private copy is explained, so yours is never touched.

    Args:
        task: "binary", "multiclass", "multilabel" or "regression".
        features: how molecules become graphs: "ogb", "pyg", or your function from an RDKit molecule
            or a SMILES to `Data`. Not needed for data that is graphs already.
        output: what `forward` returns: "logits", "log_probabilities" or "probabilities".
        output_key: which member of a returned tuple or dict is the prediction.
        embedding: the name of the module whose output is the node embedding.
        classes: the names of classes 0, 1, ..., as your labels spell them.
        task_names: the name of each output of a multi-task model.
        background: typical data, whose average node becomes the attributions' baseline.
    """
    if not isinstance(model, nn.Module):
        raise ExplainkitError(f"A {type(model).__name__} is not a model. Give a torch.nn.Module.")
    if task not in KINDS:
        raise unknown_name("task", str(task), KINDS)
    if output not in calling.OUTPUTS:
        raise unknown_name("output", output, calling.OUTPUTS)
    wrapped = WrappedModel(model, task, resolve_device(device), output, output_key, embedding)
    wrapped.classes, wrapped.task_names = tuple(classes or ()), tuple(task_names or ())
    if features is not None:
        wrapped.use_featuriser(features)
    if background is not None:
        reading = Reading(None, wrapped.features, wrapped.featuriser, foreign=True)
        wrapped.use_background(load_for_model(background, reading, None, {}).graphs)
    return wrapped


class _Embedded(Exception):
    """Ends a forward pass once its embeddings have been read."""


class WrappedModel(Model):
    def __init__(
        self,
        module: nn.Module,
        kind: str,
        device: torch.device,
        output: str,
        output_key: str | int | None,
        embedding: str | None,
    ) -> None:
        self.name, self.device, self.features = type(module).__name__, device, None
        self.module = probing.private_copy(module).to(device).eval().requires_grad_(False)
        self.layers = [m for m in self.module.modules() if isinstance(m, MessagePassing)]
        for layer in self.layers:
            # A layer that caches its first graph would answer for that one ever after.
            if getattr(layer, "cached", False):
                layer.cached = False
                for key in [key for key in vars(layer) if key.startswith("_cached")]:
                    setattr(layer, key, None)
        self.dtype = next((p.dtype for p in self.module.parameters()), torch.float32)
        self.output, self.output_key, self.embedding_name = output, output_key, embedding
        self.task = Task(cast(Kind, kind), ())
        self.classes: tuple[Label, ...] = ()
        self.task_names: tuple[str, ...] = ()
        self.featuriser: Any = None
        self._cast: torch.dtype | None = None
        self._flat = self._reads_features = self._saves_copies = False
        self._sites: list[Site] = []
        self._weighed: list[nn.Module] = []
        self._probe: Graphs | None = None
        self._background: Graphs | None = None
        self._average: Tensor | None = None

    def __repr__(self) -> str:
        return f"WrappedModel({self.name}, {self.task.kind})"

    def use_featuriser(self, features: str | Callable[[Any], Any]) -> None:
        from explainkit.data import molecules
        from explainkit.models.featurisers import adapt_featuriser

        if callable(features):
            self.featuriser = adapt_featuriser(features)
        elif features in molecules.FEATURISERS:
            check_table_sizes(self.module, features)
            self.featuriser = molecules.FEATURISERS[features]
            self.features = OGB_FEATURES if features == "ogb" else PYG_FEATURES
        else:
            raise unknown_name("--features", features, ["ogb", "pyg", "FILE.py:FUNCTION"])
        self.use_background(molecules.reference_graphs(self.featuriser))

    @torch.no_grad()
    def use_background(self, graphs: Graphs) -> None:
        self.meet(lambda: graphs)
        self._background = graphs
        sums = in_chunks(lambda part: self.embed(self.prepare(part)).sum(0), graphs, self.device)
        self._average = torch.stack(sums).sum(0) / graphs.num_nodes

    def meet(self, sample: Callable[[], Graphs]) -> None:
        if self._probe is None:
            graphs = sample()
            try:
                self._study(probe := probing.distinctive(graphs))
            except ExplainkitError:
                raise
            except Exception as error:
                raise ExplainkitError(
                    f"{self.name} failed on node features of shape [nodes, {graphs.x.shape[1]}]: "
                    f"{first_line(error)}. Check that --features and the data are the model's own."
                ) from error
            self._probe = probe
            self.features = self.features or probing.open_features(probe)

    def _study(self, graphs: Graphs, *, check: bool = True) -> None:
        """Learn the model's input type, outputs, embedding layer and edge layers from one batch."""
        graphs, result = self._first_call(graphs)
        self.output_key = calling.prediction_key(result, len(graphs), self.output_key)
        raw = calling.prediction_in(result, len(graphs), self.output_key)
        self.task = probing.task_for(self.task.kind, raw.shape[1], self.classes, self.task_names)
        if check:
            calling.check_behaviour(self._raw, graphs, self.task.kind, self.output)
        forward = partial(self._raw, graphs)
        self._sites = find_sites(self.module, graphs, forward, self.embedding_name)
        # Real-valued features are embeddings themselves, beside any that are looked up from them.
        self._reads_features = not self._sites or (
            graphs.x.is_floating_point() and not self.embedding_name
        )
        self._weighed = edge_weights.layers_on_input_edges(
            self.layers, graphs, partial(forward, graphs.x)
        )
        try:
            with torch.enable_grad():
                h = self.embed(graphs).detach().requires_grad_()
                self.predict(graphs, h).sum().backward()
        except RuntimeError:
            # `h += ...` after dropout is safe in training, but in eval mode dropout makes no copy.
            self._saves_copies = True

    def _first_call(self, raw: Graphs) -> tuple[Graphs, Any]:
        """Try the features as given, then as the model's author may have cast or shaped them."""
        whole = bool((raw.x == raw.x.round()).all()) if raw.x.is_floating_point() else False
        casts = [None, torch.long if whole else self.dtype]
        failures = []
        for self._cast, self._flat in product(casts, (False, True)):
            graphs = self.prepare(raw)
            try:
                return graphs, calling.call(self.module, graphs, graphs.x, self._flat)
            except (RuntimeError, IndexError, AssertionError, ValueError) as error:
                failures.append(error)
        raise failures[0]

    def name_tasks(self, columns: Sequence[str]) -> None:
        if len(columns) == len(self.task.names) and all(columns) and not self.task_names:
            self.task = replace(self.task, names=tuple(columns))

    def reading(self) -> Reading:
        task = None if self._probe is None else self.task
        return Reading(task, self.features, self.featuriser, foreign=True)

    def prepare(self, graphs: Graphs) -> Graphs:
        def typed(values: Tensor) -> Tensor:
            as_float = self._cast == self.dtype or values.is_floating_point()
            return values.to(self.dtype) if as_float else values

        edge_attr = None if graphs.edge_attr is None else typed(graphs.edge_attr)
        x = graphs.x.long() if self._cast == torch.long else typed(graphs.x)
        return replace(graphs, x=x, edge_attr=edge_attr).to(self.device)

    def embed(self, graphs: Graphs) -> Tensor:
        if not self._sites:
            return graphs.x.to(self.dtype)
        parts: list[Tensor] = []

        def read(output: Tensor) -> Tensor:
            parts.append(output.reshape(len(output), -1).clone())
            if len(parts) == len(self._sites):
                raise _Embedded
            return output

        try:
            with ExitStack() as hooks:
                for site in self._sites:
                    hooks.enter_context(intercepting(*site.call, read))
                self._run(graphs, graphs.x)
        except _Embedded:
            pass
        return torch.cat([*parts, *([graphs.x] if self._reads_features else [])], 1)

    def predict(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        squashing = calling.Squashing()
        with ExitStack() as hooks:
            widths = [site.shape.numel() for site in self._sites]
            *parts, features = h.split([*widths, h.shape[1] - sum(widths)], 1)
            for site, part in zip(self._sites, parts, strict=True):
                shaped = part.reshape(len(part), *site.shape).clone()
                hooks.enter_context(intercepting(*site.call, partial(_instead, shaped)))
            if edge_weight is not None:
                hooks.enter_context(edge_weights.weighing(self._weighed, graphs, edge_weight))
            if self.output != "logits":
                hooks.enter_context(squashing)
            if self._saves_copies:
                hooks.enter_context(saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t))
            out = self._run(graphs, features if self._reads_features else graphs.x)
        two_classes = self.task.kind == "binary" and out.shape[1] == 2
        if self.output != "logits" and self.task.kind != "regression":
            out = squashing.logits(out, self.output, two_classes or self.task.kind == "multiclass")
        return (out[:, 1:] - out[:, :1] if two_classes else out).float()

    def _raw(self, graphs: Graphs, x: Tensor) -> Tensor:
        result = calling.call(self.module, graphs, x, self._flat)
        return calling.prediction_in(result, len(graphs), self.output_key)

    def _run(self, graphs: Graphs, x: Tensor) -> Tensor:
        try:
            return self._raw(graphs, x)
        except (ExplainkitError, _Embedded, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ExplainkitError(f"{self.name} failed: {first_line(error)}.") from error

    def baseline(self, graphs: Graphs, h: Tensor) -> Tensor:
        """The background's average node; without a background, each graph's own average node."""
        if self._average is not None:
            return self._average.expand_as(h)
        return (graphs.membership.multiply(h) / graphs.sizes[:, None])[graphs.graph_of_node]

    def message_layers(self) -> list[nn.Module]:
        return self._weighed or list(self.layers)

    def why_no_edge_weights(self, graphs: Graphs) -> str | None:
        if self._weighed:
            return None
        return "no PyTorch Geometric layer of the model passes messages along the input's edges"

    def background(self) -> Graphs | None:
        return self._background

    def reinitialised(self, seed: int) -> Model:
        options = (self.output, self.output_key, self.embedding_name)
        fresh = WrappedModel(self.module, self.task.kind, self.device, *options)
        with seeded(seed, self.device), torch.no_grad():
            for layer in fresh.module.modules():
                if hasattr(layer, "reset_parameters"):
                    cast(Any, layer).reset_parameters()
            for old, new in zip(self.module.parameters(), fresh.module.parameters(), strict=True):
                if new.dim() > 0 and torch.equal(old, new) and new.std(correction=0) > 0:
                    new.normal_(0, float(new.std(correction=0)))
        assert self._probe is not None
        fresh._study(self._probe, check=False)
        fresh._probe, fresh.task = self._probe, self.task
        if self._background is not None:
            fresh.use_background(self._background)
        return fresh

    def describe(self) -> dict[str, Any]:
        names = {layer: name for name, layer in self.module.named_modules()}
        return {
            "name": self.name,
            "parameters": sum(parameter.numel() for parameter in self.module.parameters()),
            "embedding": [names[site.call.module] for site in self._sites]
            + ["the node features"] * self._reads_features,
        }


def _instead(replacement: Tensor, _output: Tensor) -> Tensor:
    return replacement
