"""The measures of `ranking`, for thousands of small rankings in one pass."""

from collections.abc import Sequence

import numpy as np


class Rankings:
    """R lists of scores, each with a mask of its positives. Every measure gives [R] values."""

    def __init__(self, scores: Sequence[np.ndarray], positive: Sequence[np.ndarray]) -> None:
        self.sizes = np.array([len(each) for each in scores])
        row = np.repeat(np.arange(len(scores)), self.sizes)
        flat = np.concatenate(scores)
        order = np.lexsort((-flat, row))
        flat, hit = flat[order], np.concatenate(positive)[order]
        starts_tie = np.ones(len(flat), bool)
        starts_tie[1:] = (flat[1:] != flat[:-1]) | (row[1:] != row[:-1])
        bounds = np.append(np.flatnonzero(starts_tie), len(flat))
        # From here on there is one entry for each positive.
        self._row, tie = row[hit], starts_tie.cumsum()[hit] - 1
        first = (self.sizes.cumsum() - self.sizes)[self._row]
        hits_before = np.append(0, hit.cumsum())
        self._above, self._tied = bounds[tie] - first, bounds[tie + 1] - bounds[tie]
        self._hits_so_far = hits_before[bounds[tie + 1]] - hits_before[first]
        self.positives = np.bincount(self._row, minlength=len(scores))

    def roc_auc(self) -> np.ndarray:
        """NaN where a list lacks positives or negatives."""
        ranks = self.sizes[self._row] - self._above - (self._tied - 1) / 2
        wins = self._sum(ranks) - self.positives * (self.positives + 1) / 2
        pairs = self.positives * (self.sizes - self.positives)
        return np.asarray(wins / np.where(pairs > 0, pairs, np.nan))

    def average_precision(self) -> np.ndarray:
        return self._sum(self._hits_so_far / (self._above + self._tied)) / self.positives

    def precision_at(self, k: int | np.ndarray) -> np.ndarray:
        """The expected share of positives among the best `k`, which is capped at the size."""
        count = np.minimum(k, self.sizes)
        chance = ((count[self._row] - self._above) / self._tied).clip(0, 1)
        return np.asarray(self._sum(chance) / count)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._row, values, len(self.sizes))
