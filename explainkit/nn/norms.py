"""Normalisation that copes with a single row, with padding, and with passes that leave no trace."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from explainkit.data.graphs import Padding


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation that falls back on its running statistics for a single row."""

    tracking = True

    def forward(self, h: Tensor, padding: Padding | None = None) -> Tensor:
        if self.training and padding is not None:
            out: Tensor = _PaddedNorm.apply(h, self.weight, self.bias, self, padding)
            return out
        if self.training and len(h) > 1 and not self.tracking:
            return F.batch_norm(h, None, None, self.weight, self.bias, training=True)
        if self.training and len(h) < 2:
            assert self.running_mean is not None and self.running_var is not None
            # Copies, because a later pass may update the statistics before the backward pass.
            mean, variance = self.running_mean.clone(), self.running_var.clone()
            return F.batch_norm(h, mean, variance, self.weight, self.bias)
        return super().forward(h)

    def track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        """Move the running statistics towards moments [d] that were computed elsewhere."""
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        # Through `data`: an earlier pass may have saved the buffers, but will not read them.
        self.running_mean.data.lerp_(mean.detach(), self.momentum)
        self.running_var.data.lerp_(unbiased_variance.detach(), self.momentum)


class _PaddedNorm(torch.autograd.Function):
    """Batch normalisation over the real rows. Filler becomes the bias, and must get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, gain: Tensor, shift: Tensor, norm: BatchNorm, padding: Padding
    ) -> Tensor:
        real, count = padding.real.to(h.dtype), padding.count.to(h.dtype)
        shares = real / count
        mean = shares @ h
        centred = (h - mean).mul_(real[:, None])
        squares = torch.linalg.vector_norm(centred, dim=0).square_()
        inverse_deviation = (squares / count).add_(norm.eps).rsqrt_()
        if norm.tracking:
            norm.track(mean, squares / (count - 1).clamp_(min=1))
        ctx.save_for_backward(centred.mul_(inverse_deviation), gain * inverse_deviation, shares)
        return torch.addcmul(shift, centred, gain)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        standard, scale, shares = ctx.saved_tensors
        grad_gain, grad_shift = (grad * standard).sum(0), grad.sum(0)
        through_moments = torch.addcmul(grad_shift, standard, grad_gain)
        grad = torch.addcmul(grad, through_moments, shares[:, None], value=-1).mul_(scale)
        return grad, grad_gain, grad_shift, None, None


def make_norm(kind: str, width: int) -> nn.Module:
    return BatchNorm(width) if kind == "batch" else nn.LayerNorm(width)
