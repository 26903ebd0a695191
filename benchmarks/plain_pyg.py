"""The baseline: explainkit's models as one would write them with PyTorch Geometric.

Each class takes its weights from ours and computes the same function.
"""

import copy
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MessagePassing, global_add_pool, global_mean_pool
from torch_geometric.typing import OptTensor
from torch_geometric.utils import degree

from explainkit.data.graphs import STRUCTURE, Graphs
from explainkit.methods.base import Method
from explainkit.nn.backbones import GNN, GINLayer
from explainkit.nn.inputs import NodeEmbedding
from explainkit.nn.layers import Dropout, WideMLP
from explainkit.training.loop import validate
from explainkit.training.steps import batch_losses


class SumOfEmbeddings(nn.Module):
    """As ogb's AtomEncoder and BondEncoder."""

    def __init__(self, table: Tensor, categories: tuple[int, ...], columns: list[int]) -> None:
        super().__init__()
        parts, self.columns = table.detach().clone().split(categories), columns
        self.unused = [torch.zeros_like(part) for part in parts]
        self.tables = nn.ModuleList(nn.Embedding.from_pretrained(parts[c], False) for c in columns)

    def forward(self, values: Tensor | Graphs) -> Tensor:
        values = values.x if isinstance(values, Graphs) else values
        return sum(table(values[:, c]) for table, c in zip(self.tables, self.columns, strict=True))

    def gradient(self) -> Tensor:
        """That of all the tables, stacked as ours are."""
        found = {c: table.weight.grad for table, c in zip(self.tables, self.columns, strict=True)}
        return torch.cat([found.get(c, zeros) for c, zeros in enumerate(self.unused)])


class Conv(MessagePassing):
    """GINEConv, with a weight on each message and with or without edge features."""

    def __init__(self, ours: GINLayer, bond_categories: tuple[int, ...]) -> None:
        super().__init__(aggr="add")
        self.eps, self.mlp, self.bonds = ours.eps, ours.mlp, None
        if bond_categories:
            self.bonds = SumOfEmbeddings(ours.messages.table, bond_categories, [0, 1, 2])

    def forward(
        self, h: Tensor, edge_index: Tensor, edge_attr: Tensor | None, weight: Tensor | None
    ) -> Tensor:
        x, bonds = (h.relu(), None) if self.bonds is None else (h, self.bonds(edge_attr))
        return self.mlp(
            (1 + self.eps) * h + self.propagate(edge_index, x=x, bonds=bonds, weight=weight)
        )

    def message(self, x_j: Tensor, bonds: OptTensor, weight: OptTensor) -> Tensor:
        message = x_j if bonds is None else (x_j + bonds).relu()
        return message if weight is None else message * weight[:, None]


