"""From graph representations to a task's outputs."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.task import Task
from explainkit.nn.fused import is_standard_head, run_head

# Rows times width squared, above which the saved products outweigh the unfused layers.
_WORK_WORTH_SPLITTING = 20_000_000


class Predictor(nn.Module):
    """[..., d] graph representations -> [..., C] logits, or values in the user's units.

    A `fused` one trains faster, but has no second derivatives.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, network: nn.Sequential, task: Task, fused: bool = False) -> None:
        super().__init__()
        self.network, self.fused = network, fused
        self.register_buffer("mean", torch.tensor(task.mean or (0.0,)), persistent=False)
        self.register_buffer("scale", torch.tensor(task.scale or (1.0,)), persistent=False)
        self.rescales = bool(task.scale)

    def forward(self, h: Tensor) -> Tensor:
        rows = h.flatten(0, -2)
        out: Tensor = run_head(self.network, rows) if self.fused else self.network(rows)
        return self._in_units(out if h.dim() == 2 else out.unflatten(0, h.shape[:-1]))

    def of_sums(self, first: Tensor, second: Tensor, partners: Tensor) -> Tensor:
        """[G, d], [G, d], [G, K] -> [G, K, C] the outputs for first[i] + second[partners[i, k]]."""

        def sums(first: Tensor, second: Tensor) -> Tensor:
            others = second.index_select(0, partners.flatten()).unflatten(0, partners.shape)
            return first[:, None] + others

        large = partners.numel() * first.shape[1] ** 2 >= _WORK_WORTH_SPLITTING
        if not (large and is_standard_head(self.network)):
            return cast(Tensor, self(sums(first, second)))
        # The first layer is linear, so it can come before the sums, on K times fewer rows.
        linear, *others = self.network
        out = sums(linear(first), F.linear(second, cast(Tensor, linear.weight))).flatten(0, 1)
        for layer in others:
            out = layer(out)
        return self._in_units(out.unflatten(0, partners.shape))

    def _in_units(self, out: Tensor) -> Tensor:
        return out * self.scale + self.mean if self.rescales else out
