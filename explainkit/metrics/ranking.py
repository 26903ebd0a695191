"""Measures of a ranking in which ties count at their expected value, never by position.

scikit-learn's versions validate their input on every call, which takes a hundred times as long as
scoring one molecule; tests hold these equal to them.
"""

import numpy as np


def average_ranks(scores: np.ndarray) -> np.ndarray:
    """[n] ranks from 1 for the lowest score; tied scores share their mean rank."""
    ordered = np.sort(scores)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right") + 1) / 2


def roc_auc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive outranks a negative; None unless there are both."""
    count = int(positive.sum())
    if count in (0, len(scores)):
        return None
    wins = average_ranks(scores)[positive].sum() - count * (count + 1) / 2
    return float(wins / (count * (len(scores) - count)))


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The mean, over positives, of the precision among everything scored at least as high."""
    hits = np.sort(scores[positive])
    if len(hits) in (0, len(scores)):
        return None
    positives_above = len(hits) - hits.searchsorted(hits)
    return float(np.mean(positives_above / (len(scores) - np.sort(scores).searchsorted(hits))))


def pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    """None if either side is constant."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    first, second = (side.astype(np.float64) - side.mean() for side in (first, second))
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    return pearson(average_ranks(first), average_ranks(second))
