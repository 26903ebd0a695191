"""Agreement between two groupings; equal to scikit-learn's, which is slow to import."""

import numpy as np
from scipy.special import gammaln, xlogy


def adjusted_mutual_information(first: np.ndarray, second: np.ndarray) -> float:
    """1 if two labellings [G] group alike, 0 if as chance would (Vinh et al. 2010)."""
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (first, second))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    if 1 in counts.shape:
        return float(counts.size == 1)
    margins = counts.sum(1), counts.sum(0)
    entropies = [_entropy(margin) for margin in margins]
    mutual = sum(entropies) - _entropy(counts)
    expected = sum(_expected_term(a, b, len(first)) for a in margins[0] for b in margins[1])
    room = sum(entropies) / 2 - expected
    return float((mutual - expected) / room) if room > 1e-12 else 1.0


def _entropy(counts: np.ndarray) -> float:
    shares = counts / counts.sum()
    return float(-xlogy(shares, shares).sum())


def _expected_term(a: float, b: float, total: int) -> float:
    """One cell's share of the mutual information, when its count is hypergeometric."""
    shared = np.arange(max(a + b - total, 1), min(a, b) + 1)
    chance = np.exp(
        _log_choose(a, shared) + _log_choose(total - a, b - shared) - _log_choose(total, b)
    )
    return float(chance @ (shared / total * np.log(total * shared / (a * b))))


def _log_choose(n: float, k: np.ndarray | float) -> np.ndarray:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
