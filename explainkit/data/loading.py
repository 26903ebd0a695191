"""One door for all data: a benchmark's name, a path, or Python objects."""

import inspect
import math
import os
import re
from contextlib import suppress
from dataclasses import fields, replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from explainkit import files
from explainkit.data.assemble import assemble
from explainkit.data.cells import present
from explainkit.data.columns import conventional_labels
from explainkit.data.dataset import Dataset
from explainkit.data.entries import Entries, Reading
from explainkit.data.named import DATASETS, benchmark_name
from explainkit.data.options import DataOptions, given
from explainkit.data.readers import read_path
from explainkit.data.readers.objects import read_objects
from explainkit.data.readers.source import Source
from explainkit.errors import ExplainkitError, listed, log, unknown_name


def load_dataset(data: Any, *, data_dir: files.PathLike | None = None, **options: Any) -> Dataset:
    """Read labelled data and split it for training.

    Args:
        data: a benchmark's name; the path of a file or folder; a pandas frame; or a list of SMILES,
            RDKit molecules, networkx graphs or PyTorch Geometric `Data`.
        data_dir: where benchmarks are looked for first; `EXPLAINKIT_DATA` by default.
        options: `bias=` for spmotif, and the command line's data options, such as
            `label_column=`. `labels=` gives one label, or one list of them, for each list item.
    """
    options = given(options)
    if isinstance(data, Dataset):
        _refuse_options(data.name, options, ())
        return data
    if name := named(data):
        return load_named(name, data_dir, options)
    entries, parsed = open_entries(data, options, None)
    return replace(assemble(entries, parsed, make_splits=True), recipe=_recipe(data, options))


def load_for_model(
    data: Any, reading: Reading, data_dir: files.PathLike | None, options: dict[str, Any]
) -> Dataset:
    """Read data as a trained model needs it. Labels are optional, and no split is made."""
    if isinstance(data, Dataset) or named(data):
        return _for_model(load_dataset(data, data_dir=data_dir, **options), reading)
    entries, parsed = open_entries(data, given(options), reading)
    return assemble(entries, parsed, make_splits=False)


def named(data: Any) -> str | None:
    """The benchmark that `data` names, if it names one."""
    return benchmark_name(data) if isinstance(data, str) else None


def option_names(data: str) -> list[str]:
    """The options that a benchmark, or else a file, takes."""
    if data not in DATASETS:
        return [entry.name for entry in fields(DataOptions)]
    parameters = inspect.signature(DATASETS.get(data)).parameters
    return [key for key in parameters if key not in ("name", "data_dir")]


def load_named(name: str, data_dir: files.PathLike | None, options: dict[str, Any]) -> Dataset:
    loader = DATASETS.get(name)
    parameters = inspect.signature(loader).parameters
    supplied = {"name": name, "data_dir": files.data_dir(data_dir)}
    own = {key: parameters[key].default for key in option_names(name)}
    _refuse_options(name, options, tuple(own))
    for key, value in options.items():
        if isinstance(own[key], Real) and not isinstance(value, Real):
            raise ExplainkitError(f"The {key} of {name} cannot be {value!r}. Give a number.")
    values = own | options
    if "truth_smarts" in values:
        patterns = values["truth_smarts"]
        values["truth_smarts"] = [patterns] if isinstance(patterns, str) else list(patterns)
    dataset = loader(**values, **{key: supplied[key] for key in supplied if key in parameters})
    plain = {
        key: value.item() if hasattr(value, "item") else value for key, value in values.items()
    }
    recipe: dict[str, Any] = {"name": name, "options": plain}
    if "data_dir" in parameters and (folder := files.data_dir(data_dir)):
        recipe["data_dir"] = str(folder.resolve())
    return replace(dataset, recipe=recipe)


