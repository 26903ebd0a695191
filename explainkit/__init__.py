"""See what a graph neural network looked at, and whether that can be believed.

The names in `__all__` are public and stay compatible. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts without PyTorch.
_HOMES = {
    "ExplainkitError": "errors",
    "Explanation": "explainers.explanation",
    "Method": "methods.base",
    "Output": "methods.base",
    "evaluate": "api",
    "explain": "api",
    "load": "models.loading",
    "load_dataset": "data.loading",
    "predict": "api",
    "register_explainer": "plugins",
    "register_method": "plugins",
    "report": "api",
    "train": "training.run",
    "wrap": "models.wrapped",
}
__all__ = [
    "ExplainkitError",
    "Explanation",
    "Method",
    "Output",
    "evaluate",
    "explain",
    "load",
    "load_dataset",
    "predict",
    "register_explainer",
    "register_method",
    "report",
    "train",
    "wrap",
]

if TYPE_CHECKING:
    from explainkit.api import evaluate, explain, predict, report
    from explainkit.data.loading import load_dataset
    from explainkit.errors import ExplainkitError
    from explainkit.explainers.explanation import Explanation
    from explainkit.methods.base import Method, Output
    from explainkit.models.loading import load
    from explainkit.models.wrapped import wrap
    from explainkit.plugins import register_explainer, register_method
    from explainkit.training.run import train


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'explainkit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"explainkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
