"""Small building blocks: normalisation, dropout, heads and pooling."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.graphs import Graphs
from explainkit.data.task import Task


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation that falls back on its running statistics for a single row."""

    tracking = True

    def forward(self, h: Tensor) -> Tensor:
        if self.training and len(h) > 1 and not self.tracking:
            return F.batch_norm(h, None, None, self.weight, self.bias, training=True)
        if self.training and len(h) < 2:
            assert self.running_mean is not None and self.running_var is not None
            # Copies, because a later pass may update the statistics before the backward pass.
            mean, variance = self.running_mean.clone(), self.running_var.clone()
            return F.batch_norm(h, mean, variance, self.weight, self.bias)
        return super().forward(h)


def make_norm(kind: str, width: int) -> nn.Module:
    return BatchNorm(width) if kind == "batch" else nn.LayerNorm(width)


class Dropout(nn.Module):
    """Dropout that on CPU cuts four decisions from each random word, since drawing is costly."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, h: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return h
        if h.device.type != "cpu":
            return F.dropout(h, self.rate)
        words = torch.empty(math.ceil(h.numel() / 4), dtype=torch.int64, device=h.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: h.numel()].view(h.shape)
        cut = round(self.rate * 2**16) - 2**15
        return h * draws.to(h.dtype).ge_(cut).mul_(1 / (1 - self.rate))


def wide_mlp(inputs: int, outputs: int, norm: str, dropout: float = 0.0) -> nn.Sequential:
    """Linear to twice the width, normalisation, ReLU, dropout, linear."""
    return nn.Sequential(
        nn.Linear(inputs, 2 * inputs),
        make_norm(norm, 2 * inputs),
        nn.ReLU(inplace=True),
        Dropout(dropout),
        nn.Linear(2 * inputs, outputs),
    )


def run_folded(layers: Sequence[nn.Module], h: Tensor) -> Tensor:
    """Apply layers in turn. In eval mode, batch normalisation joins the linear map before it."""
    folded = None
    for layer, following in pairwise([*layers, None]):
        if isinstance(layer, nn.Linear) and isinstance(following, BatchNorm) and not layer.training:
            assert following.running_mean is not None and following.running_var is not None
            scale = following.weight * (following.running_var + following.eps).rsqrt()
            bias = torch.addcmul(following.bias, layer.bias - following.running_mean, scale)
            h, folded = F.linear(h, layer.weight * scale[:, None], bias), following
        elif layer is not None and layer is not folded:
            h = layer(h)
    return h


def relu_mlp(*widths: int) -> nn.Sequential:
    """Linear layers of the given widths, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Predictor(nn.Module):
    """[..., d] graph representations -> [..., C] logits, or values in the user's units."""

    mean: Tensor
    scale: Tensor

    def __init__(self, network: nn.Sequential, task: Task) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(task.mean or (0.0,)), persistent=False)
        self.register_buffer("scale", torch.tensor(task.scale or (1.0,)), persistent=False)
        self.rescales = bool(task.scale)

    def forward(self, h: Tensor) -> Tensor:
        out: Tensor = self.network(h.flatten(0, -2)).unflatten(0, h.shape[:-1])
        return out * self.scale + self.mean if self.rescales else out


def pool(kind: str, h: Tensor, graphs: Graphs, mask: Tensor | None = None) -> Tensor:
    """READOUT(mask * h): [N, d], [N] -> [G, d]. A graph without nodes gives zeros.

    "norm" is the 4-norm of the positive parts. Like the maximum it barely grows with the graph,
    but it is smooth, so equal atoms get equal gradients.
    """
    if kind in ("sum", "mean"):
        total = graphs.membership.multiply(h, mask)
        return total if kind == "sum" else total / graphs.sizes.clamp(min=1)[:, None]
    h = h.relu() if mask is None else h.relu() * mask[:, None]
    if kind == "norm":
        return (graphs.membership.multiply(h.square().square()) + 1e-4).sqrt().sqrt()
    index = graphs.graph_of_node[:, None].expand_as(h)
    return h.new_zeros(len(graphs), h.shape[1]).scatter_reduce(0, index, h, "amax")
