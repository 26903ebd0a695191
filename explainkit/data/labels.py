"""From label cells to a task and to numbers, keeping the user's own names."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from explainkit.data.cells import (
    censored_bound,
    decimal_mark,
    is_missing,
    parse_number,
    present,
    tidy,
)
from explainkit.data.options import DataOptions
from explainkit.data.task import Label, Task
from explainkit.errors import ExplainkitError, listed, log

_POSITIVE = {"active", "true", "yes", "y", "t", "positive", "pos", "+", "hit", "toxic", "p"}
_NEGATIVE = {
    "inactive",
    "false",
    "no",
    "n",
    "f",
    "negative",
    "neg",
    "decoy",
    "not active",
    "-",
    "nt",
}
_NEGATIONS = ("in", "non", "non-", "non ", "non_", "not ", "not_", "un", "im")
# Whole numbers with more distinct values than the first are a quantity; with no more than the
# second, and counted from 0 or 1, they are classes.
_MOST_NUMBERED_CLASSES, _FEW_CLASSES = 20, 10
_LARGEST_VALUE = 1e18


class Labels:
    """The label columns of one source, under a given task or under the one that they suggest."""

    def __init__(
        self,
        columns: Mapping[str, Sequence[str]],
        options: DataOptions,
        decimal_hint: str | None,
        task: Task | None = None,
    ) -> None:
        self.options = options
        self.marks = {
            name: options.decimal or decimal_mark(set(cells), decimal_hint, name)
            for name, cells in columns.items()
        }
        self.columns, self._inferred = columns, task is None
        self.task = task or self._infer()

    def encode(self, rows: Sequence[int]) -> np.ndarray:
        """[G, T]. `rows` are the graphs' row numbers, for messages."""
        if len(self.columns) != len(self.task.names):
            raise ExplainkitError(
                f"The model predicts {len(self.task.names)} label(s) and the data has "
                f"{len(self.columns)}. Give --label-column once for each."
            )
        y = np.full((len(rows), len(self.columns)), np.nan, np.float32)
        for column, (name, cells) in enumerate(self.columns.items()):
            codes = {cell: self._code(name, column, cell) for cell in set(cells)}
            y[:, column] = [codes[cell] for cell in cells]
            unread = [i for i, cell in enumerate(cells) if math.isnan(codes[cell])]
            self._report(name, column, [(rows[i], cells[i]) for i in unread])
            if self.options.censored == "bound" and self.task.kind == "regression":
                bounded = sum(censored_bound(cell) is not None for cell in cells)
                if bounded:
                    log.warning(
                        "%d censored values of '%s' are read as their bound.", bounded, name
                    )
        return y

    def _code(self, name: str, column: int, cell: str) -> float:
        if self.task.kind == "regression":
            bound = censored_bound(cell) if self.options.censored == "bound" else None
            number = parse_number(bound or cell, self.marks[name])
            return number if number is not None and abs(number) < _LARGEST_VALUE else math.nan
        classes = [_key(str(label), "point") for label in self.task.classes[column]]
        key = _key(cell, self.marks[name])
        if key in classes:
            return classes.index(key)
        if is_missing(cell):
            return math.nan
        if self.task.is_binary and (positive := self.options.positive_label) is not None:
            return float(key == _key(positive, "point")) if classes == [0, 1] else math.nan
        # Another file may spell a yes or a no differently from the training file.
        respelled = self.task.is_binary and not self._inferred
        if respelled and [_polarity(known) for known in classes] == [0, 1]:
            return math.nan if (polarity := _polarity(key)) is None else polarity
        return math.nan

    def _report(self, name: str, column: int, unread: list[tuple[int, str]]) -> None:
        unread = [(row, cell.strip()) for row, cell in unread if not is_missing(cell)]
        regression = self.task.kind == "regression"
        censored = [item for item in unread if regression and censored_bound(item[1])]
        if censored and self.options.censored in (None, "error"):
            row, cell = censored[0]
            raise ExplainkitError(
                f"'{name}' has {len(censored)} censored value(s), such as '{cell}' in row {row}. "
                "Give --censored drop to leave them unlabelled, or --censored bound to read each "
                "as its bound."
            )
        if unread:
            wanted = "a number" if regression else f"one of {listed(self.task.classes[column])}"
            log.warning(
                "%d value(s) of '%s' count as missing, not being %s: %s.",
                len(unread),
                name,
                wanted,
                listed((f"'{cell[:30]}' in row {row}" for row, cell in unread), 5),
            )

    def _infer(self) -> Task:
        names, asked = tuple(self.columns), self.options.task
        values = [self._values(name) for name in names]
        kinds = {self._kind(name, found) for name, found in zip(names, values, strict=True)}
        if asked == "regression" or (asked is None and "regression" in kinds):
            for name, found in zip(names, values, strict=True):
                if not any(isinstance(key, float) for key in found):
                    raise ExplainkitError(
                        f"'{name}' holds no numbers, so it cannot be predicted by regression. "
                        "Give another --task or --label-column."
                    )
            if asked is None and len(kinds) > 1:
                raise ExplainkitError(
                    f"The labels {listed(names)} mix classes and quantities. "
                    "Give --task regression, or choose one kind with --label-column."
                )
            return Task("regression", names)
        kind = asked or ("multiclass" if "multiclass" in kinds else "binary")
        if kind == "multiclass":
            if len(names) > 1:
                raise ExplainkitError(
                    f"Only one multi-class label can be predicted, and there are {listed(names)}. "
                    "Choose one with --label-column."
                )
            keys = sorted(values[0], key=lambda key: (isinstance(key, str), key))
            _check_class_count(names[0], values[0], len(keys) >= 2, "at least two")
            return Task("multiclass", names, (tuple(values[0][key] for key in keys),))
        pairs = zip(names, values, strict=True)
        classes = tuple(self._binary_classes(*pair, alone=len(names) == 1) for pair in pairs)
        return Task("binary" if len(names) == 1 else "multilabel", names, classes)

    def _values(self, name: str) -> dict[float | str, Label]:
        """Each distinct value, with its commonest spelling. Stray words among numbers go."""
        counts = Counter(present(self.columns[name]))
        keys = {cell: _key(censored_bound(cell) or cell, self.marks[name]) for cell in counts}
        words = sum(count for cell, count in counts.items() if isinstance(keys[cell], str))
        numbers = {key for key in keys.values() if isinstance(key, float)}
        quantity = len(numbers) > _FEW_CLASSES or self.options.task == "regression"
        stray = words < counts.total() * (0.5 if quantity else 0.1)
        values: dict[float | str, Label] = {}
        for cell, _ in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            key = keys[cell] if stray else _key(cell, self.marks[name])
            if isinstance(key, float):
                values[key] = int(key) if key.is_integer() else key
            elif not stray:
                values.setdefault(key, cell)
        return values

    def _kind(self, name: str, values: dict[float | str, Label]) -> str:
        labels = list(values.values())
        cells = present(self.columns[name])
        if self.options.task:
            return self.options.task
        if any(isinstance(label, str) for label in labels):
            if len(labels) > max(len(cells) / 2, _FEW_CLASSES):
                raise ExplainkitError(
                    f"'{name}' holds {len(labels)} different texts, such as '{labels[0]}'. "
                    "Remove any units from its numbers, or give another --label-column."
                )
            return "binary" if len(labels) <= 2 else "multiclass"
        if any(isinstance(label, float) for label in labels) or any(map(censored_bound, cells)):
            return "regression"
        if len(labels) <= 2:
            return "binary"
        if len(labels) > _MOST_NUMBERED_CLASSES:
            return "regression"
        counted = (set(range(start, start + len(labels))) for start in (0, 1))
        if len(labels) <= _FEW_CLASSES and any(set(labels) == run for run in counted):
            return "multiclass"
        raise ExplainkitError(
            f"'{name}' holds the whole numbers {listed(sorted(labels))}, which may be classes or "
            "a quantity. Give --task multiclass or --task regression."
        )

    def _binary_classes(
        self, name: str, values: dict[float | str, Label], alone: bool
    ) -> tuple[Label, ...]:
        """The negative class, then the positive one."""
        if not alone and set(values) <= {0.0, 1.0}:
            values = {0.0: 0, 1.0: 1}
        _check_class_count(name, values, len(values) == 2, "two")
        first, second = keys = sorted(values, key=str)
        if (wanted := self.options.positive_label) is not None:
            positive = _key(wanted, "point")
            if positive not in keys:
                raise ExplainkitError(
                    f"'{name}' never holds '{wanted}'. "
                    f"Give --positive-label {values[first]} or {values[second]}."
                )
        elif isinstance(first, float) and isinstance(second, float):
            positive = max(first, second)
        elif (found := _positive_word(first, second) or _positive_word(second, first)) is not None:
            positive = found
        else:
            raise ExplainkitError(
                f"'{name}' holds '{values[first]}' and '{values[second]}'. Say which is the "
                "positive class with --positive-label, or give --task multiclass."
            )
        return values[second if positive == first else first], values[positive]


def _key(cell: str, decimal: str) -> float | str:
    """What two spellings of one label share."""
    number = parse_number(cell, decimal)
    return " ".join(tidy(cell).casefold().split()) if number is None else number


def _polarity(key: float | str) -> int | None:
    if key == 1 or key in _POSITIVE:
        return 1
    return 0 if key in (0, -1) or key in _NEGATIVE else None


def _positive_word(word: float | str, other: float | str) -> float | str | None:
    negated = any(other == f"{prefix}{word}" for prefix in _NEGATIONS)
    opposite = _polarity(other) == 0 and _polarity(word) != 0
    signed = str(word).endswith("+") and other == f"{str(word)[:-1]}-"
    return word if negated or opposite or signed else None


def _check_class_count(
    name: str, values: Mapping[float | str, Label], fine: bool, wanted: str
) -> None:
    if not fine:
        raise ExplainkitError(
            f"This task needs {wanted} classes, and '{name}' holds {len(values)}: "
            f"{listed(values.values())}. Give another --task or --label-column."
        )
