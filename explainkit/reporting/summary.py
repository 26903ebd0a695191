"""The first screen: the findings in plain sentences."""

import re
from collections.abc import Iterable
from typing import Any

_TITLES = {
    "rationale": "the model's own rationale",
    "integrated_gradients": "Integrated Gradients",
    "saliency": "Saliency",
    "input_x_gradient": "Input \u00d7 Gradient",
    "deeplift": "DeepLIFT",
    "gradient_shap": "Gradient SHAP",
    "shapley": "Shapley values",
    "occlusion": "Occlusion",
    "gradcam": "Grad-CAM",
    "gnnexplainer": "GNNExplainer",
    "pgexplainer": "PGExplainer",
}
_RELIED_ON_DROP = 0.1
_RELIED_ON_SHARE = 0.15


def explainer_title(name: str) -> str:
    """For a table or a caption."""
    return name.capitalize() if name in ("rationale", "random") else _TITLES.get(name, name)


def summary(entry: dict[str, Any], unit: str) -> dict[str, Any]:
    """Three answers and the warnings for one model. `unit` is "molecules" or "graphs"."""
    figures = entry["evaluation"]
    declined = [f"{name} is left out: {reason}." for name, reason in figures["declined"].items()]
    warnings = [*_shortcuts(entry["audit"]), *figures["warnings"], *declined]
    quality, stored = (
        _quality(figures, entry["diagnostics"], unit),
        entry["description"].get("stored"),
    )
    if stored:
        warnings.append(stored["limits"])
        quality += "" if figures["prediction"]["labelled"] else _stored_quality(stored, unit)
    return {
        "quality": quality,
        "reliance": _reliance(entry["patterns"], figures, unit),
        "trust": _trust(figures),
        "warnings": [_with_titles(warning) for warning in warnings],
    }


def _percent(share: float) -> str:
    """Never rounded up to a perfect score that was not reached."""
    return f"{min(share, 0.999):.1%}" if 0.99 < share < 1 else f"{share:.0%}"


def _quality(figures: dict[str, Any], charts: dict[str, Any], unit: str) -> str:
    scores = figures["prediction"]
    held = {"test": "test ", "valid": "validation ", "train": "training "}.get(figures["split"], "")
    data = f"{scores['labelled']:,} {held}{unit}"
    if not scores["labelled"]:
        return f"These {unit} have no labels, so the predictions cannot be checked here."
    if figures["task"] == "regression":
        fit = (
            ""
            if scores["r2"] is None
            else f", which explains {max(scores['r2'], 0):.0%} of the variation"
        )
        return f"On {data} it is typically off by {scores['rmse']:.3g} (RMSE){fit}."
    if scores["tasks"] > 1 and scores["roc_auc"] is not None:
        return (
            f"Over {scores['tasks_scored']} tasks on {data}, its mean ROC-AUC is "
            f"{scores['roc_auc']:.2f}, where 0.5 is guessing and 1 is perfect. "
            f"This page explains the task \u201c{figures['target_task']}\u201d."
        )
    sentence = f"It is right for {_percent(scores['accuracy'])} of {data}"
    if "confusion" in charts:
        totals = [sum(row) for row in charts["confusion"]["counts"]]
        sentence += (
            f"; always naming the commonest class would give {max(totals) / sum(totals):.0%}"
        )
    if figures["task"] == "binary" and scores["roc_auc"] is not None:
        return f"{sentence}. Its ROC-AUC is {scores['roc_auc']:.2f}, where 0.5 is guessing."
    return f"{sentence}."


def _stored_quality(stored: dict[str, Any], unit: str) -> str:
    figures = stored["figures"]
    return (
        f" Stored with the model, and not measured here: a ROC-AUC of "
        f"{figures['prediction']['roc_auc']:.2f} on {figures['graphs']:,} {figures['split']} "
        f"{unit} of {stored['dataset']}, where 0.5 is guessing."
    )


def _reliance(classes: list[dict[str, Any]], figures: dict[str, Any], unit: str) -> str:
    parts = []
    for group in classes:
        strong = [
            f"the fragment {pattern['name']}" if pattern["smarts"] else pattern["name"]
            for pattern in group["patterns"]
            if (pattern["drop"] or 0) >= _RELIED_ON_DROP
            and pattern["count"] >= _RELIED_ON_SHARE * group["graphs"]
        ]
        if strong:
            outcome = (
                f"a value {group['class']}"
                if figures["task"] == "regression"
                else f"\u201c{group['class']}\u201d"
            )
            parts.append(
                f"on {_joined(strong[: 2 if unit == 'molecules' else 1])} to predict {outcome}"
            )
    if not parts:
        piece = "fragment" if unit == "molecules" else "subgraph"
        return f"No single {piece} both recurs in its explanations and decides its predictions."
    return f"It relies {_joined(parts[:4], '; ')}. Deleting such a part moves the prediction."


def _trust(figures: dict[str, Any]) -> str:
    verdict = figures["verdict"]
    if (best := verdict["best"]) is None:
        return str(verdict["summary"])
    text = f"Believe {best}: of those tested, what it marks matters most to the prediction."
    if verdict["tied"]:
        text += f" About as good: {_joined(verdict['tied'])}."
    if verdict["like_random"]:
        text += f" No better than random scores: {_joined(verdict['like_random'])}."
    if (auc := figures["explainers"][best]["node_auc"]) is not None:
        text += f" Against the known answer, {best} scores {auc:.2f}, where 1 is perfect."
    return _with_titles(text)


def _shortcuts(audit: list[dict[str, Any]]) -> Iterable[str]:
    for grouping in audit:
        if grouping["failing"]:
            worst = grouping["worst"]
            if grouping["metric"] == "accuracy":
                gap = f"right for {worst['value']:.0%}, against {_percent(worst['rest'])} elsewhere"
            else:
                gap = f"off by {worst['value']:.3g}, against {worst['rest']:.3g} elsewhere"
            group = f"\u201c{worst['name']}\u201d"
            yield f"By {grouping['title']}, the model does worst on {group}: {gap}."


def _joined(items: list[str], separator: str = ", ") -> str:
    last = " and " if separator == ", " else f"{separator}and "
    return items[0] if len(items) == 1 else separator.join(items[:-1]) + last + items[-1]


def _with_titles(text: str) -> str:
    """Explainers by their titles, except within the user's own quoted words."""
    pattern = rf"\u201c.*?\u201d|\b({'|'.join(_TITLES)})\b"
    text = re.sub(pattern, lambda match: _TITLES[match[1]] if match[1] else match[0], text)
    return text[:1].upper() + text[1:]
