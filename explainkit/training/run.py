"""A training run: from names and settings to a checkpoint that is saved after every epoch."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from explainkit.data.dataset import Dataset
from explainkit.data.loading import load_dataset
from explainkit.errors import ExplainkitError, listed, log, unknown_name
from explainkit.files import PathLike, check_not_input, check_writable, read_toml
from explainkit.methods import METHODS
from explainkit.methods.presets import PRESETS, Setting
from explainkit.models.trained import TrainedModel, build_method
from explainkit.runtime import resolve_device
from explainkit.training.checkpoint import Checkpoint, library_versions, read_checkpoint
from explainkit.training.loop import Diverged, TrainingState, fit


def train(
    method: str,
    data: Any,
    *,
    preset: str = "tuned",
    backbone: str | None = None,
    seed: int = 0,
    epochs: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    device: str = "auto",
    data_dir: PathLike | None = None,
    **data_options: Any,
) -> TrainedModel:
    """Train a method, and return it at its best epoch on the validation split.

    Args:
        data, data_options: as for `load_dataset`.
        config: a TOML file of settings, which override the preset's.
        settings: override that file's. `backbone` and `epochs` override these.
        out: where the checkpoint is saved after every epoch; nowhere by default.
        resume: go on from the checkpoint at `out`, if there is one.
        force: replace the checkpoint at `out`.
    """
    kind = METHODS.get(method)
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    shortcuts = {"backbone": backbone, "epochs": epochs}
    overrides = (read_toml(config) if config else {}) | dict(settings or {})
    overrides |= {key: value for key, value in shortcuts.items() if value is not None}
    kind.Config.check_values(overrides)
    target = resolve_device(device)
    path, earlier = _destination(out, data, resume, force)

    dataset = load_dataset(data, data_dir=data_dir, **data_options)
    checkpoint = _new_checkpoint(method, dataset, preset, overrides, int(seed), target)
    if earlier:
        _check_same_run(earlier, checkpoint, path)
        checkpoint.state = earlier.state
        done = "is complete" if earlier.state.finished else "resumes"
        log.info("The run in %s %s after epoch %d.", path, done, len(earlier.state.history))
    if not checkpoint.state.finished:
        log.info("%s", _announcement(checkpoint, dataset, target))
        _fit(checkpoint, dataset, target, path)
    return TrainedModel(checkpoint, target, path, dataset)


def preset_values(method: str, dataset: Dataset, preset: str) -> dict[str, Any]:
    """The settings that a preset gives to a method on labelled data."""
    task, y = dataset.task, dataset.graphs.y[dataset.splits["train"]]
    assert task is not None
    setting = Setting(
        preset,
        dataset.domain,
        dataset.recipe.get("name", ""),
        len(y),
        positive_share=float(y.nanmean()) if task.is_binary else 0.0,
        regression=task.kind == "regression",
        tasks=len(task.names),
    )
    return METHODS.get(method).preset(setting)


def _fit(checkpoint: Checkpoint, dataset: Dataset, device: torch.device, path: Path | None) -> None:
    method = build_method(checkpoint, checkpoint.seed).to(device)
    train, valid = (method.prepare(dataset.split(s).graphs).to(device) for s in ("train", "valid"))

    def save(_: TrainingState) -> None:
        if path:
            checkpoint.save(path)

    try:
        fit(method, train, valid, checkpoint.seed, checkpoint.state, save)
    except Diverged as error:
        kept = f"{path} holds the best model so far" if checkpoint.state.history and path else None
        raise ExplainkitError(
            f"Training stopped: {error}; {kept or 'no checkpoint was written'}. "
            "Try a lower --set learning_rate=."
        ) from error


def _destination(
    out: PathLike | None, data: Any, resume: bool, force: bool
) -> tuple[Path | None, Checkpoint | None]:
    if resume and (force or out is None):
        raise ExplainkitError("--resume continues the checkpoint at --out, and excludes --force.")
    if out is None:
        return None, None
    path = check_writable(out)
    check_not_input(path, data)
    if path.is_file() and not (resume or force):
        raise ExplainkitError(
            f"{path} already exists. Give --force to replace it, --resume to continue it, "
            "or another --out."
        )
    if resume and not path.is_file():
        log.warning("There is no %s to resume, so training starts from the beginning.", path)
    return path, read_checkpoint(path) if resume and path.is_file() else None


def _new_checkpoint(
    method: str,
    dataset: Dataset,
    preset: str,
    overrides: dict[str, Any],
    seed: int,
    device: torch.device,
) -> Checkpoint:
    kind, task = METHODS.get(method), dataset.task
    if task is None or any(len(dataset.splits.get(s, ())) == 0 for s in ("train", "valid")):
        raise ExplainkitError(
            f"{dataset.name} needs labelled graphs for both training and validation. Add more rows."
        )
    if task.kind == "regression" and kind.no_regression:
        raise ExplainkitError(
            f"{method} cannot do regression: {kind.no_regression}. Use c2r, coco or gsat."
        )
    training = dataset.split("train")
    benchmark = dataset.recipe.get("name", "")
    config = kind.Config.from_values(preset_values(method, dataset, preset) | overrides)
    if config.virtual_node and kind.has_rationale and not getattr(config, "mask_messages", False):
        log.warning("The virtual node gets round %s's mask, so its rationale may mislead.", method)
    neighbours = None
    if dataset.domain == "molecules" and not benchmark:
        from explainkit.data.similarity import stored_neighbours

        neighbours = stored_neighbours(training)
    data = {
        "name": dataset.name,
        "domain": dataset.domain,
        "recipe": dataset.recipe,
        "hash": dataset.content_hash(),
        "splits": {name: index.int() for name, index in dataset.splits.items()},
    }
    task = task.fitted(training.graphs.y, weigh_rare_classes=config.balance_classes)
    versions = library_versions(*(["rdkit"] if dataset.domain == "molecules" else []))
    run = (method, preset, seed, asdict(config), task, dataset.features, data, versions)
    return Checkpoint(*run, device.type, neighbours=neighbours)


def _check_same_run(earlier: Checkpoint, now: Checkpoint, path: Path | None) -> None:
    def identity(run: Checkpoint) -> dict[str, Any]:
        splits = {name: index.tolist() for name, index in run.data["splits"].items()}
        return {"method": run.method, "seed": run.seed, "data": (run.data["hash"], splits)}

    # A setting that is newer than the checkpoint had its default then.
    defaults = asdict(METHODS.get(now.method).Config())
    before, after = identity(earlier) | defaults | earlier.config, identity(now) | now.config
    if changed := [key for key in before if before[key] != after.get(key)]:
        # A newer release's preset may differ even though the command is the same.
        settings = "".join(f"--set {key}={before[key]} " for key in changed if key in now.config)
        raise ExplainkitError(
            f"The run in {path} differs from this one in: {listed(changed)}. "
            f"Repeat its command with {settings}--resume, or start afresh with --force."
        )


def _announcement(checkpoint: Checkpoint, dataset: Dataset, device: torch.device) -> str:
    task = checkpoint.task
    sizes = ", ".join(f"{len(index):,} {name}" for name, index in dataset.splits.items())
    if task.kind == "binary":
        negative, positive = task.classes[0]
        detail = f"positive class {positive}, negative {negative}"
    else:
        detail = listed(task.classes[0] if task.kind == "multiclass" else task.names, 5)
    weights = "; rare classes are weighted" if task.class_weights else ""
    return (
        f"{dataset.name}: {task.kind} ({detail}); {sizes}{weights}.\n"
        f"Training {checkpoint.method} ({checkpoint.preset} preset, seed {checkpoint.seed}) "
        f"on {device} for up to {checkpoint.config['epochs']} epoch(s)."
    )
