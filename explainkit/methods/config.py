"""Settings: declared once with their range and meaning, and checked wherever they come from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Self, TypeVar

from explainkit.errors import ExplainkitError, unknown_name

T = TypeVar("T")
_TRUTH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: T,
    meaning: str,
    low: float = 0,
    high: float = math.inf,
    *,
    choices: tuple[str, ...] = (),
) -> T:
    """Declare a field: a number from `low` to `high`, a flag, or one of `choices`."""
    metadata = {"meaning": meaning, "range": (low, high), "choices": choices}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Config:
    """The settings that every method has. A method's own are fields of a subclass."""

    backbone: str = setting("gin", "message-passing layer", choices=("gin", "gcn"))
    layers: int = setting(2, "layers of the encoder", 1, 64)
    width: int = setting(32, "width of the representations", 1, 8192)
    dropout: float = setting(0.0, "dropout after each layer", 0, 0.95)
    head_dropout: float = setting(0.0, "dropout inside the heads", 0, 0.95)
    norm: str = setting("batch", "normalisation in the backbone", choices=("batch", "layer"))
    head_norm: str = setting("batch", "normalisation in the heads", choices=("batch", "layer"))
    aggregation: str = setting(
        "sum", "how GIN combines messages", choices=("sum", "mean", "saturating")
    )
    pooling: str = setting("mean", "readout", choices=("mean", "sum", "max", "norm"))
    virtual_node: bool = setting(
        False, "tell each node of its whole graph; only mask_messages masks that"
    )
    two_way: bool = setting(False, "pass messages along both directions of every edge")
    structural_features: bool = setting(False, "add random-walk return probabilities to nodes")
    standardise: bool = setting(False, "standardise real-valued features on the training graphs")
    chirality: bool = setting(True, "use OGB's chirality tag, which depends on the spelling")

    epochs: int = setting(20, "most epochs to train", 1)
    batch_size: int = setting(32, "graphs per step", 1)
    learning_rate: float = setting(1e-2, "Adam's initial step size", 1e-12)
    weight_decay: float = setting(0.0, "Adam's L2 penalty")
    schedule: str = setting("constant", "course of the step size", choices=("constant", "cosine"))
    clip_norm: float = setting(0.0, "largest gradient norm; 0 for no limit")
    patience: int = setting(0, "epochs without a better validation metric to stop at; 0 for never")
    select_after: float = setting(0.0, "share of the epochs that are never the final choice", 0, 1)
    tolerance: float = setting(0.0, "keep a later epoch within this share of the best metric", 0, 1)
    balance_classes: bool = setting(False, "weigh rare classes, and choose decision thresholds")

    def __post_init__(self) -> None:
        for entry in fields(self):
            object.__setattr__(self, entry.name, _checked(entry, getattr(self, entry.name)))

    @classmethod
    def summaries(cls) -> dict[str, str]:
        def summary(entry: Field[Any]) -> str:
            choices = entry.metadata.get("choices")
            return entry.metadata.get("meaning", "") + (
                f": {', '.join(choices)}" if choices else ""
            )

        return {entry.name: summary(entry) for entry in fields(cls)}

    @classmethod
    def check_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each value as its setting's type."""
        known = {entry.name: entry for entry in fields(cls)}
        for key in values:
            if key not in known:
                raise unknown_name("setting", key, known)
        return {key: _checked(known[key], value) for key, value in values.items()}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        cls.check_values(values)
        return cls(**values)


def _checked(entry: Field[Any], value: Any) -> Any:
    """`value` as the type of the field's default; text is parsed, as it comes from `--set`."""
    kind: Any = type(entry.default)
    choices = entry.metadata.get("choices")
    low, high = entry.metadata.get("range", (-math.inf, math.inf))
    if kind is bool:
        if (flag := _TRUTH_WORDS.get(str(value).lower())) is not None:
            return flag
        expected = "true or false"
    elif kind in (int, float):
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if math.isfinite(number) and low <= number <= high and kind(number) == number:
            return kind(number)
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        expected = f"{'a whole' if kind is int else 'a'} number {span}"
    elif not choices or value in choices:
        return value
    else:
        expected = f"one of {', '.join(choices)}"
    raise ExplainkitError(f"The setting {entry.name} cannot be '{value}'. Give {expected}.")
