"""Opening a model: a checkpoint, one of the zoo, or the user's own code with its weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from explainkit import zoo
from explainkit.data.options import given
from explainkit.errors import ExplainkitError, first_line, listed, log
from explainkit.files import PathLike
from explainkit.models.base import Model
from explainkit.models.trained import TrainedModel
from explainkit.models.zoo_model import ZooModel
from explainkit.runtime import resolve_device
from explainkit.training.checkpoint import read_checkpoint, read_tensors
from explainkit.user_code import is_code_reference, load_function

_STATE_KEYS = ("state_dict", "model_state_dict", "model")


def load(
    model: PathLike, *, device: str = "auto", weights: PathLike | None = None, **wrap_options: Any
) -> Model:
    """Open a checkpoint or `zoo:NAME`, which runs no code; or run and build `FILE.py:FUNCTION`.

    For the latter, `weights` is a saved state dict and `wrap_options` are those of `wrap`.
    """
    target, wrap_options = resolve_device(device), given(wrap_options)
    if is_code_reference(str(model)):
        return _build(str(model), weights, device, wrap_options)
    if str(model).endswith(".py"):
        raise ExplainkitError(f"Name the function that builds the model, as in {model}:build.")
    if extra := [*wrap_options, *(["weights"] if weights else [])]:
        options = listed(f"--{name.replace('_', '-')}" for name in extra)
        raise ExplainkitError(f"A checkpoint knows its own {options}. Leave that out.")
    if isinstance(model, str) and model.startswith(zoo.PREFIX):
        return ZooModel(model.removeprefix(zoo.PREFIX), target)
    path = Path(model).expanduser()
    if not path.exists() and str(model) in zoo.manifest():
        raise ExplainkitError(f"There is no file {model}. Did you mean {zoo.PREFIX}{model}?")
    checkpoint = read_checkpoint(path)
    if not checkpoint.state.finished:
        log.warning("%s is from an unfinished run; `train --resume` completes it.", path.name)
    return TrainedModel(checkpoint, target, path)


def as_model(model: Model | PathLike) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return load(model)
    raise ExplainkitError(
        f"A {type(model).__name__} cannot be explained as it is. Pass it through explainkit.wrap."
    )


def _build(reference: str, weights: PathLike | None, device: str, options: dict[str, Any]) -> Model:
    from explainkit.models.wrapped import wrap

    if "task" not in options:
        raise ExplainkitError(
            "Say what the model predicts with --task binary, multiclass, multilabel or regression."
        )
    build = load_function(reference)
    try:
        module = build()
    except Exception as error:
        raise ExplainkitError(
            f"{reference} failed: {first_line(error)}. It must return a model when called."
        ) from error
    if weights is None:
        log.warning(
            "No --weights were given, so the model is explained as %s builds it.", reference
        )
    elif isinstance(module, nn.Module):
        _load_weights(module, Path(weights))
    if isinstance(features := options.get("features"), str) and is_code_reference(features):
        options["features"] = load_function(features)
    return wrap(module, device=device, **options)


def _load_weights(module: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise ExplainkitError(f"There are no weights at {path}. Check --weights.")
    state = read_tensors(path)
    if isinstance(state, Mapping):
        state = next((state[k] for k in _STATE_KEYS if isinstance(state.get(k), Mapping)), state)
    if not isinstance(state, Mapping) or not any(isinstance(v, Tensor) for v in state.values()):
        raise ExplainkitError(f"{path} holds no state dict. Save `model.state_dict()`.")
    # Data-parallel, compiled and Lightning models put their own prefix before every key.
    for prefix in ("module.", "_orig_mod.", "model."):
        if all(key.startswith(prefix) for key in state) and set(state) != set(module.state_dict()):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split()[5:])[:240]
        raise ExplainkitError(
            f"{path.name} does not fit the model: {detail} Build it with the sizes of training."
        ) from error
