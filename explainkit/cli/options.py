"""Options that several commands share, declared once as groups."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer


def option(panel: str | None, text: str, *flags: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, metavar=metavar)


def _file(text: str, metavar: str = "NAME") -> Any:
    return option("Reading your data (inferred where there is no doubt)", text, metavar=metavar)


def _own(text: str, metavar: str) -> Any:
    return option("Your own model, given as FILE.py:FUNCTION", text, metavar=metavar)


@dataclass
class Machine:
    device: Annotated[str, option("Machine", "auto, cpu or cuda.", metavar="NAME")] = "auto"
    data_dir: Annotated[
        Path | None,
        option("Machine", "Benchmark data folder; also EXPLAINKIT_DATA.", metavar="DIR"),
    ] = None
    plugin: Annotated[
        list[Path] | None,
        option("Machine", "Python file that registers methods or explainers.", metavar="FILE.py"),
    ] = None


@dataclass
class DataFlags:
    bias: Annotated[float | None, option(None, "spmotif's bias, 0 to 1; 0.9 by default.")] = None
    smiles_column: Annotated[str | None, _file("The column of SMILES.")] = None
    label_column: Annotated[list[str] | None, _file("A label; repeat for several tasks.")] = None
    id_column: Annotated[str | None, _file("The column that names each row.")] = None
    split_column: Annotated[str | None, _file("The column of train, valid and test.")] = None
    truth_column: Annotated[str | None, _file("The column of true node numbers, from 0.")] = None
    truth_smarts: Annotated[
        list[str] | None, _file("A pattern whose atoms are the truth; repeatable.", "SMARTS")
    ] = None
    group_column: Annotated[str | None, _file("Groups for the report's shortcut audit.")] = None
    positive_label: Annotated[str | None, _file("The positive one of two classes.")] = None
    task: Annotated[str | None, _file("binary, multiclass, multilabel or regression.", "KIND")] = (
        None
    )
    censored: Annotated[str | None, _file("For values such as >10: drop or bound.", "RULE")] = None
    decimal: Annotated[str | None, _file("The decimal mark: point or comma.", "MARK")] = None
    sheet: Annotated[str | None, _file("The sheet of a workbook.")] = None
    encoding: Annotated[str | None, _file("The text encoding, such as cp1251.")] = None


@dataclass
class Input:
    data: Annotated[
        str | None,
        # Some releases of Typer would otherwise name the flag after its metavar.
        option(
            None,
            "A file, folder or data set; else the model's test split.",
            "--data",
            metavar="DATA",
        ),
    ] = None
    smiles: Annotated[
        list[str] | None, option(None, "A molecule; repeat for several.", metavar="S")
    ] = None
    split: Annotated[str | None, option(None, "train, valid, test or all.", metavar="NAME")] = None


@dataclass
class OwnModel:
    weights: Annotated[Path | None, _own("Its saved state dict.", "FILE")] = None
    features: Annotated[
        str | None, _own("How it encodes molecules: ogb, pyg or FILE.py:FUNCTION.", "SCHEME")
    ] = None
    output: Annotated[
        str | None, _own("What it returns: logits, log_probabilities or probabilities.", "KIND")
    ] = None
    output_key: Annotated[str | None, _own("The prediction's place in a tuple or dict.", "KEY")] = (
        None
    )
    embedding: Annotated[str | None, _own("The module that embeds the nodes.", "MODULE")] = None
    classes: Annotated[str | None, _own("Names of classes 0, 1, ... in your labels.", "A,B")] = None


@dataclass
class Explaining:
    explainers: Annotated[
        str | None, option(None, "Names from `list explainers`, or all.", metavar="A,B")
    ] = None
    target: Annotated[str | None, option(None, "The class to explain.", metavar="CLASS")] = None
    target_task: Annotated[
        str | None, option(None, "The task to explain, by name or number.", metavar="TASK")
    ] = None
    limit: Annotated[int | None, option(None, "How many graphs to explain.", metavar="N")] = None
    budget: Annotated[
        list[str] | None,
        option(None, "Steps, samples or epochs of a slow explainer; repeatable.", metavar="NAME=N"),
    ] = None
    seed: Annotated[int, option(None, "Seed of samples and random explainers.", metavar="N")] = 0


@dataclass
class Workers:
    workers: Annotated[
        int | None, option("Machine", "Local runs at a time; one per core by default.", metavar="N")
    ] = None
    threads: Annotated[
        int | None,
        option("Machine", "Threads of each run; 1 unless --workers leaves more.", metavar="N"),
    ] = None
    ray_address: Annotated[
        str | None, option("Machine", "Run on this Ray cluster: HOST:PORT.", metavar="ADDRESS")
    ] = None
    gpu_share: Annotated[
        float | None,
        option(
            "Machine",
            "The part of a GPU that a run on Ray asks for; 0.5 by default.",
            metavar="SHARE",
        ),
    ] = None


_GROUPS = (Machine, DataFlags, Input, OwnModel, Explaining, Workers)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's group parameters as options of their own."""
    declared = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in declared if p.annotation in _GROUPS}
    flat = []
    for parameter in declared:
        group = groups.get(parameter.name)
        flat += list(inspect.signature(group).parameters.values()) if group else [parameter]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{entry.name: values.pop(entry.name) for entry in fields(group)})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
