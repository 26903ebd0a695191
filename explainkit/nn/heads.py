"""From graph representations to a task's outputs."""

import torch
from torch import Tensor, nn

from explainkit.data.task import Task
from explainkit.nn.fused import run_head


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
        out = out if h.dim() == 2 else out.unflatten(0, h.shape[:-1])
        return out * self.scale + self.mean if self.rescales else out
