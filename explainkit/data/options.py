"""The user's choices about how a file is read, and the limits on what is read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from explainkit.errors import ExplainkitError, unknown_name

CENSORED_POLICIES = ("error", "drop", "bound")
LIST_OPTIONS = ("label_column", "truth_smarts")
_TASKS = ("binary", "multiclass", "multilabel", "regression")
_LIMITS = {
    "nodes": 2_000_000,
    "edges": 20_000_000,
    "atoms": 2000,
    "line_bytes": 256 << 20,
    "nesting": 64,
}


@dataclass(frozen=True)
class DataOptions:
    """Each is inferred where it is None or empty. docs/data.md explains them."""

    smiles_column: str | None = None
    label_column: list[str] = field(default_factory=list)
    id_column: str | None = None
    split_column: str | None = None
    truth_column: str | None = None
    truth_smarts: list[str] = field(default_factory=list)
    group_column: str | None = None
    positive_label: str | None = None
    task: str | None = None
    censored: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "DataOptions":
        names = [entry.name for entry in fields(cls)]
        cleaned: dict[str, Any] = {}
        for name, value in values.items():
            if name not in names:
                raise unknown_name("data option", name, names)
            if name in LIST_OPTIONS:
                single = isinstance(value, str) or not isinstance(value, Iterable)
                cleaned[name] = [str(each) for each in ([value] if single else value)]
            else:
                cleaned[name] = str(value)
        choices = {"task": _TASKS, "censored": CENSORED_POLICIES, "decimal": ("point", "comma")}
        for name, valid in choices.items():
            if name in cleaned and cleaned[name] not in valid:
                raise unknown_name(f"--{name}", cleaned[name], valid)
        return cls(**cleaned)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were really set."""
    return {
        name: value
        for name, value in options.items()
        if value is not None and not (isinstance(value, list | tuple) and not value)
    }


def limit(name: str) -> int:
    """A limit on the input; the variable EXPLAINKIT_MAX_<NAME> changes it."""
    variable = f"EXPLAINKIT_MAX_{name.upper()}"
    text = os.environ.get(variable, str(_LIMITS[name]))
    if not text.isdecimal():
        raise ExplainkitError(f"{variable} is '{text}'. Set it to a whole number.")
    return int(text)


def check_limit(name: str, amount: int, subject: str) -> None:
    if amount > (most := limit(name)):
        raise ExplainkitError(
            f"{subject} is past the limit of {most:,} ({name.replace('_', ' ')}); "
            f"EXPLAINKIT_MAX_{name.upper()} raises it"
        )
