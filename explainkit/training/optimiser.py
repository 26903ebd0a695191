"""Adam with gradient clipping, on flat buffers.

A small model has about a hundred parameter tensors, and `torch.optim` spends more time visiting
them than updating them. Here an update is a few operations on one long vector.
"""

import math
from collections.abc import Collection, Iterable
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class FlatAdam:
    """Equal to `clip_grad_norm_` and `torch.optim.Adam`, and saved in the same layout."""

    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float = 0.0, clip_norm: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.weight_decay, self.clip_norm = weight_decay, clip_norm
        self._steps = [0] * len(self.parameters)
        self._starts: list[int] = []

    def _allocate(self) -> None:
        """At the first use, because a lazy module's parameters have no size before."""
        if self._starts:
            return
        self._starts = [0, *accumulate(parameter.numel() for parameter in self.parameters)]
        buffers = self.parameters[0].new_zeros(3, self._starts[-1])
        # `_work` holds the gradients, and then the update.
        self._work, self._mean, self._square = buffers
        self._work_parts = self._parts(self._work)

    def gather(self, loss: Tensor) -> list[int]:
        """Keep the clipped and decayed gradients. Returns the numbers of the parameters reached."""
        self._allocate()
        trainable = [i for i, parameter in enumerate(self.parameters) if parameter.requires_grad]
        found = torch.autograd.grad(
            loss, [self.parameters[i] for i in trainable], allow_unused=True
        )
        gradients = {i: each for i, each in zip(trainable, found, strict=True) if each is not None}
        parameters, work = self._with_work(gradients)
        with torch.no_grad():
            self._work.zero_()
            torch._foreach_copy_(work, list(gradients.values()))
            if self.clip_norm:
                self._work.mul_((self.clip_norm / (self._work.norm() + 1e-6)).clamp_(max=1))
            if self.weight_decay:
                torch._foreach_add_(work, parameters, alpha=self.weight_decay)
        return list(gradients)

    @torch.no_grad()
    def update(self, reached: Collection[int], step_size: float) -> None:
        """One step after `gather`. Other parameters stay as they are, with their moments."""
        for span, step in self._advance(set(reached)):
            self._turn_into_update(span, step, step_size)
        torch._foreach_sub_(*self._with_work(reached))

    def _with_work(self, numbers: Collection[int]) -> tuple[list[Tensor], list[Tensor]]:
        return [self.parameters[i] for i in numbers], [self._work_parts[i] for i in numbers]

    def _advance(self, reached: Collection[int]) -> list[tuple[slice, int]]:
        """Count a step. Returns the stretches of the buffers that share a step number."""
        for index in reached:
            self._steps[index] += 1
        numbers = (step * (index in reached) for index, step in enumerate(self._steps))
        spans, first = [], 0
        for step, run in groupby(numbers):
            end = first + len(list(run))
            if step:
                spans.append((slice(self._starts[first], self._starts[end]), step))
            first = end
        return spans

    def _turn_into_update(self, span: slice, step: int, step_size: float) -> None:
        """Algorithm 1 of Kingma and Ba 2015, with the bias corrections moved to the scalars."""
        work, mean, square = self._work[span], self._mean[span], self._square[span]
        mean.lerp_(work, 1 - _BETAS[0])
        square.lerp_(work.square_(), 1 - _BETAS[1])
        root = math.sqrt(1 - _BETAS[1] ** step)
        torch.sqrt(square, out=work).add_(_EPSILON * root)
        torch.div(mean, work, out=work).mul_(step_size * root / (1 - _BETAS[0] ** step))

    def _parts(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([parameter.numel() for parameter in self.parameters])
        return [piece.view_as(each) for piece, each in zip(pieces, self.parameters, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        self._allocate()
        means, squares = (self._parts(m.to("cpu", copy=True)) for m in (self._mean, self._square))
        state = {
            i: {"step": torch.tensor(float(step)), "exp_avg": means[i], "exp_avg_sq": squares[i]}
            for i, step in enumerate(self._steps)
            if step
        }
        return {"state": state}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._allocate()
        means, squares = self._parts(self._mean), self._parts(self._square)
        for index, entry in saved["state"].items():
            self._steps[index] = int(entry["step"])
            means[index].copy_(entry["exp_avg"])
            squares[index].copy_(entry["exp_avg_sq"])
