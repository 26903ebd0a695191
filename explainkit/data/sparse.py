"""A sparse matrix whose product with a dense one is fast both forwards and backwards.

Embedding lookups, message passing and pooling are all such products. `embedding_bag` computes them
without an [entries, width] intermediate or atomic additions, on CPU and CUDA alike; the backward
pass is the same kernel on the transposed pattern.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_SUM = 0
_BLOCK_VALUES = 1 << 18


class _Compressed(NamedTuple):
    order: Tensor | None
    indices: Tensor
    ptr: Tensor

    def multiply(self, dense: Tensor, values: Tensor | None) -> Tensor:
        if values is not None:
            values = values.detach().to(dense.dtype)
            values = values if self.order is None else values.index_select(0, self.order)
        if len(self.indices) == 0:
            return dense.new_zeros(len(self.ptr) - 1, dense.shape[1])
        table = dense.detach().contiguous()
        return torch.embedding_bag(table, self.indices, self.ptr, False, _SUM, False, values, True)[
            0
        ]


def _compress(major: Tensor, minor: Tensor, count: int, is_sorted: bool) -> _Compressed:
    order = None
    if not is_sorted:
        order = stable_order(major)
        minor = minor.index_select(0, order)
    # Unlike `bincount`, this needs no host synchronisation on a GPU.
    counts = major.new_zeros(count + 1).index_add_(0, major + 1, torch.ones_like(major))
    return _Compressed(order, minor.contiguous(), counts.cumsum_(0))


def stable_order(keys: Tensor) -> Tensor:
    """The stable argsort of `keys` [K] below 2^31."""
    if keys.device.type != "cpu":
        return keys.argsort(stable=True)
    # NumPy sorts values with vector instructions, so each key carries its position along.
    tagged = (keys.numpy() << 32) | np.arange(len(keys))
    tagged.sort()
    return torch.from_numpy(tagged & 0xFFFFFFFF)


class Sparse:
    """The pattern of a matrix of the given shape, with K entries at (`rows`, `columns`)."""

    def __init__(
        self,
        rows: Tensor,
        columns: Tensor,
        shape: tuple[int, int],
        *,
        rows_sorted: bool = False,
        columns_sorted: bool = False,
    ) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape
        self._rows_sorted, self._columns_sorted = rows_sorted, columns_sorted

    @classmethod
    def from_lookups(cls, index: Tensor, table_size: int) -> Sparse:
        """The matrix whose row i adds up the table rows that `index[i]` [R, C] names."""
        count, per_row = index.shape
        rows = torch.arange(count, device=index.device).repeat_interleave(per_row)
        return cls(rows, index.flatten(), (count, table_size), rows_sorted=True)

    @cached_property
    def by_row(self) -> _Compressed:
        return _compress(self.rows, self.columns, self.shape[0], self._rows_sorted)

    @cached_property
    def by_column(self) -> _Compressed:
        return _compress(self.columns, self.rows, self.shape[1], self._columns_sorted)

    @property
    def row_counts(self) -> Tensor:
        return self.by_row.ptr.diff()

    def multiply(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """[C, d] -> [R, d]. `values` [K] are the entries, 1 by default; both get gradients."""
        product: Tensor = _Product.apply(dense, values, self)
        return product

    def entry_gradients(self, grad: Tensor, dense: Tensor) -> Tensor:
        """[K] the gradient of `multiply`'s values, from that of its product [R, d]."""
        # On a CPU in blocks, whose [entries, d] intermediates stay in the cache.
        size = _BLOCK_VALUES // grad.shape[1] + 1 if grad.is_cpu else len(self.rows) + 1
        blocks = zip(self.rows.split(size), self.columns.split(size), strict=True)
        return torch.cat(
            [grad.index_select(0, r).mul_(dense.index_select(0, c)).sum(1) for r, c in blocks]
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, values: Tensor | None, matrix: Sparse) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(dense if ctx.needs_input_grad[1] else None, values)
        return matrix.by_row.multiply(dense, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        dense, values = ctx.saved_tensors
        matrix: Sparse = ctx.matrix
        grad_dense = grad_values = None
        if ctx.needs_input_grad[0]:
            grad_dense = matrix.by_column.multiply(grad, values)
        if ctx.needs_input_grad[1]:
            grad_values = matrix.entry_gradients(grad, dense)
        return grad_dense, grad_values, None
