"""Small building blocks: dropout and multi-layer perceptrons."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from explainkit.data.graphs import Padding
from explainkit.nn.norms import BatchNorm, make_norm

_WORDS_WORTH_SEEDING = 30_000


class Dropout(nn.Module):
    """Dropout that on a CPU cuts several decisions from each random word, as drawing is slow."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.scale = float(rate), 1 / (1 - rate)

    def forward(self, h: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return h
        if h.device.type != "cpu":
            return F.dropout(h, self.rate)
        draws, cut = self.draw(h)
        return h * draws.gt_(cut).mul_(self.scale)

    def draw(self, h: Tensor) -> tuple[Tensor, int]:
        """Random numbers like `h`, and the one that they must exceed for a value to be kept."""
        bits = 8 if (self.rate * 256).is_integer() else 16
        words = _random_words(math.ceil(h.numel() * bits / 64))
        draws = words.view(f"int{bits}")[: h.numel()].astype(np.float32).reshape(h.shape)
        return torch.from_numpy(draws).to(h.dtype), round(self.rate * 2**bits) - 2 ** (bits - 1) - 1


def _random_words(count: int) -> np.ndarray:
    """[count] 64 random bits each. NumPy makes them faster than PyTorch, but is slow to seed."""
    if count < _WORDS_WORTH_SEEDING:
        return torch.empty(count, dtype=torch.int64, device="cpu").random_(-(2**63), None).numpy()
    return np.random.SFC64(int(torch.randint(2**62, (), device="cpu"))).random_raw(count)


class WideMLP(nn.Sequential):
    """The layers of `wide_mlp`, marked as such for the fused training pass."""


def wide_mlp(inputs: int, outputs: int, norm: str, dropout: float = 0.0) -> WideMLP:
    """Linear to twice the width, normalisation, ReLU, dropout, linear."""
    return WideMLP(
        nn.Linear(inputs, 2 * inputs),
        make_norm(norm, 2 * inputs),
        nn.ReLU(inplace=True),
        Dropout(dropout),
        nn.Linear(2 * inputs, outputs),
    )


def run_folded(layers: Sequence[nn.Module], h: Tensor, padding: Padding | None = None) -> Tensor:
    """Apply layers in turn. In eval mode, batch normalisation joins the linear map before it."""
    folded = None
    for layer, following in pairwise([*layers, None]):
        if isinstance(layer, nn.Linear) and isinstance(following, BatchNorm) and not layer.training:
            assert following.running_mean is not None and following.running_var is not None
            scale = following.weight * (following.running_var + following.eps).rsqrt()
            bias = torch.addcmul(following.bias, layer.bias - following.running_mean, scale)
            h, folded = F.linear(h, layer.weight * scale[:, None], bias), following
        elif layer is not None and layer is not folded:
            h = layer(h, padding) if isinstance(layer, BatchNorm) else layer(h)
    return h


def relu_mlp(*widths: int) -> nn.Sequential:
    """Linear layers of the given widths, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
