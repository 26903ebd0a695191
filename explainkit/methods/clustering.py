"""k-means on tensors, reproducible from PyTorch's random state."""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor


def k_means(points: Tensor, clusters: int) -> tuple[Tensor, Tensor]:
    """[G, d] -> centres [k, d] and labels [G]. With fewer than k points, centres repeat."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    found = min(clusters, len(points))
    seed = int(torch.randint(2**31 - 1, (), device="cpu"))
    # One thread, because the order of a parallel sum would change the centres from run to run.
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = KMeans(found, n_init=1, max_iter=50, random_state=seed)
        labels = model.fit_predict(points.detach().nan_to_num(0, 0, 0).cpu().double().numpy())
    centres = torch.from_numpy(model.cluster_centers_[[i % found for i in range(clusters)]])
    return centres.to(points), torch.from_numpy(labels).long().to(points.device)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
