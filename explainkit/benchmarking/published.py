"""The figures that the C2R and CoCo papers print, for the runs that correspond to them."""

import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from explainkit.benchmarking.plan import Cell

_BUDGET = ("epochs", "patience")
# Its settings differ from one data set to the next, so only its label identifies it.
_PROTOCOL = "CoCo's protocol"


class Published(NamedTuple):
    mean: float
    deviation: float | None
    source: str

    def __str__(self) -> str:
        spread = "" if self.deviation is None else f" \u00b1 {self.deviation:.3f}"
        return f"{self.mean:.3f}{spread} ({self.source})"


def published_figures(cell: Cell) -> list[Published]:
    """None for other data, nor for settings that are not one of a paper's variants."""
    if set(cell.data) - {"bias"}:
        return []
    column = f"{cell.dataset} {cell.data['bias']}" if cell.data else cell.dataset
    changed = [f"{key}={value}" for key, value in cell.settings.items() if key not in _BUDGET]
    variant = _PROTOCOL if changed and cell.label == _PROTOCOL else " ".join(sorted(changed))
    row = f"{cell.method}: {variant}" if variant else cell.method
    return _all_figures().get((cell.backbone, row, column), [])


@cache
def _all_figures() -> dict[tuple[str, str, str], list[Published]]:
    figures: dict[tuple[str, str, str], list[Published]] = defaultdict(list)
    for table in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["table"]:
        for row, entries in table["rows"].items():
            for column, (mean, *deviation) in zip(table["columns"], entries, strict=True):
                found = figures[table["backbone"], row, column]
                # CoCo's paper repeats most of the baselines' figures from C2R's.
                if all(mean != earlier.mean for earlier in found):
                    found.append(Published(mean, next(iter(deviation), None), table["source"]))
    return dict(figures)
