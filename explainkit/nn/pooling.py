"""Readouts: from the nodes of each graph to one vector."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import has_torch_function

from explainkit.data.graphs import Graphs

_NORM_FLOOR = 1e-4


def pool(kind: str, h: Tensor, graphs: Graphs, mask: Tensor | None = None) -> Tensor:
    """READOUT(mask * h): [N, d], [N] -> [G, d]. A graph without nodes gives a constant.

    "norm" is the 4-norm of the positive parts. Like the maximum it barely grows with the graph,
    but it is smooth, so equal atoms get equal gradients.
    """
    if graphs.padding is not None:
        mask = graphs.padding.real if mask is None else mask * graphs.padding.real
    if kind in ("sum", "mean"):
        total = graphs.membership.multiply(h, mask)
        return total if kind == "sum" else total / graphs.real_sizes[:, None]
    # DeepLIFT watches the operations through a function mode, so it needs them one by one.
    if kind == "norm" and not has_torch_function((h,)):
        norm: Tensor = _FourNorm.apply(h.relu(), mask, graphs)
        return norm
    h = h.relu() if mask is None else h.relu() * mask[:, None]
    if kind == "norm":
        return (graphs.membership.multiply(h.square().square()) + _NORM_FLOOR).sqrt().sqrt()
    index = graphs.graph_of_node[:, None].expand_as(h)
    return h.new_zeros(len(graphs), h.shape[1]).scatter_reduce(0, index, h, "amax")


class _FourNorm(torch.autograd.Function):
    """r = (sum_v x_v^4 + floor)^(1/4) with x_v = m_v h_v, so that dr/dx_v = (x_v / r)^3."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, mask: Tensor | None, graphs: Graphs) -> Tensor:
        x = h if mask is None else h * mask[:, None]
        cubes = x.pow(3)
        norm = graphs.membership.by_row.multiply(cubes * x, None).add_(_NORM_FLOOR).sqrt_().sqrt_()
        ctx.save_for_backward(h, mask, cubes, norm, graphs.graph_of_node)
        return norm

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        h, mask, cubes, norm, graph_of_node = ctx.saved_tensors
        grad = (grad / norm.pow(3)).index_select(0, graph_of_node).mul_(cubes)
        grad_mask = (grad * h).sum(1) if ctx.needs_input_grad[1] else None
        return grad if mask is None else grad.mul_(mask[:, None]), grad_mask, None
