"""k-means on tensors, reproducible from PyTorch's random state.

scikit-learn's takes longer to import than a small model's clusterings take in all.
"""

import math

import torch
from torch import Tensor

_MOST_ROUNDS = 50
_TOLERANCE = 1e-4


def k_means(points: Tensor, clusters: int) -> tuple[Tensor, Tensor]:
    """[G, d] -> centres [k, d] and labels [G]. With fewer than k distinct points, some repeat."""
    # On the CPU, where sums do not depend on the order in which threads finish.
    rows = points.detach().nan_to_num(0, 0, 0).cpu().double()
    centres, labels = lloyd(rows, _spread_centres(rows, clusters))
    return centres.to(points), labels.to(points.device)


def lloyd(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Move each centre to the mean of its points until they settle. An empty cluster stays put."""
    settled = _TOLERANCE * float(points.var(0, correction=0).mean())
    for _ in range(_MOST_ROUNDS):
        labels = _nearest(points, centres)
        members = points.new_zeros(len(points), len(centres)).scatter_(1, labels[:, None], 1)
        counts = members.sum(0)[:, None]
        before, centres = centres, torch.where(counts > 0, members.T @ points / counts, centres)
        if float((centres - before).square().sum()) <= settled:
            break
    return centres, _nearest(points, centres)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).min(1).indices


def _spread_centres(points: Tensor, clusters: int) -> Tensor:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few draws, each time."""
    chosen = [int(torch.randint(len(points), (), device="cpu"))]
    distances = (points - points[chosen[0]]).square().sum(1)
    for _ in range(1, clusters):
        drawn = torch.multinomial(distances + 1e-30, 2 + int(math.log(clusters)), replacement=True)
        options = torch.cdist(points[drawn], points).square().minimum(distances)
        best = int(options.sum(1).argmin())
        chosen.append(int(drawn[best]))
        distances = options[best]
    return points[chosen]
