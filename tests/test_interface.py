"""The public interface against its pinned copy. An entry may be added, but never changed."""

import dataclasses
import inspect
import json

import typer

import explainkit
from explainkit.cli.commands import app
from explainkit.data.named import DATASETS
from explainkit.explainers import EXPLAINERS
from explainkit.methods import METHODS
from explainkit.zoo import manifest
from tests.helpers import ROOT


def parameters(function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position} " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        yield place + str(each.replace(annotation=each.empty))


def members(thing):
    if inspect.isfunction(thing):
        return [*parameters(thing)]
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    public = [name for name in vars(thing) if not name.startswith("_")]
    return sorted({*public, *(field.name for field in fields)})


def options(command):
    for each in command.params:
        kind = "..." * bool(each.multiple or each.nargs < 0)
        default = "" if each.default is None else f"={each.default}"
        yield each.opts[0] + kind + default


def interface():
    commands = typer.main.get_command(app).commands
    return {
        **{name: members(getattr(explainkit, name)) for name in explainkit.__all__},
        **{f"explainkit {name}": [*options(command)] for name, command in commands.items()},
        "methods": [*METHODS.names()],
        "settings": sorted(
            {key for m in METHODS.names() for key in METHODS.get(m).Config.summaries()}
        ),
        "datasets": [*DATASETS.names()],
        "explainers": [*EXPLAINERS.names()],
        "zoo": [*manifest()],
    }


def test_nothing_that_was_offered_has_changed_and_all_that_is_offered_is_pinned():
    pinned = json.loads((ROOT / "tests/fixtures/interface.json").read_text())
    before, now = (
        {(k, x) for k, v in side.items() for x in ("", *v)} for side in (pinned, interface())
    )
    assert not before - now, "programs rely on these"
    assert not now - before, "add these to tests/fixtures/interface.json"
