"""From a graph's raw features to node embeddings."""

from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn

from explainkit.data.features import CHIRALITY_COLUMN, Features
from explainkit.data.graphs import STRUCTURE, Graphs
from explainkit.data.sparse import Sparse
from explainkit.data.structure import WALK_LENGTHS

_MOST_DENSE_ROWS = 256


def category_table(categories: tuple[int, ...], width: int) -> nn.Parameter:
    """[sum of categories, width]: the embedding tables of all columns, stacked."""
    blocks = [nn.init.xavier_uniform_(torch.empty(count, width)) for count in categories]
    return nn.Parameter(torch.cat(blocks))


def table_starts(categories: tuple[int, ...]) -> Tensor:
    """[columns] the first row of each column in `category_table`."""
    return torch.tensor([0, *accumulate(categories)][:-1], dtype=torch.long)


def multi_hot(rows: Tensor, table: Tensor) -> Tensor:
    """[R, columns] -> [R, len(table)], whose product with `table` adds up the named rows."""
    return table.new_zeros(len(rows), len(table)).scatter_(1, rows, 1)


def prefers_dense(table: Tensor) -> bool:
    """On a GPU, the sparse product's gradient would add up a common row's uses one by one."""
    return not table.is_cpu and len(table) <= _MOST_DENSE_ROWS


class NodeEmbedding(nn.Module):
    """[N, width]: categories are looked up and added; real values are mapped linearly."""

    starts: Tensor
    columns: Tensor
    mean: Tensor
    scale: Tensor
    frequencies: Tensor

    def __init__(
        self,
        features: Features,
        width: int,
        *,
        structure: bool,
        chirality: bool,
        standardise: bool,
    ) -> None:
        super().__init__()
        categories = features.node_categories
        ignored = CHIRALITY_COLUMN if features.scheme != "graph" and not chirality else None
        columns = [column for column in range(len(categories)) if column != ignored]
        values = (0 if categories else features.node_columns) + structure * len(WALK_LENGTHS)
        self.structure, self.standardise = structure, standardise
        self._lookup_key = (categories, ignored)
        self.table = category_table(categories, width) if categories else None
        self.linear = nn.Linear(values, width) if values else None
        if self.linear is not None and standardise:
            # Start from nearly equal nodes, so that noisy features do not drown the structure.
            nn.init.normal_(self.linear.weight, std=0.1 / values**0.5)
            nn.init.normal_(self.linear.bias, std=0.1 if categories else 0.5)
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.long), persistent=False)
        self.register_buffer("starts", table_starts(categories)[columns], persistent=False)
        self.register_buffer("mean", torch.zeros(values))
        self.register_buffer("scale", torch.ones(values))
        self.register_buffer("frequencies", torch.zeros(sum(categories)))

    def fit(self, graphs: Graphs) -> None:
        """Measure the training nodes, for standardising and for `average`."""
        if self.table is not None:
            counts = torch.bincount(self._rows(graphs).flatten(), minlength=len(self.table))
            self.frequencies.copy_(counts / graphs.num_nodes)
        if self.linear is not None:
            deviation, mean = torch.std_mean(self._values(graphs), 0, correction=0)
            self.mean.copy_(mean)
            self.scale.copy_(torch.where(deviation > 1e-6, deviation, 1.0))

    def forward(self, graphs: Graphs) -> Tensor:
        parts = []
        if self.table is not None and self.table.requires_grad and prefers_dense(self.table):
            parts.append(multi_hot(self._rows(graphs), self.table) @ self.table)
        elif self.table is not None:
            if self._lookup_key not in graphs.memo:
                lookups = Sparse.from_lookups(self._rows(graphs), len(self.table))
                graphs.memo[self._lookup_key] = lookups
            parts.append(cast(Sparse, graphs.memo[self._lookup_key]).multiply(self.table))
        if self.linear is not None:
            parts.append(self._project(self._values(graphs)))
        return sum(parts[1:], parts[0])

    def average(self) -> Tensor:
        """[width] the mean embedding of the training nodes."""
        parts = [] if self.table is None else [self.frequencies @ self.table]
        parts += [] if self.linear is None else [self._project(self.mean)]
        return sum(parts[1:], parts[0])

    def _project(self, values: Tensor) -> Tensor:
        assert self.linear is not None
        out: Tensor = self.linear((values - self.mean) / self.scale if self.standardise else values)
        return out

    def _rows(self, graphs: Graphs) -> Tensor:
        return graphs.x.index_select(1, self.columns) + self.starts

    def _values(self, graphs: Graphs) -> Tensor:
        parts = [graphs.x] if self.table is None else []
        parts += [graphs.node_data[STRUCTURE]] if self.structure else []
        return torch.cat([part.to(self.mean.dtype) for part in parts], 1)


class NodeEmbeddings(nn.ModuleList):
    """[N, networks * width]: an independent embedding for each of a method's networks."""

    def forward(self, graphs: Graphs) -> Tensor:
        parts = [embedding(graphs) for embedding in self]
        return torch.cat(parts, 1) if len(parts) > 1 else cast(Tensor, parts[0])

    def average(self) -> Tensor:
        return torch.cat([cast(NodeEmbedding, embedding).average() for embedding in self])
