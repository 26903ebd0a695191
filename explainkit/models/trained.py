"""A model that explainkit trained, with the record of its run."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.dataset import Dataset
from explainkit.data.entries import Reading
from explainkit.data.graphs import Graphs
from explainkit.data.loading import load_for_model, load_named
from explainkit.data.structure import with_structure
from explainkit.errors import ExplainkitError, first_line, log
from explainkit.files import PathLike, check_writable
from explainkit.methods import METHODS
from explainkit.methods.base import Method
from explainkit.models.base import Model, NotApplicable
from explainkit.nn.backbones import GNN
from explainkit.runtime import in_chunks, seeded
from explainkit.training.checkpoint import Checkpoint


def build_method(checkpoint: Checkpoint, seed: int) -> Method:
    """The checkpoint's architecture with fresh weights, on the CPU."""
    if checkpoint.method not in METHODS:
        raise ExplainkitError(
            f"This checkpoint needs the method '{checkpoint.method}', which is not registered. "
            "Give the file that defines it with --plugin, or call register_method first."
        )
    kind = METHODS.get(checkpoint.method)
    with seeded(seed, cpu := torch.device("cpu")), cpu:
        return kind(
            kind.Config.from_values(checkpoint.config), checkpoint.features, checkpoint.task
        )


class TrainedModel(Model):
    """The best epoch of a run. `train` and `load` return one."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        path: Path | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        self.checkpoint, self.device, self.path, self._dataset = checkpoint, device, path, dataset
        self.name = path.name if path else checkpoint.method
        self.features = checkpoint.features
        self.task = replace(checkpoint.task, thresholds=checkpoint.state.thresholds)
        self.method = build_method(checkpoint, checkpoint.seed)
        try:
            self.method.load_state_dict(checkpoint.state.best_weights)
        except RuntimeError as error:
            raise ExplainkitError(
                f"The weights in {self.name} do not fit the method '{checkpoint.method}' "
                f"({first_line(error)}). Use the definition that it was trained with."
            ) from error
        self.method.to(device).eval().requires_grad_(False)
        self.has_rationale = self.method.has_rationale

    def __repr__(self) -> str:
        run = self.checkpoint
        return f"TrainedModel({run.method} on {run.data['name']}, {run.preset}, seed {run.seed})"

    @property
    def history(self) -> list[dict[str, Any]]:
        """The losses and the validation metric of each epoch."""
        return self.checkpoint.state.history

    def save(self, path: PathLike) -> None:
        self.checkpoint.save(check_writable(path))

    def prepare(self, graphs: Graphs) -> Graphs:
        return self.method.prepare(graphs).to(self.device)

    def precomputed(self, graphs: Graphs) -> Graphs:
        return with_structure(graphs) if self.method.config.structural_features else graphs

    def embed(self, graphs: Graphs) -> Tensor:
        return self.method.embed(graphs)

    def predict(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        logits: Tensor = self.method(graphs, h, edge_weight).logits
        return logits

    def baseline(self, graphs: Graphs, h: Tensor) -> Tensor:
        return self.method.average_embedding().expand_as(h)

    def message_layers(self) -> list[nn.Module]:
        return [module for module in self.method.modules() if isinstance(module, GNN)]

    @torch.no_grad()
    def rationale(self, graphs: Graphs) -> tuple[Tensor, Tensor]:
        out, pairs = self.method(graphs, self.embed(graphs)), graphs.pairs
        nodes = out.node_scores
        edges = None if out.edge_scores is None else pairs.mean_of_edges(out.edge_scores)
        if nodes is not None:
            return nodes, nodes[pairs.ends].prod(0) if edges is None else edges
        if edges is not None:
            return pairs.mean_at_nodes(edges, graphs.num_nodes), edges
        raise NotApplicable(f"{self.checkpoint.method} extracts no rationale of its own")

    @torch.no_grad()
    def environments(self, graphs: Graphs) -> Tensor | None:
        def run(chunk: Graphs) -> Tensor | None:
            h = self.embed(chunk := self.prepare(chunk))
            return self.method.environments(chunk, h, self.method(chunk, h))

        parts = [part for part in in_chunks(run, graphs, self.device) if part is not None]
        return torch.cat(parts).cpu() if parts else None

    def reinitialised(self, seed: int) -> Model:
        # The input statistics describe the data and are not learned, so they stay.
        statistics = self.method.embedding.state_dict()
        fresh = build_method(self.checkpoint, seed)
        for name, buffer in fresh.embedding.named_buffers():
            buffer.copy_(statistics.get(name, buffer))
        state = replace(self.checkpoint.state, best_weights=fresh.state_dict(), thresholds=())
        return TrainedModel(replace(self.checkpoint, state=state), self.device, None, self._dataset)

    def reading(self) -> Reading:
        recipe = self.checkpoint.data["recipe"]
        featuriser = None
        if self.checkpoint.features.scheme == "pyg":
            from explainkit.data.molecules import pyg_graph

            featuriser = pyg_graph
        return Reading(self.task, self.features, featuriser, recipe.get("options", {}))

    def own_data(self, data_dir: PathLike | None = None) -> Dataset:
        if self._dataset is None:
            self._dataset = self._reload(data_dir)
        return self._dataset

    def source_files(self) -> list[Path]:
        own = [self.path] if self.path else []
        if (stored := self.checkpoint.data["recipe"].get("path")) is None:
            return own
        return [*own, Path(stored), *(path.with_name(Path(stored).name) for path in own)]

    def own_splits(self, dataset: Dataset) -> dict[str, Tensor] | None:
        same = dataset.content_hash() == self.checkpoint.data["hash"]
        return {k: v.long() for k, v in self.checkpoint.data["splits"].items()} if same else None

    def _reload(self, data_dir: PathLike | None) -> Dataset:
        name, recipe = self.checkpoint.data["name"], self.checkpoint.data["recipe"]
        if "name" in recipe:
            stored = recipe.get("data_dir")
            data_dir = data_dir or (stored if stored and Path(stored).is_dir() else None)
            dataset = load_named(recipe["name"], data_dir, recipe["options"])
            if self.own_splits(dataset) is None:
                log.warning("This copy of %s differs from the one that trained the model.", name)
            return dataset
        if "path" not in recipe:
            raise ExplainkitError("This model was trained on data in memory. Give it with --data.")
        stored = Path(recipe["path"])
        # A folder that holds both the data and the checkpoint may have moved as a whole.
        places = [stored, *([self.path.parent / stored.name] if self.path else [])]
        if (path := next((place for place in places if place.exists()), None)) is None:
            raise ExplainkitError(
                f"The model's data is no longer at {stored}. Give its new place with --data."
            )
        changed = f"{path} has changed since the model was trained, so its splits no longer apply"
        try:
            dataset = load_for_model(path, self.reading(), None, recipe["options"])
        except ExplainkitError as error:
            raise ExplainkitError(f"{changed}. Give other data with --data. ({error})") from error
        if (splits := self.own_splits(dataset)) is None:
            raise ExplainkitError(f"{changed}. To use all of its rows, give it with --data.")
        return replace(dataset, splits=splits, recipe=recipe)

    def background(self) -> Graphs | None:
        try:
            return self.own_data().split("train").graphs
        except ExplainkitError:
            return None

    @cached_property
    def neighbours(self) -> Any:
        """The training molecules to compare new ones with; None if they are not known."""
        if self.checkpoint.data["domain"] != "molecules":
            return None
        from explainkit.data.similarity import Neighbours, stored_neighbours

        stored = self.checkpoint.neighbours
        if stored is None:
            try:
                stored = stored_neighbours(self.own_data().split("train"))
            except ExplainkitError:
                log.warning("The training molecules are not at hand, so no similarity is given.")
        return Neighbours(stored) if stored else None

    def describe(self) -> dict[str, Any]:
        run, recipe = self.checkpoint, self.checkpoint.data["recipe"]
        return {
            "name": self.name,
            "method": run.method,
            "preset": run.preset,
            "seed": run.seed,
            "config": run.config,
            "trained_on": run.data["name"],
            "data_options": recipe.get("options", {}),
            "data_hash": run.data["hash"],
            "split_sizes": {name: len(index) for name, index in run.data["splits"].items()},
            "parameters": sum(parameter.numel() for parameter in self.method.parameters()),
            "best_epoch": run.state.best_epoch + 1,
            "finished": run.state.finished,
            "history": run.state.history,
            "versions": run.versions,
        }
