"""From options to the arguments of the Python functions."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explainkit.cli.options import DataFlags, Explaining, Input, Machine, OwnModel
from explainkit.errors import ExplainkitError
from explainkit.explainers import explainer_names
from explainkit.files import check_not_input, check_writable
from explainkit.user_code import is_code_reference, run_file

if TYPE_CHECKING:
    from explainkit.models.base import Model

_PATH_OPTIONS = ("--data", "--out", "--json", "--weights", "--features", "--plugin", "--data-dir")


def load_plugins(files: Sequence[Path] | None) -> None:
    for file in files or ():
        run_file(file)


def key_values(pairs: Sequence[str] | None, flag: str) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise ExplainkitError(f"{flag} {pair} has no value. Write it as {flag} NAME=VALUE.")
        values[key.strip()] = value.strip().strip("\"'")
    return values


def output_path(
    out: Path | None, references: Sequence[str], source: Input, own: OwnModel
) -> Path | None:
    if out is None or str(out) == "-":
        return None
    files = [text.rpartition(":")[0] if is_code_reference(text) else text for text in references]
    if out.suffix in (".pt", ".pth", ".ckpt"):
        raise ExplainkitError(f"{out} is a checkpoint's name. Give another --out.")
    check_not_input(path := check_writable(out), source.data, own.weights, *files)
    return path


def open_models(
    references: Sequence[str], machine: Machine, own: OwnModel, flags: DataFlags
) -> list["Model"]:
    from explainkit.models.loading import load
    from explainkit.runtime import tune_process

    tune_process()
    options = asdict(own) | {"task": flags.task}
    options["classes"] = own.classes and [_label(word) for word in own.classes.split(",")]
    any_code = any(map(is_code_reference, references))
    for_checkpoints = {} if any_code else options | {"task": None}
    return [
        load(
            text, device=machine.device, **(options if is_code_reference(text) else for_checkpoints)
        )
        for text in references
    ]


def open_model(
    reference: str, machine: Machine, own: OwnModel, flags: DataFlags, out: Path | None = None
) -> "Model":
    (model,) = open_models([reference], machine, own, flags)
    if out:
        check_not_input(out, *model.source_files())
    return model


def _label(word: str) -> int | str:
    return int(word) if word.strip().removeprefix("-").isdecimal() else word.strip()


def chosen_data(source: Input, flags: DataFlags) -> tuple[Any, dict[str, Any]]:
    """The data, and the options that say how to read it."""
    if source.data and source.smiles:
        raise ExplainkitError("Both --data and --smiles were given. Choose one.")
    # The task is the model's by now, whether a checkpoint knew it or --task gave it.
    return source.smiles or source.data, asdict(flags) | {"task": None}


def data_arguments(source: Input, machine: Machine, flags: DataFlags) -> dict[str, Any]:
    data, options = chosen_data(source, flags)
    return {"data": data, "split": source.split, "data_dir": machine.data_dir, **options}


def explaining_arguments(explaining: Explaining) -> dict[str, Any]:
    explainer_names(explaining.explainers, has_rationale=True)
    values = asdict(explaining)
    texts = values.pop("budget") or []
    if len(texts) == 1 and texts[0].isdecimal():
        return values | {"budgets": int(texts[0])}
    budgets = key_values(texts, "--budget")
    return values | {"budgets": {k: int(v) if v.isdecimal() else 0 for k, v in budgets.items()}}


def shareable_command(references: Sequence[str]) -> str:
    """The command that is running, with each path cut down to its last part."""
    words, previous = ["explainkit"], ""
    for word in sys.argv[1:]:
        flag, equals, value = word.partition("=")
        if equals and flag in _PATH_OPTIONS:
            words.append(f"{flag}={_last_part(flag, value)}")
        elif previous in _PATH_OPTIONS or word in references:
            words.append(_last_part(previous, word))
        else:
            words.append(word)
        previous = word
    return shlex.join(words)


def _last_part(flag: str, path: str) -> str:
    # A folder's own name may be the user's.
    return "DIR" if flag == "--data-dir" else os.path.basename(os.path.normpath(path))
