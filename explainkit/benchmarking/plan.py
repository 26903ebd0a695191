"""A benchmark plan: TOML grids, expanded into single runs."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from explainkit import __version__
from explainkit.data.named import DATASETS, benchmark_name
from explainkit.errors import ExplainkitError, unknown_name
from explainkit.explainers import explainer_names
from explainkit.files import read_toml
from explainkit.methods import METHODS
from explainkit.methods.presets import PRESETS

_AXES = {"seeds": 0, "preset": "tuned", "backbone": "gin", "bias": 0.9}
_KEYS = ("methods", "datasets", *_AXES, "epochs", "set", "data", "explainers", "limit", "label")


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

    def key(self, folders: Sequence[Path], plugins: Sequence[Path]) -> str:
        """Stands for the configuration, the content of the data's files, and the code's version."""
        digest = hashlib.sha256(json.dumps([asdict(self), __version__], sort_keys=True).encode())
        source = self.source(folders)
        files = [] if isinstance(source, str) else [source, *sorted(source.rglob("*"))]
        for file in (*files, *plugins):
            digest.update(file.read_bytes() if file.is_file() else b"")
        return digest.hexdigest()[:16]

    def source(self, folders: Sequence[Path]) -> str | Path:
        """The benchmark's name, or the first of the `folders` that holds the path."""
        if name := benchmark_name(self.dataset):
            return name
        for folder in folders:
            if (path := folder / Path(self.dataset).expanduser()).exists():
                return path
        raise unknown_name("file or data set", self.dataset, DATASETS.names())

    def __str__(self) -> str:
        details = {**self.data, **self.settings, "seed": self.seed}
        words = " ".join(f"{key}={value}" for key, value in details.items())
        return f"{self.method} {self.dataset} {self.preset} {self.backbone} {words}"


def read_plan(path: Path) -> list[Cell]:
    """Every run of the plan, checked before any starts."""
    content = read_toml(path)
    grids = content.get("grid")
    if set(content) != {"grid"} or not isinstance(grids, list):
        raise ExplainkitError(f"{path.name} must hold [[grid]] tables and nothing else.")
    return [cell for grid in grids for cell in _expand(grid)]


def _expand(grid: dict[str, Any]) -> Iterator[Cell]:
    for key in grid:
        if key not in _KEYS:
            raise unknown_name("grid key", key, _KEYS)
    for key in ("methods", "datasets"):
        if not grid.get(key):
            raise ExplainkitError(f"A grid has no {key}. Add a list of them.")
    if not all(isinstance(grid.get(key, {}), dict) for key in ("set", "data")):
        raise ExplainkitError("In a grid, `set` and `data` are tables, as in set = {width = 64}.")
    axes = {key: _many(grid.get(key, default)) for key, default in _AXES.items()}
    swept = grid.get("set", {}) | ({"epochs": grid["epochs"]} if "epochs" in grid else {})
    explainers = explainer_names(grid["explainers"], True) if "explainers" in grid else None
    _check_axes(axes)
    for dataset, method in product(_many(grid["datasets"]), _many(grid["methods"])):
        biases = (
            [{"bias": b} for b in axes["bias"]] if benchmark_name(dataset) == "spmotif" else [{}]
        )
        sweeps = [
            dict(zip(swept, row, strict=True)) for row in product(*map(_many, swept.values()))
        ]
        choices = product(biases, axes["preset"], axes["backbone"], sweeps, axes["seeds"])
        for bias, preset, backbone, settings, seed in choices:
            METHODS.get(method).Config.check_values(settings | {"backbone": backbone})
            data = bias | grid.get("data", {})
            scoring = explainers, grid.get("limit"), grid.get("label", "")
            yield Cell(method, dataset, seed, preset, backbone, settings, data, *scoring)


def _check_axes(axes: dict[str, list[Any]]) -> None:
    for preset in axes["preset"]:
        if preset not in PRESETS:
            raise unknown_name("preset", str(preset), PRESETS)
    if not all(isinstance(seed, int) for seed in axes["seeds"]):
        raise ExplainkitError("A grid's seeds must be whole numbers, as in seeds = [0, 1, 2].")
    if not all(isinstance(bias, int | float) and 0 <= bias <= 1 for bias in axes["bias"]):
        raise ExplainkitError("A grid's bias is a probability. Give numbers from 0 to 1.")


def _many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
