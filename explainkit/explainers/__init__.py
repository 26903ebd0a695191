"""The explainers by name. Importing this module does not import PyTorch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from explainkit.errors import ExplainkitError
from explainkit.registry import Registry

if TYPE_CHECKING:
    from explainkit.explainers.base import Explainer

EXPLAINERS: "Registry[Explainer]" = Registry(
    "explainer",
    __name__,
    {
        "rationale": ("intrinsic:RATIONALE", "The subgraph that the model itself selects"),
        "integrated_gradients": (
            "gradients:INTEGRATED_GRADIENTS",
            "Gradients added up along a path from average, unconnected nodes",
        ),
        "saliency": ("gradients:SALIENCY", "The size of the gradient"),
        "input_x_gradient": ("gradients:INPUT_X_GRADIENT", "The gradient times the input"),
        "deeplift": ("deeplift:DEEPLIFT", "Differences from the baseline, passed back by rule"),
        "gradient_shap": (
            "gradients:GRADIENT_SHAP",
            "Gradients averaged over paths from shuffled nodes",
        ),
        "shapley": ("perturbation:SHAPLEY", "Each node's mean contribution over sampled orders"),
        "occlusion": ("perturbation:OCCLUSION", "The effect of hiding one node or edge at a time"),
        "gradcam": ("gradcam:GRADCAM", "The last layer's activations, weighted by their gradient"),
        "gnnexplainer": ("gnnexplainer:GNNEXPLAINER", "A sparse mask optimised for each graph"),
        "pgexplainer": ("pgexplainer:PGEXPLAINER", "A network trained to mask edges"),
        "random": ("intrinsic:RANDOM", "Random scores: the control that the others must beat"),
    },
)

DEFAULT_EXPLAINERS = ("rationale", "integrated_gradients", "saliency", "input_x_gradient")


def explainer_names(chosen: str | Sequence[str] | None, has_rationale: bool) -> list[str]:
    """Checked names from a list, a comma-separated string or "all"; the defaults for None."""
    if chosen is None:
        return [name for name in DEFAULT_EXPLAINERS if has_rationale or name != "rationale"]
    words = chosen.split(",") if isinstance(chosen, str) else chosen
    names = list(dict.fromkeys(word.strip() for word in words if word.strip()))
    if not names:
        raise ExplainkitError("No explainer is named. See `explainkit list explainers`.")
    if names == ["all"]:
        return EXPLAINERS.names()
    for name in names:
        EXPLAINERS.check(name)
    return names
