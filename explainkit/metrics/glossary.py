"""What each figure is called, what it means, and which way is better."""

from typing import NamedTuple

PREDICTION_METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "pr_auc", "rmse", "mae", "r2")


class Metric(NamedTuple):
    title: str
    meaning: str
    better: str = "higher"


METRICS = {
    "accuracy": Metric("Accuracy", "The share of predictions that are right."),
    "balanced_accuracy": Metric("Balanced accuracy", "Accuracy with each class counted equally."),
    "roc_auc": Metric("ROC-AUC", "How well a class is ranked above the rest; 0.5 is guessing."),
    "pr_auc": Metric("PR-AUC", "Precision over all thresholds; guessing gives the class's share."),
    "rmse": Metric("RMSE", "The typical error, in the label's units.", "lower"),
    "mae": Metric("MAE", "The mean absolute error, in the label's units.", "lower"),
    "r2": Metric("R²", "The share of the variance that is predicted; 0 is guessing the mean."),
    "precision_at_5": Metric("Precision@5", "The share of the five top nodes that are right."),
    "precision_at_k": Metric("Precision@k", "The same, for as many nodes as the answer has."),
    "node_auc": Metric("Node ROC-AUC", "How well right nodes are ranked first; 0.5 is guessing."),
    "edge_auc": Metric("Edge ROC-AUC", "How well right edges are ranked first; 0.5 is guessing."),
    "average_precision": Metric("Average precision", "Precision at each right node, averaged."),
    "pearson": Metric("Correlation", "How closely the scores follow the true contributions."),
    "spearman": Metric("Rank correlation", "How closely their order does."),
    "gain": Metric(
        "Gain over random",
        "Necessity minus sufficiency gap, less what random scores achieve on the same graphs.",
    ),
    "fidelity_plus": Metric("Necessity", "Confidence lost when the top nodes are deleted."),
    "fidelity_minus": Metric(
        "Sufficiency gap", "Confidence lost when only the top nodes are kept.", "lower"
    ),
    "robust_fidelity_plus": Metric("Robust necessity", "Deleting a random half of the top nodes."),
    "robust_fidelity_minus": Metric(
        "Robust gap", "Deleting a random half of the other nodes.", "lower"
    ),
    "supergraph_change": Metric(
        "Worst supergraph",
        "The largest change when random nodes join the subgraph; high if it only encodes a label.",
        "lower",
    ),
    "subgraph_share": Metric("Subgraph size", "The share of nodes in that subgraph.", "lower"),
    "similarity": Metric(
        "Like untrained",
        "Rank correlation with the scores of a model that learned nothing.",
        "lower",
    ),
    "stability": Metric("Stability", "Rank correlation between two seeds."),
    "cost": Metric("ms per graph", "Time taken on the machine that made the report.", "lower"),
}


def number(value: float | None, digits: int = 3) -> str:
    """A figure for people; a dash where it is undefined."""
    return "\u2013" if value is None else f"{round(value, digits) + 0.0:,.{digits}f}"
