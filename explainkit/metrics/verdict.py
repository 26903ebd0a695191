"""Which explanation to believe, by a rule that never sees the ground truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explainkit.errors import listed
from explainkit.metrics.intervals import mean, mean_interval

FEWEST_GRAPHS = 10
# A reliable gain that is smaller than this, in probability, is still no reason for trust.
SMALLEST_GAIN = 0.02


def class_weights(predicted: np.ndarray) -> np.ndarray:
    """[G] weights under which each predicted class counts equally, unless it is tiny."""
    _, codes, counts = np.unique(predicted, return_inverse=True, return_counts=True)
    return np.asarray(1 / np.maximum(counts, FEWEST_GRAPHS)[codes])


def verdict(
    scores: Mapping[str, np.ndarray], weights: np.ndarray, near_chance: bool = False
) -> dict[str, Any]:
    """Judge the per-graph faithfulness `scores` [G] of each explainer, "random" among them.

    An explainer beats random if the 95 % interval of its paired gain lies above 0, and the gain is
    at least 0.02. The best is the one with the largest gain, of those that beat random.
    """
    result: dict[str, Any] = {"best": None, "beats_random": [], "like_random": [], "tied": []}
    others = [name for name in scores if name != "random"]
    if not others or np.sum(~np.isnan(scores["random"])) < FEWEST_GRAPHS:
        reason = f"fewer than {FEWEST_GRAPHS} graphs were tested" if others else "none was tested"
        return result | {"summary": f"The explainers cannot be compared: {reason}."}

    def gain(name: str, over: str) -> tuple[float, float]:
        difference = scores[name] - scores[over]
        return mean(difference, weights) or 0.0, (mean_interval(difference, weights) or [0.0])[0]

    gains = {name: gain(name, "random") for name in others}
    for name in sorted(others, key=lambda name: -gains[name][0]):
        beats = gains[name][0] >= SMALLEST_GAIN and gains[name][1] > 0
        result["beats_random" if beats else "like_random"].append(name)
    if not result["beats_random"]:
        summary = "No explanation deserves trust: none is clearly more faithful than random scores."
        if max(mean(np.abs(each), weights) or 0 for each in scores.values()) < SMALLEST_GAIN:
            summary = "No explanation can be confirmed here: no deletion changes these predictions."
        return result | {"summary": summary}
    best, *rest = result["beats_random"]
    result |= {"best": best, "tied": [name for name in rest if gain(best, name)[1] <= 0]}
    summary = f"The most faithful explanation of this model is {best}"
    summary += f", too close to call against {listed(result['tied'])}." if result["tied"] else "."
    if result["like_random"]:
        summary += f" No better than random: {listed(result['like_random'], 12)}."
    if near_chance:
        summary += " The model itself is near chance, so this says nothing about the data."
    return result | {"summary": summary}
