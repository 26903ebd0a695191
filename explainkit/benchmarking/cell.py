"""One run of a plan, from training to its line of results."""

import logging
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from explainkit.api import evaluate
from explainkit.benchmarking.plan import Cell
from explainkit.errors import first_line, log
from explainkit.runtime import tune_process
from explainkit.training.run import train
from explainkit.user_code import run_file

_EXPLAINER_FIGURES = (
    *("graphs", "precision_at_5", "node_auc", "node_auc_union", "edge_auc", "edge_auc_pooled"),
    "pearson",
)


def start_worker(threads: int, plugins: Sequence[Path]) -> None:
    torch.set_num_threads(threads)
    tune_process()
    log.setLevel(logging.ERROR)
    for plugin in plugins:
        run_file(plugin)


def run_cell(cell: Cell, source: str | Path, device: str, data_dir: Path | None) -> dict[str, Any]:
    """The run's figures, or its `error`."""
    line = asdict(cell) | {"bias": cell.data.get("bias")}
    try:
        return line | _figures(cell, source, device, data_dir)
    except Exception as error:
        return line | {"error": f"{type(error).__name__}: {first_line(error)}"}


def _figures(cell: Cell, source: str | Path, device: str, data_dir: Path | None) -> dict[str, Any]:
    started = time.perf_counter()
    model = train(
        cell.method,
        source,
        preset=cell.preset,
        backbone=cell.backbone,
        seed=cell.seed,
        settings=cell.settings,
        device=device,
        data_dir=data_dir,
        **cell.data,
    )
    seconds = time.perf_counter() - started
    default = ["rationale" if model.has_rationale else "random"]
    figures = evaluate(model, explainers=cell.explainers or default, limit=cell.limit)
    run, best = model.checkpoint, model.checkpoint.state.best_epoch
    explainers = {
        name: {key: entry[key] for key in _EXPLAINER_FIGURES if entry[key] is not None}
        | {"node_auc_interval": entry["intervals"].get("node_auc")}
        | {"gain": (entry["faithfulness"] or {}).get("gain")}
        for name, entry in figures["explainers"].items()
    }
    feature = figures["best_feature"]
    return {
        "metric": model.task.metric,
        "valid": model.history[best]["valid"],
        "split": figures["split"],
        "prediction": figures["prediction"],
        "explainers": explainers,
        "best_feature": feature and {k: feature[k] for k in ("name", "precision_at_5", "node_auc")},
        "verdict": figures["verdict"]["best"],
        "best_epoch": best + 1,
        "epochs": len(model.history),
        "train_seconds": seconds,
        "config": run.config,
        "data_hash": run.data["hash"],
        "versions": run.versions,
        "hardware": hardware(model.device),
    }


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = (
            next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
        )
    return f"{name}, {torch.get_num_threads()} thread(s)"
