"""The base class of every method, and what its forward pass returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.data.structure import with_structure
from explainkit.data.task import Task
from explainkit.methods.config import Config
from explainkit.methods.presets import Setting, shared_values
from explainkit.nn.backbones import GNN
from explainkit.nn.heads import Predictor
from explainkit.nn.inputs import NodeEmbedding, NodeEmbeddings
from explainkit.nn.layers import wide_mlp
from explainkit.nn.norms import BatchNorm
from explainkit.nn.pooling import pool

Losses = dict[str, Tensor]


@dataclass
class Output:
    """One forward pass over G graphs with N nodes and E directed edges.

    A method with a rationale gives node scores, edge scores or both; the missing kind is derived.

    Attributes:
        logits: [G, C].
        node_scores: [N] importance.
        edge_scores: [E] importance.
        rationale: [G, d] the representation that the logits come from.
        kept: whatever else the method's losses need from this pass.
    """

    logits: Tensor
    node_scores: Tensor | None = None
    edge_scores: Tensor | None = None
    rationale: Tensor | None = None
    kept: dict[str, Tensor] = field(default_factory=dict)


class Method(nn.Module):
    """A model with its training objective. Subclasses define `forward`, and usually `losses`.

    Class attributes:
        Config: a frozen dataclass of the settings, derived from `Method.Config`.
        networks: how many networks read the input. Each gets its own node embedding.
        has_rationale: whether `forward` gives node or edge scores.
        no_regression: why the method has no meaning for regression, if it has none.
    """

    Config: ClassVar[type[Any]] = Config
    networks: ClassVar[int] = 1
    has_rationale: ClassVar[bool] = True
    no_regression: ClassVar[str | None] = None

    def __init__(self, config: Any, features: Features, task: Task) -> None:
        super().__init__()
        self.config, self.features, self.task = config, features, task
        self.epoch = 0
        # What the steps of an epoch put aside for `end_epoch`.
        self.collected: list[Tensor] = []
        self.embedding = NodeEmbeddings(self.make_embedding() for _ in range(self.networks))

    @classmethod
    def preset(cls, setting: Setting) -> dict[str, Any]:
        """The values that a preset gives to this method's settings, on this kind of data."""
        return shared_values(setting)

    def forward(self, graphs: Graphs, h: Tensor, edge_weight: Tensor | None = None) -> Output:
        """Predict from the node embeddings `h` [N, networks * d].

        `edge_weight` [E] comes from an explainer, and must scale the messages of every network.
        """
        raise NotImplementedError

    def losses(self, graphs: Graphs, h: Tensor, out: Output) -> Losses:
        """The named, already weighted terms whose sum is minimised."""
        return {"prediction": self.task.loss(out.logits, graphs.y)}

    def other_logits(self, graphs: Graphs, h: Tensor, out: Output) -> dict[str, Tensor]:
        """Predictions of further heads, whose validation curves are recorded too."""
        return {}

    def environments(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor | None:
        """[G] each graph's environment, if the method keeps any."""
        return None

    def start_training(self, graphs: Graphs) -> None:
        """Called once with the training graphs, before the first epoch."""

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch, with its number from 0. An override must call this one."""
        self.epoch = epoch

    def end_epoch(self) -> None:
        """Called after an epoch's last step, before validation."""

    def resting(self) -> list[nn.Module]:
        """The parts that this epoch does not update."""
        return []

    def first_selectable_epoch(self) -> int:
        """Earlier epochs are kept only until this one, and do not count towards the patience."""
        return int(self.config.select_after * self.config.epochs)

    @cached_property
    def head_norms(self) -> list[BatchNorm]:
        return batch_norms(*(head for head in self.modules() if isinstance(head, Predictor)))

    def prepare(self, graphs: Graphs) -> Graphs:
        """Add what the model derives from a graph's structure. The undirected edges stay."""
        if self.config.two_way:
            graphs = graphs.two_way()
        return with_structure(graphs) if self.config.structural_features else graphs

    def embed(self, graphs: Graphs) -> Tensor:
        """[N, networks * d] from prepared graphs."""
        h: Tensor = self.embedding(graphs)
        return h

    def average_embedding(self) -> Tensor:
        """[networks * d] the mean of `embed` over the training nodes."""
        return self.embedding.average()

    def make_embedding(self) -> NodeEmbedding:
        """A further embedding: `embedding(graphs)` -> [N, d]."""
        config = self.config
        return NodeEmbedding(
            self.features,
            config.width,
            structure=config.structural_features,
            chirality=config.chirality,
            standardise=config.standardise,
        )

    def make_gnn(
        self, layers: int | None = None, backbone: str | None = None, *, local: bool = False
    ) -> GNN:
        """A backbone as the settings describe it: `gnn(h, graphs, edge_weight)` -> [N, d].

        A `local` one never has a virtual node.
        """
        config = self.config
        return GNN(
            self.features,
            backbone=backbone or config.backbone,
            layers=layers or config.layers,
            width=config.width,
            norm=config.norm,
            aggregation=config.aggregation,
            dropout=config.dropout,
            virtual_node=config.virtual_node and not local,
        )

    def make_predictor(
        self, network: nn.Sequential | None = None, fused: bool = False
    ) -> Predictor:
        """A head from [..., d] to the task's outputs; by default a wide two-layer MLP.

        A `fused` one trains faster, but has no second derivatives.
        """
        config = self.config
        if network is None:
            network = wide_mlp(
                config.width, self.task.outputs, config.head_norm, config.head_dropout
            )
        return Predictor(network, self.task, fused)

    def pool(self, h: Tensor, graphs: Graphs, mask: Tensor | None = None) -> Tensor:
        """READOUT(mask * h): [N, d], [N] -> [G, d]."""
        return pool(self.config.pooling, h, graphs, mask)


class Separating(Method):
    """A method that splits a graph into a rationale and the rest, and so can join C2R.

    Class attributes:
        reads_rest: `predictor` takes more than the rationale, so C2R cannot share it.
    """

    reads_rest: ClassVar[bool] = False
    predictor: Predictor

    def whole(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        """[G, d] the encoder's representation of the unmasked graph."""
        raise NotImplementedError

    def rest(self, graphs: Graphs, h: Tensor, out: Output) -> Tensor:
        """[G, d] the representation of what the rationale leaves out."""
        raise NotImplementedError


REPLAYABLE: set[type[Method]] = set()
Kind = TypeVar("Kind", bound=type[Method])


def replayable(kind: Kind) -> Kind:
    """Promise that a GPU may record this method's step and replay it. Subclasses do not inherit.

    The step must ignore padding and read no value on the host. Only buffers and `resting` may
    change it between epochs, and only `collected` may carry anything out of it.
    """
    REPLAYABLE.add(kind)
    return kind


def weighted(**terms: tuple[float, Any]) -> Losses:
    """Evaluate `name=(weight, function)` terms. One of weight 0 is neither computed nor listed."""
    return {name: weight * compute() for name, (weight, compute) in terms.items() if weight}


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Let gradients pass through `modules` without reaching their parameters."""
    parameters = [p for module in modules for p in module.parameters() if p.requires_grad]
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


def batch_norms(*modules: nn.Module) -> list[BatchNorm]:
    return [layer for part in modules for layer in part.modules() if isinstance(layer, BatchNorm)]


@contextmanager
def untracked(layers: Sequence[BatchNorm]) -> Iterator[None]:
    """Keep a block's batches out of the running statistics, which must describe the main pass."""
    for layer in layers:
        layer.tracking = False
    try:
        yield
    finally:
        for layer in layers:
            layer.tracking = True