def open_entries(
    data: Any, options: dict[str, Any], reading: Reading | None
) -> tuple[Entries, DataOptions]:
    """The user's own data, ready to be read row by row. `reading` is None for training."""
    options = dict(options)
    labels = options.pop("labels", None)
    if "bias" in options:
        raise ExplainkitError("Only spmotif has a bias. Leave out --bias.")
    parsed = DataOptions.from_values(options)
    if isinstance(data, str | os.PathLike):
        if labels is not None:
            raise ExplainkitError("labels= goes with a list. For a file, give label_column=.")
        source = read_path(_existing(data), parsed, reading.features if reading else None)
    else:
        source = read_objects(data, labels)
    if reading is None:
        return Entries(source, parsed, Reading(), None), parsed

    inherited = {
        key: value
        for key, value in reading.options.items()
        if key in ("censored", "truth_smarts")
        or (
            key in ("smiles_column", "id_column", "truth_column", "group_column")
            and value in source.columns
        )
    }
    if "truth_column" in options or source.kind == "graphs":
        inherited.pop("truth_smarts", None)
    parsed = DataOptions.from_values(inherited | options)
    names = list(reading.task.names) if reading.task else []
    entries = Entries(source, parsed, reading, names)
    if names and not entries.columns.labels and (labels is not None or reading.foreign):
        guessed = _likely_labels(source, parsed, reading, len(names))
        if len(guessed) == len(names):
            log.info("%s: the labels are taken from %s.", source.name, listed(map(repr, guessed)))
            entries.columns = replace(entries.columns, labels=guessed)
    return entries, parsed


def _likely_labels(source: Source, options: DataOptions, reading: Reading, tasks: int) -> list[str]:
    """For a model whose tasks match no column: those named like labels, or else two-valued ones."""
    guessed = conventional_labels(source.columns)
    if len(guessed) == tasks or not (reading.task and reading.task.is_binary):
        return guessed
    with suppress(ExplainkitError):
        guessed = Entries(source, options, reading, None).columns.labels
    rows = list(islice(source.rows(), 200))
    values = (present(row.fields.get(name, "") for row in rows) for name in guessed)
    return guessed if all(len(set(each)) <= 2 for each in values) else []


def _for_model(dataset: Dataset, reading: Reading) -> Dataset:
    """A benchmark's graphs, with its labels if they are the ones that the model predicts."""
    scheme = reading.features.scheme if reading.features else None
    if reading.featuriser and dataset.features.scheme == "ogb" != scheme:
        from explainkit.data.molecules import featurised_again

        dataset = featurised_again(dataset, reading.featuriser)
    if reading.features is not None:
        reading.features.check(dataset.graphs, dataset.name)
    task, own = reading.task, dataset.task
    if task is None:
        return dataset
    alike = own is not None and (own.kind, own.outputs) == (task.kind, task.outputs)
    if (
        own
        and alike
        and (reading.foreign or (own.names, own.classes) == (task.names, task.classes))
    ):
        return dataset
    if own is not None:
        log.warning("The labels of %s are not the ones that the model predicts.", dataset.name)
    y = dataset.graphs.y.new_full((len(dataset), len(task.names)), math.nan)
    records = [replace(record, truth=None, edge_truth=None) for record in dataset.records]
    return replace(dataset, graphs=replace(dataset.graphs, y=y), task=None, records=records)


def _existing(data: files.PathLike) -> Path:
    path = Path(data).expanduser()
    if os.path.exists(path):
        return path
    if path.suffix or len(path.parts) > 1:
        raise ExplainkitError(f"There is no file or folder at {path}. Check the path.")
    problem = unknown_name("file or data set", str(data), DATASETS.names())
    hint = (
        " A SMILES goes in a list, or after --smiles." if re.search(r"[A-Z=(]", str(data)) else ""
    )
    raise ExplainkitError(f"{problem}{hint}")


def _recipe(data: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(data, str | os.PathLike):
        return {}
    plain = given(vars(DataOptions.from_values(options)))
    return {"path": str(Path(data).expanduser().resolve()), "options": plain}


def _refuse_options(name: str, options: dict[str, Any], valid: tuple[str, ...]) -> None:
    if unwanted := [f"--{key.replace('_', '-')}" for key in options if key not in valid]:
        raise ExplainkitError(f"{name} does not take {listed(unwanted)}. Leave it out.")