class Encoder(nn.Module):
    def __init__(self, ours: GNN, method: Method) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            Conv(each, method.features.edge_categories) for each in ours.layers
        )
        self.after, self.between = ours.after, ours.between
        self.saturating = method.config.aggregation == "saturating"

    def forward(
        self,
        h: Tensor,
        graphs: Graphs | Data,
        weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        edge_index = graphs.edge_index
        if self.saturating:
            scale = 4 / (4 + degree(edge_index[1], len(h))[edge_index[1]])
            weight = scale if weight is None else scale * weight
        for conv, after, virtual in zip_longest(self.convs, self.after, self.between):
            h = after(conv(h, edge_index, graphs.edge_attr, weight)) + h
            if virtual is not None:
                scale = (virtual.largest / graphs.sizes).clamp(max=1)[:, None]
                h = h + virtual.mlp(scale * pool("sum", h, graphs, mask))[graphs.graph_of_node]
        return h


def pool(kind: str, h: Tensor, graphs: Graphs, mask: Tensor | None = None) -> Tensor:
    h, batch = h if mask is None else h * mask[:, None], graphs.graph_of_node
    if kind == "norm":
        return (
            (global_add_pool(h.relu().square().square(), batch, len(graphs)) + 1e-4).sqrt().sqrt()
        )
    return {"sum": global_add_pool, "mean": global_mean_pool}[kind](h, batch, len(graphs))


def plain_twin(ours: Method) -> Method:
    """A copy with the usual layers, lookups, dropout and readout, and the same losses."""
    twin = copy.deepcopy(ours)
    for parent in list(twin.modules()):
        if isinstance(parent, Method):
            parent.pool = partial(pool, ours.config.pooling)
        for name, child in parent.named_children():
            if isinstance(child, GNN):
                setattr(parent, name, Encoder(child, ours))
            elif isinstance(child, WideMLP):
                parts = (nn.Dropout(p.rate) if isinstance(p, Dropout) else p for p in child)
                setattr(parent, name, nn.Sequential(*parts))
            elif isinstance(child, Dropout):
                setattr(parent, name, nn.Dropout(child.rate))
            elif isinstance(child, NodeEmbedding) and child.table is not None:
                categories = ours.features.node_categories
                setattr(
                    parent, name, SumOfEmbeddings(child.table, categories, child.columns.tolist())
                )
    return twin


def gradients(twin: Method) -> dict[str, Tensor]:
    """The twin's gradients, under the names of our parameters."""
    found = {name: p.grad for name, p in twin.named_parameters() if ".tables." not in name}
    for name, module in twin.named_modules():
        if isinstance(module, SumOfEmbeddings):
            found[f"{name.replace('.bonds', '.messages')}.table"] = module.gradient()
    return {name.replace(".convs.", ".layers."): value for name, value in found.items()}


class Trainer:
    """The usual loop. It validates in large batches, which is faster than in the training size."""

    def __init__(self, twin: Method, train: Graphs, valid: Graphs, device: torch.device) -> None:
        self.twin, self.device, config = twin, device, twin.config
        self.train_loader = DataLoader(data_list(train), config.batch_size, shuffle=True)
        self.valid_loader = DataLoader(data_list(valid), 512)
        self.optimiser = torch.optim.Adam(
            twin.parameters(), config.learning_rate, weight_decay=config.weight_decay
        )

    def step(self, graphs: Graphs) -> None:
        self.optimiser.zero_grad()
        sum(batch_losses(self.twin, graphs).values()).backward()
        if self.twin.config.clip_norm:
            nn.utils.clip_grad_norm_(self.twin.parameters(), self.twin.config.clip_norm)
        self.optimiser.step()

    def train_epoch(self) -> None:
        self.twin.train()
        for batch in self.train_loader:
            self.step(as_graphs(batch.to(self.device)))
        self.twin.end_epoch()

    def validate(self) -> None:
        batches = (as_graphs(batch.to(self.device)) for batch in self.valid_loader)
        validate(self.twin, batches)


class Classifier(nn.Module):
    """A `plain` method on float node features, as PyTorch Geometric's explainers need it."""

    def __init__(self, ours: Method) -> None:
        super().__init__()
        twin = plain_twin(ours)
        self.encoder, self.predictor, self.summed = twin.encoder, twin.predictor, False

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor) -> Tensor:
        h = self.encoder(x, Data(edge_index=edge_index, edge_attr=edge_attr))
        out = self.predictor(global_mean_pool(h, batch))
        # Captum needs one output; graphs do not interact, so the sum keeps each one's gradient.
        return out.sum(0, keepdim=True) if self.summed else out


def data_list(graphs: Graphs) -> list[Data]:
    return [
        Data(g.x, g.edge_index, g.edge_attr, g.y, structure=g.node_data.get(STRUCTURE))
        for g in graphs.batches(1)
    ]


def as_graphs(batch: Batch) -> Graphs:
    """A view of the batch for the methods' losses, which builds none of our sparse matrices."""
    structure = {STRUCTURE: batch.structure} if "structure" in batch else {}
    unused_edge_ptr = torch.zeros_like(batch.ptr)
    parts = batch.x, batch.edge_index, batch.ptr, unused_edge_ptr, batch.y, batch.edge_attr
    return Graphs(*parts, structure)
