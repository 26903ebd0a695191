"""Write docs/reference.md from the commands' and the functions' own declarations.

python docs/reference.py [--check]
"""

import inspect
import re
import sys
from pathlib import Path

import typer

import explainkit
from explainkit.cli.commands import app

INTRODUCTION = """<!-- Written by docs/reference.py. Edit the help texts and docstrings instead. -->

# Reference

The commands, their options and [output keys](data.md#outputs), and the Python names below stay
compatible. Everything else is internal. Results go to stdout unless there is an `--out`. Progress
and warnings go to stderr, or in Python to the `explainkit` logger.

| Variable | Meaning |
| --- | --- |
| `EXPLAINKIT_DATA` | A folder of benchmark data, which is only read |
| `EXPLAINKIT_CACHE` | Where downloads and derived data go |
| `EXPLAINKIT_MAX_...` | Raises one of the [limits on input](data.md) |
| `EXPLAINKIT_CUDA_GRAPHS` | 0 stops a GPU from [replaying](performance.md) training steps |
| `EXPLAINKIT_TRACEBACK` | If set, an error shows where it arose |
"""
GRAPHS = """`graphs` is a batch of G graphs with N nodes and E directed edges. It has `x`, `y`,
`edge_index`, `edge_attr`, `graph_of_node`, `graph_of_edge`, `sizes`, `in_degree`, `num_nodes`,
`num_edges`, `sum_nodes(values)` and `mean_nodes(values)`. A method has `config`, `features`,
`epoch`, and `task` with `outputs` and `loss(logits, y)`.
"""


def option_table(options: list) -> str:
    rows = ["| Option | Meaning |", "| --- | --- |"]
    for option in options:
        value = "" if option.is_flag else f" {option.metavar or 'X'}"
        plain = option.is_flag or option.default is None
        default = "" if plain else f" Default: `{option.default}`."
        rows.append(f"| `{option.opts[0]}{value}` | {option.help}{default} |")
    return "\n".join(rows)


def commands() -> list[str]:
    parts, shared = ["## Commands"], {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        panels = {}
        for option in options:
            repeated = option.rich_help_panel and name != "benchmark"
            panels.setdefault(option.rich_help_panel if repeated else None, []).append(option)
        parts += [f"### `explainkit {' '.join([name, *(a.metavar for a in arguments)])}`"]
        parts += [command.help, "\n".join(f"- `{a.metavar}`: {a.help}" for a in arguments)]
        parts += [option_table(panels.pop(None))]
        if panels:
            groups = [re.split(r" \(|,", title)[0] for title in panels]
            parts.append(f"It also takes the options under {', '.join(f'*{g}*' for g in groups)}.")
        shared |= panels
    return parts + [
        part for title, each in shared.items() for part in (f"### {title}", option_table(each))
    ]


def call(name: str, function: object) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def hooks() -> str:
    rows = [GRAPHS, "| To override or call | Meaning |", "| --- | --- |"]
    for name in vars(explainkit.Method):
        member = getattr(explainkit.Method, name)
        if inspect.isroutine(member) and member.__doc__ and not name.startswith("_"):
            rows.append(f"| {call(name, member)} | {' '.join(member.__doc__.split())} |")
    return "\n".join(rows)


def python_names() -> list[str]:
    parts = ["## Python"]
    for name in sorted(explainkit.__all__, key=lambda name: (name[0].isupper(), name)):
        member = getattr(explainkit, name)
        parts.append(f"### `explainkit.{name}`")
        text = inspect.getdoc(member)
        if inspect.isfunction(member):
            parts.append(call(name, member))
        prose, *details = re.split(r"\n\n(?=[A-Z][\w ]+:\n)", text, maxsplit=1)
        parts += [prose, *(f"```\n{each}\n```" for each in details)]
        if member is explainkit.Method:
            parts.append(hooks())
    return [
        *parts[:1],
        inspect.getdoc(explainkit.api).partition("\n\n")[2],
        *parts[1:],
    ]


if __name__ == "__main__":
    page = Path(__file__).with_suffix(".md")
    content = "\n\n".join([INTRODUCTION.rstrip(), *commands(), *python_names()]) + "\n"
    if "--check" not in sys.argv:
        page.write_text(content, "utf-8")
    elif page.read_text("utf-8") != content:
        sys.exit(f"{page} is out of date. Run: make docs")
