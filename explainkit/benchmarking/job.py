"""One run of a plan on a worker, from its data to its line of results."""

import logging
import pickle
import tempfile
import time
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from explainkit.api import evaluate
from explainkit.benchmarking.forest import forest_figures
from explainkit.benchmarking.keys import source_hash
from explainkit.benchmarking.plan import FOREST, Cell
from explainkit.benchmarking.store import Line
from explainkit.data.dataset import Dataset
from explainkit.errors import ExplainkitError, first_line, log
from explainkit.runtime import hardware, tune_process
from explainkit.training.run import preset_values, train

_EXPLAINER_FIGURES = (
    *("graphs", "precision_at_5", "node_auc", "node_auc_union", "edge_auc", "edge_auc_pooled"),
    "pearson",
)


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the data, so that it reads no file of the driver's."""

    cell: Cell
    device: str
    threads: int
    keep_checkpoint: bool = False
    source: str = field(default_factory=source_hash)


def run_job(job: Job, pickled_data: bytes) -> Line:
    """The run's figures, with its `checkpoint` as bytes if it is wanted; or else its `error`."""
    if source_hash() != job.source:
        return {"error": "The worker's explainkit differs from the command's. Install the same."}
    torch.set_num_threads(job.threads)
    tune_process()
    log.setLevel(logging.ERROR)
    try:
        dataset, started = pickle.loads(pickled_data), time.process_time()
        if job.cell.method == FOREST:
            figures = forest_figures(dataset, job.cell.seed)
        else:
            figures = _figures(job, dataset)
        return figures | {"cpu_seconds": time.process_time() - started}
    except (Exception, SystemExit) as error:
        return failure(error)


def failure(error: BaseException) -> Line:
    if isinstance(error, ExplainkitError):
        return {"error": str(error)}
    trace = "".join(traceback.format_exception(error))
    return {"error": f"{type(error).__name__}: {first_line(error)}", "traceback": trace}


def described(cell: Cell) -> Line:
    """The start of a run's line."""
    line = asdict(cell) | {"bias": cell.data.get("bias")}
    return line | {"explainers": {}}


def _figures(job: Job, dataset: Dataset) -> Line:
    cell = job.cell
    model = train(
        cell.method,
        dataset,
        preset=cell.preset,
        backbone=cell.backbone,
        seed=cell.seed,
        settings=cell.settings,
        device=job.device,
    )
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
    line = {
        "metric": model.task.metric,
        "valid": model.history[best]["valid"],
        "split": figures["split"],
        "prediction": figures["prediction"],
        "explainers": explainers,
        "best_feature": feature and {k: feature[k] for k in ("name", "precision_at_5", "node_auc")},
        "declined": figures["declined"],
        "verdict": figures["verdict"]["best"],
        "best_epoch": best + 1,
        "epochs": len(model.history),
        "preset_epochs": preset_values(cell.method, dataset, cell.preset).get("epochs"),
        "config": run.config,
        "versions": run.versions,
        "hardware": hardware(model.device),
    }
    if job.keep_checkpoint:
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.pt"))
            line["checkpoint"] = path.read_bytes()
    return line
