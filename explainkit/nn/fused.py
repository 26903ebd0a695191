"""The training passes of a GIN layer and of a head on a CPU, with gradients written by hand.

Each computes what its modules do, but as one node of the autograd graph, in place wherever it can,
and without adding the biases that batch normalisation would subtract again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from explainkit.data.graphs import Padding
from explainkit.data.sparse import Sparse
from explainkit.nn.layers import Dropout, WideMLP, run_folded
from explainkit.nn.norms import BatchNorm

WIDE_MLP_KINDS = (nn.Linear, BatchNorm, nn.ReLU, Dropout, nn.Linear)
_keep_where_above = torch.ops.aten.threshold_backward.grad_input
_batch_norm_backward = torch.ops.aten.native_batch_norm_backward.default


class Routes(NamedTuple):
    """How M messages are made and delivered. Edges that would carry the same one share it.

    Attributes:
        senders: [M, N] with one entry per message, or None if each node sends just its own value.
        features: [M, D] what the edge table is multiplied by, or None likewise.
        delivery: [N, M] with one entry per edge.
    """

    senders: Sparse | None
    features: Tensor | None
    delivery: Sparse


class Stages(NamedTuple):
    """The parts of a layer that are not inputs of the autograd function."""

    routes: Routes
    inner_norm: BatchNorm
    outer_norm: BatchNorm
    rectified: bool
    dropout: Dropout


class _Normalised(NamedTuple):
    """What the gradients of a linear map and its batch normalisation are computed from."""

    h: Tensor
    weight: Tensor
    gain: Tensor
    product: Tensor
    mean: Tensor
    inverse_deviation: Tensor


def fused_gin(
    h: Tensor,
    weight: Tensor | None,
    routes: Routes,
    table: Tensor | None,
    eps: Tensor,
    layers: list[Any],
) -> Tensor:
    """h + layers((1 + eps) h + messages): [N, d], [E] -> [N, d].

    `layers` are those of `wide_mlp`, then batch normalisation, a ReLU or not, and dropout.
    """
    first, inner, _, _, second, outer, activation, dropout = layers
    stages = Stages(routes, inner, outer, isinstance(activation, nn.ReLU), dropout)
    parameters = [p for part in (first, inner, second, outer) for p in (part.weight, part.bias)]
    out: Tensor = _Layer.apply(stages, h, weight, table, eps, *parameters)
    return out


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        stages: Stages,
        h: Tensor,
        weight: Tensor | None,
        table: Tensor | None,
        eps: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        w1, b1, gain1, shift1, w2, b2, gain2, shift2 = parameters
        routes, dropout, h = stages.routes, stages.dropout, h.contiguous()
        messages = _messages(h, routes, table)
        own_share = 1 + float(eps)
        combined = routes.delivery.by_row.multiply(messages, weight).add_(h, alpha=own_share)
        hidden, inner = _normalise(combined, w1, b1, gain1, shift1, stages.inner_norm)
        if dropout.rate:
            gain2, shift2 = gain2 * dropout.scale, shift2 * dropout.scale
        out, outer = _normalise(hidden.relu_(), w2, b2, gain2, shift2, stages.outer_norm)
        # The gradient passes where `gate` exceeds `cut`.
        gate, ctx.cut = None, 0
        if dropout.rate:
            gate, ctx.cut = dropout.draw(out)
            _keep_where_above(out, gate, ctx.cut, grad_input=out)
        if stages.rectified:
            gate, ctx.cut = out.relu_(), 0
        ctx.stages, ctx.own_share = stages, own_share
        ctx.save_for_backward(h, weight, messages, gate, *inner, *outer)
        return out + h if stages.rectified else out.add_(h)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, weight, messages, gate, *halves = ctx.saved_tensors
        size = len(_Normalised._fields)
        inner, outer = _Normalised(*halves[:size]), _Normalised(*halves[size:])
        routes, dropout = ctx.stages.routes, ctx.stages.dropout
        passed = grad = grad.contiguous()
        if gate is not None:
            passed = _keep_where_above(grad, gate, ctx.cut, grad_input=torch.empty_like(grad))
        passed, *linear_grads, grad_gain, grad_shift = _normalise_backward(passed, outer)
        if dropout.rate:
            torch._foreach_mul_([grad_gain, grad_shift], dropout.scale)
        outer_grads = *linear_grads, grad_gain, grad_shift
        _keep_where_above(passed, outer.h, 0, grad_input=passed)
        passed, *inner_grads = _normalise_backward(passed, inner)

        grad_eps = passed.view(-1).dot(h.view(-1))
        grad_weight = grad_table = None
        if ctx.needs_input_grad[2]:
            grad_weight = routes.delivery.entry_gradients(passed, messages)
        grad_h = routes.delivery.by_column.multiply(passed, weight)
        _keep_where_above(grad_h, messages, 0, grad_input=grad_h)
        if routes.senders is not None:
            grad_table = routes.features.T @ grad_h
            grad_h = routes.senders.by_column.multiply(grad_h, None)
        grad_h.add_(passed, alpha=ctx.own_share).add_(grad)
        return None, grad_h, grad_weight, grad_table, grad_eps, *inner_grads, *outer_grads


def run_head(head: nn.Module, h: Tensor, padding: Padding | None = None) -> Tensor:
    """`head(h)` for `h` [R, d], fused if it can be."""
    if padding is not None and isinstance(head, WideMLP):
        return run_folded([*head], h, padding)
    if not (can_fuse(h) and is_standard_head(head)):
        return cast(Tensor, head(h))
    first, norm, _, dropout, second = cast(WideMLP, head)
    parameters = [p for part in (first, norm, second) for p in (part.weight, part.bias)]
    return cast(Tensor, _Head.apply(norm, dropout, h, *parameters))


def is_standard_head(head: nn.Module) -> bool:
    return are_as_built([head, *head._modules.values()], (WideMLP, *WIDE_MLP_KINDS))


def are_as_built(modules: Sequence[Any], kinds: tuple[type, ...]) -> bool:
    """Whether `modules` are of exactly these kinds, in training mode and without hooks."""
    return tuple(map(type, modules)) == kinds and all(
        each.training
        and not (each._forward_hooks or each._forward_pre_hooks or each._backward_hooks)
        for each in modules
    )


def can_fuse(h: Tensor) -> bool:
    return h.is_cpu and len(h) > 1


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, norm: BatchNorm, dropout: Dropout, h: Tensor, *parameters: Tensor
    ) -> Tensor:
        w1, b1, gain, shift, w2, b2 = parameters
        hidden, inner = _normalise(h, w1, b1, gain, shift, norm)
        if dropout.rate:
            _keep_where_above(hidden, *dropout.draw(hidden), grad_input=hidden)
        ctx.scale = dropout.scale
        ctx.save_for_backward(hidden.relu_(), w2, *inner)
        return torch.addmm(b2, hidden, w2.T, alpha=dropout.scale)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, w2, *inner = ctx.saved_tensors
        scaled = grad if ctx.scale == 1 else grad * ctx.scale
        passed = scaled.mm(w2)
        _keep_where_above(passed, hidden, 0, grad_input=passed)
        inner_grads = _normalise_backward(passed, _Normalised(*inner))
        return None, None, *inner_grads, scaled.T.mm(hidden), grad.sum(0)


def _messages(h: Tensor, routes: Routes, table: Tensor | None) -> Tensor:
    """[M, d] ReLU(h_u + e_uv)."""
    if routes.senders is None:
        return h.relu()
    assert routes.features is not None and table is not None
    return h.index_select(0, routes.senders.columns).addmm_(routes.features, table).relu_()


def _normalise(
    h: Tensor, weight: Tensor, bias: Tensor, gain: Tensor, shift: Tensor, norm: BatchNorm
) -> tuple[Tensor, _Normalised]:
    """A linear map, then batch normalisation."""
    product, momentum = torch.mm(h, weight.T), norm.momentum or 0.0
    mean, variance = (norm.running_mean, norm.running_var) if norm.tracking else (None, None)
    out, *moments = torch.native_batch_norm(
        product, gain, shift, mean, variance, True, momentum, norm.eps
    )
    if mean is not None:
        # Through `data`: an earlier pass may have saved the buffer, but will not read it.
        mean.data.add_(bias, alpha=momentum)
    return out, _Normalised(h, weight, gain, product, *moments)


def _normalise_backward(grad: Tensor, kept: _Normalised) -> tuple[Tensor, ...]:
    """The gradients of `_normalise`'s five tensors. The bias cancels, so its gradient is zero."""
    h, weight, gain, product, *moments = kept
    grad, grad_gain, grad_shift = _batch_norm_backward(
        grad, product, gain, None, None, *moments, True, 0.0, (True, True, True)
    )
    return grad.mm(weight), grad.T.mm(h), torch.zeros_like(gain), grad_gain, grad_shift
