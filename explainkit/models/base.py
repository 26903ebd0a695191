"""The small interface through which explainers, metrics and reports see any model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from explainkit.data.dataset import Dataset
from explainkit.data.entries import Reading
from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError
from explainkit.files import PathLike
from explainkit.runtime import in_chunks


class NotApplicable(ExplainkitError):
    """An explainer cannot work on this model. The message says why."""


class Model(ABC):
    """A predictor in two steps: embed the nodes, then predict from the embeddings.

    `embed` and `predict` take graphs that went through `prepare`. Neither changes the model.

    Attributes:
        name: safe to show to others: never a path.
        features: what the input must look like; None if that is not known.
        has_rationale: whether the model gives scores of its own.
    """

    name: str
    task: Task
    features: Features | None
    device: torch.device
    has_rationale: bool = False

    def prepare(self, graphs: Graphs) -> Graphs:
        """Move raw graphs to the device, and derive what the model needs from their structure."""
        return graphs.to(self.device)

    def precomputed(self, graphs: Graphs) -> Graphs:
        """Raw graphs that already carry the costly part of `prepare`, for repeated use."""
        return graphs

    @abstractmethod
    def embed(self, graphs: Graphs) -> Tensor:
        """[N, D] real-valued node embeddings."""

    @abstractmethod
    def predict(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """[G, C] logits or values, from embeddings [N, D] and optional message weights [E]."""

    @abstractmethod
    def baseline(self, graphs: Graphs, h: Tensor) -> Tensor:
        """[N, D] the embedding of a node that tells nothing: the average one."""

    @abstractmethod
    def message_layers(self) -> list[nn.Module]:
        """The modules whose output is a node representation after message passing."""

    @abstractmethod
    def reinitialised(self, seed: int) -> Model:
        """The same architecture with fresh random weights."""

    def why_no_edge_weights(self, graphs: Graphs) -> str | None:
        """Why `predict` cannot weigh edges; None if it can."""
        return None

    def rationale(self, graphs: Graphs) -> tuple[Tensor, Tensor]:
        """The model's own node scores [N] and undirected edge scores [P]."""
        raise NotApplicable("this model extracts no rationale of its own")

    def environments(self, graphs: Graphs) -> Tensor | None:
        """[G] the environment that the model assigns to each raw graph, if it has any."""
        return None

    def reading(self) -> Reading:
        """How data is to be read for this model."""
        return Reading(self.task, self.features, foreign=True)

    def meet(self, sample: Callable[[], Graphs]) -> None:
        """Called before data is read, for a model that learns its own shape from a few graphs."""
        return

    def name_tasks(self, columns: Sequence[str]) -> None:
        """Called with the data's label columns, for a model whose tasks have no names yet."""
        return

    def own_data(self, data_dir: PathLike | None = None) -> Dataset:
        """The data that the model was trained on, with its splits."""
        raise ExplainkitError("This model records no data of its own. Give --data or --smiles.")

    def stand_in_data(self, data_dir: PathLike | None = None) -> Dataset | None:
        """What a report shows in place of `own_data`, if that is absent."""
        return None

    def source_files(self) -> list[Path]:
        """The files that the model depends on, which no output may replace."""
        return []

    def own_splits(self, dataset: Dataset) -> dict[str, Tensor] | None:
        """The splits of training, if `dataset` is the data that the model was trained on."""
        return None

    @property
    def neighbours(self) -> Any:
        """The training molecules to compare new ones with; None if they are not known."""
        return None

    def background(self) -> Graphs | None:
        """Raw graphs that are typical of the model's input, if any are at hand."""
        return None

    def describe(self) -> dict[str, Any]:
        """Plain values that say where the model comes from."""
        return {"name": self.name}

    @torch.no_grad()
    def outputs(self, graphs: Graphs) -> Tensor:
        """[G, C] on the CPU, for any number of raw graphs."""

        def run(chunk: Graphs) -> Tensor:
            chunk = self.prepare(chunk)
            return self.predict(chunk, self.embed(chunk)).cpu()

        parts = in_chunks(run, self.precomputed(graphs), self.device)
        return torch.cat(parts) if parts else torch.zeros(0, self.task.outputs, device="cpu")
