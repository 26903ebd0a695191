"""Bootstrap intervals over graphs."""

import numpy as np

_RESAMPLES = 1000
_BLOCK = 100


def mean_interval(values: np.ndarray, weights: np.ndarray | None = None) -> list[float] | None:
    """The 95 % percentile interval of the (weighted) mean of [G] values; NaNs are left out."""
    known = ~np.isnan(values)
    values, weights = values[known], (np.ones(len(known)) if weights is None else weights)[known]
    if len(values) < 2:
        return None
    rng, means = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // _BLOCK):
        picks = rng.integers(len(values), size=(_BLOCK, len(values)))
        means.append((values * weights)[picks].sum(1) / weights[picks].sum(1))
    return [float(bound) for bound in np.percentile(means, [2.5, 97.5])]


def mean(values: np.ndarray, weights: np.ndarray | None = None) -> float | None:
    known = ~np.isnan(values)
    if not known.any():
        return None
    return float(np.average(values[known], weights=None if weights is None else weights[known]))
