"""A benchmark plan: TOML grids, expanded into single runs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from explainkit.benchmarking.keys import digest
from explainkit.data.loading import option_names
from explainkit.data.named import DATASETS, benchmark_name
from explainkit.data.options import LIST_OPTIONS
from explainkit.errors import ExplainkitError, log, unknown_name
from explainkit.explainers import explainer_names
from explainkit.files import read_toml
from explainkit.methods import METHODS
from explainkit.methods.presets import PRESETS

FOREST = "random_forest"
_AXES = {"seeds": 0, "preset": "tuned", "backbone": "gin", "bias": 0.9}
_KEYS = ("methods", "datasets", *_AXES, "epochs", "set", "data", "explainers", "limit", "label")
# What each key holds, alone or in a list, and how to say so.
_KINDS: dict[str, tuple[Any, str]] = {
    "methods": (str, 'names, as in ["c2r", "coco"]'),
    "datasets": (str, 'names or paths, as in ["spmotif"]'),
    "seeds": (int, "whole numbers, as in [0, 1, 2]"),
    "preset": (str, 'names, as in "paper"'),
    "backbone": (str, 'names, as in "gcn"'),
    "bias": (int | float, "numbers from 0 to 1"),
    "explainers": (str, 'names, as in ["rationale", "saliency"]'),
}
_SINGLE_KINDS: dict[str, tuple[Any, str]] = {
    "set": (dict, "a table, as in { width = 64 }"),
    "data": (dict, 'a table, as in { label_column = "active" }'),
    "limit": (int, "a whole number from 1"),
    "label": (str, "text"),
}


@dataclass(frozen=True)
class Cell:
    """One run. `dataset` is a benchmark's name, or a path as the plan gives it."""

    method: str
    dataset: str
    seed: int
    preset: str
    backbone: str
    settings: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    explainers: list[str] | None = None
    limit: int | None = None
    label: str = ""

    @property
    def configuration(self) -> str:
        """Stands for everything in the plan that affects the figures."""
        return digest(asdict(self) | {"label": None})

    def source(self, folders: Sequence[Path]) -> str | Path:
        """The benchmark's name, or the first of the `folders` that holds the path."""
        if self.dataset in DATASETS:
            return self.dataset
        for folder in folders:
            if (path := folder / Path(self.dataset).expanduser()).exists():
                return path
        raise unknown_name("file or data set", self.dataset, DATASETS.names())

    def __str__(self) -> str:
        details = {**self.data, **self.settings, "seed": self.seed}
        words = [f"{key}={value}" for key, value in details.items()]
        names = self.method, self.dataset, self.preset, self.backbone
        return " ".join(filter(None, [*names, *words]))


@dataclass(frozen=True)
class Plan:
    title: str
    cells: list[Cell]


def read_plan(path: Path) -> Plan:
    """Every run of the plan, checked before any starts."""
    content = read_toml(path)
    title, grids = content.pop("title", path.stem), content.pop("grid", None)
    tables = grids and isinstance(grids, list) and all(isinstance(grid, dict) for grid in grids)
    if content or not tables or not isinstance(title, str):
        raise ExplainkitError(
            f"{path.name} must hold [[grid]] tables, and at most a title besides."
        )
    cells: dict[tuple[str, str], Cell] = {}
    for number, grid in enumerate(grids, 1):
        try:
            _check(grid)
            cells |= {(cell.configuration, cell.label): cell for cell in _expand(grid)}
        except ExplainkitError as error:
            raise ExplainkitError(f"{path.name}, grid {number}: {error}") from error
    return Plan(title, list(cells.values()))


def _expand(grid: dict[str, Any]) -> Iterator[Cell]:
    axes = {key: _many(grid.get(key, default)) for key, default in _AXES.items()}
    swept = grid.get("set", {}) | ({"epochs": grid["epochs"]} if "epochs" in grid else {})
    sweeps = [dict(zip(swept, row, strict=True)) for row in product(*map(_many, swept.values()))]
    explainers = explainer_names(grid["explainers"], True) if "explainers" in grid else None
    scoring = explainers, grid.get("limit"), grid.get("label", "")
    for spelling in _many(grid["datasets"]):
        dataset = benchmark_name(spelling) or spelling
        for option in grid.get("data", {}):
            if option not in (valid := option_names(dataset)):
                raise unknown_name(f"data option of {dataset}", option, valid)
        biases = [{"bias": float(b)} for b in axes["bias"]] if dataset == "spmotif" else [{}]
        for bias, backbone, preset, method, settings, seed in product(
            biases, axes["backbone"], axes["preset"], _many(grid["methods"]), sweeps, axes["seeds"]
        ):
            data = bias | grid.get("data", {})
            if method == FOREST:
                yield Cell(method, dataset, seed, "", "", {}, data)
                continue
            checked = _checked_settings(method, backbone, settings)
            yield Cell(method, dataset, seed, preset, backbone, checked, data, *scoring)


def _checked_settings(method: str, backbone: str, settings: dict[str, Any]) -> dict[str, Any]:
    kind = METHODS.get(method).Config
    try:
        kind.check_values({"backbone": backbone})
        checked: dict[str, Any] = kind.check_values(settings)
    except ExplainkitError as error:
        raise ExplainkitError(f"for {method}: {error}") from error
    return checked


def _check(grid: dict[str, Any]) -> None:
    for key in grid:
        if key not in _KEYS:
            raise unknown_name("grid key", key, _KEYS)
    for key in ("methods", "datasets"):
        if key not in grid:
            raise ExplainkitError(f"There are no {key}. Add a list of them.")
    for key, (kind, wanted) in (_KINDS | _SINGLE_KINDS).items():
        values = [] if key not in grid else _many(grid[key]) if key in _KINDS else [grid[key]]
        if any(isinstance(value, bool) or not isinstance(value, kind) for value in values):
            raise ExplainkitError(f"`{key}` must be {wanted}.")
    for key, value in (grid | grid.get("set", {})).items():
        if value == []:
            raise ExplainkitError(f"`{key}` is an empty list, so nothing would run. Add a value.")
    for preset in _many(grid.get("preset", [])):
        if preset not in PRESETS:
            raise unknown_name("preset", preset, PRESETS)
    for method in _many(grid["methods"]):
        if method != FOREST and method not in METHODS:
            raise unknown_name("method", method, [*METHODS.names(), FOREST])
    for key, table in (("backbone", "set"), ("bias", "data")):
        if key in grid.get(table, {}):
            raise ExplainkitError(f"`{key}` is a key of the grid. Move it out of `{table}`.")
    if "epochs" in grid and "epochs" in grid.get("set", {}):
        raise ExplainkitError("`epochs` is given twice. Take it out of `set`.")
    for key, value in grid.get("data", {}).items():
        if isinstance(value, list) and key not in LIST_OPTIONS:
            raise ExplainkitError(f"`data` is not swept. Give each `{key}` a grid of its own.")
    if "bias" in grid and "spmotif" not in map(benchmark_name, _many(grid["datasets"])):
        raise ExplainkitError("Only spmotif has a bias. Leave out `bias`.")
    if isinstance(seed := grid.get("seeds"), int) and seed > 1:
        log.warning("seeds = %d is one run, with that seed. For several, give a list.", seed)
    if not all(0 <= bias <= 1 for bias in _many(grid.get("bias", []))):
        raise ExplainkitError("`bias` is a probability. Give numbers from 0 to 1.")
    if grid.get("limit", 1) < 1:
        raise ExplainkitError("`limit` counts graphs. Give 1 or more.")


def _many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
