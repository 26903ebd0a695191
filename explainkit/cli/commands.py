"""The commands."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from explainkit import __version__, zoo
from explainkit.cli import arguments, say
from explainkit.cli.options import (
    DataFlags,
    Explaining,
    Input,
    Machine,
    OwnModel,
    Workers,
    option,
    with_groups,
)
from explainkit.data.named import DATASETS
from explainkit.errors import ExplainkitError, unknown_name
from explainkit.explainers import EXPLAINERS
from explainkit.files import check_not_input
from explainkit.methods import METHODS
from explainkit.registry import Registry

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_MODEL_HELP = "A checkpoint, zoo:NAME, or your own FILE.py:FUNCTION."
ModelName = Annotated[str, typer.Argument(help=_MODEL_HELP, metavar="MODEL")]
AsJson = Annotated[bool, option(None, "Print JSON.", "--json")]
ResultFile = Annotated[Path | None, option(None, "Write here, not to stdout.", metavar="FILE")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"explainkit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """See what a graph neural network looked at, and whether that can be believed.

    Start with `explainkit train c2r spmotif --bias 0.9`, then `explainkit report ckpt.pt`.
    """


@app.command()
@with_groups
def train(
    method: Annotated[str, typer.Argument(help="See `list methods`.", metavar="METHOD")],
    data: Annotated[
        str, typer.Argument(help="Your file or folder, or see `list datasets`.", metavar="DATA")
    ],
    *,
    preset: Annotated[str, option(None, "tuned or paper.", metavar="NAME")] = "tuned",
    backbone: Annotated[str | None, option(None, "gin (default) or gcn.", metavar="NAME")] = None,
    seed: Annotated[int, option(None, "Seed of the weights and batches.", metavar="N")] = 0,
    epochs: Annotated[int | None, option(None, "Most epochs to train.", metavar="N")] = None,
    config: Annotated[Path | None, option(None, "Settings in TOML.", metavar="FILE")] = None,
    settings: Annotated[
        list[str] | None,
        option(None, "A setting from `list settings METHOD`.", "--set", metavar="KEY=VALUE"),
    ] = None,
    out: Annotated[Path, option(None, "The checkpoint.", metavar="FILE")] = Path("ckpt.pt"),
    resume: Annotated[bool, option(None, "Continue an interrupted run.", "--resume")] = False,
    force: Annotated[bool, option(None, "Replace the checkpoint.", "--force")] = False,
    flags: DataFlags,
    machine: Machine,
) -> None:
    """Train a model and save it as a checkpoint."""
    arguments.load_plugins(machine.plugin)
    METHODS.check(method)
    from explainkit.cli.display import print_training
    from explainkit.runtime import tune_process
    from explainkit.training import run

    tune_process()
    try:
        model = run.train(
            method,
            data,
            preset=preset,
            backbone=backbone,
            seed=seed,
            epochs=epochs,
            config=config,
            settings=arguments.key_values(settings, "--set"),
            out=out,
            resume=resume,
            force=force,
            device=machine.device,
            data_dir=machine.data_dir,
            **asdict(flags),
        )
    except KeyboardInterrupt:
        say("Stopped. Run the same command with --resume to go on from the last whole epoch.")
        raise typer.Exit(130) from None
    print_training(model)
    say(f"Saved {out}. Next: explainkit report {shlex.quote(str(out))}")


@app.command()
@with_groups
def evaluate(
    model: ModelName,
    *,
    source: Input,
    explaining: Explaining,
    as_json: AsJson = False,
    flags: DataFlags,
    own: OwnModel,
    machine: Machine,
) -> None:
    """Score a model and its explainers, and say which explanation to believe."""
    arguments.load_plugins(machine.plugin)
    options = arguments.explaining_arguments(explaining)
    options |= arguments.data_arguments(source, machine, flags)
    from explainkit import api
    from explainkit.cli.display import print_evaluation

    figures = api.evaluate(arguments.open_model(model, machine, own, flags), **options)
    if as_json:
        print(json.dumps(figures, indent=2, allow_nan=False))
    else:
        print_evaluation(figures)
    _say_findings(figures)


@app.command()
@with_groups
def predict(
    model: ModelName,
    *,
    source: Input,
    out: ResultFile = None,
    flags: DataFlags,
    own: OwnModel,
    machine: Machine,
) -> None:
    """Write a CSV with a prediction for each input row."""
    arguments.load_plugins(machine.plugin)
    out = arguments.output_path(out, [model], source, own)
    if out and out.suffix.lower() in (".xlsx", ".xls"):
        raise ExplainkitError("Predictions are written as CSV. Give an --out that ends in .csv.")
    from explainkit.cli.display import log_caveats
    from explainkit.inference import streaming, writing

    selection = _selection(source, machine, flags)
    opened = arguments.open_model(model, machine, own, flags, out)
    log_caveats(opened)
    writing.write_csv(*streaming.prediction_rows(opened, selection), out)


@app.command()
@with_groups
def explain(
    model: ModelName,
    *,
    source: Input,
    explaining: Explaining,
    out: ResultFile = None,
    flags: DataFlags,
    own: OwnModel,
    machine: Machine,
) -> None:
    """Write a JSON line with node and edge scores for each input row."""
    arguments.load_plugins(machine.plugin)
    out = arguments.output_path(out, [model], source, own)
    options = arguments.explaining_arguments(explaining)
    from explainkit.cli.display import log_caveats
    from explainkit.explainers.runner import Runner
    from explainkit.inference import streaming, writing

    selection = _selection(source, machine, flags)
    opened = arguments.open_model(model, machine, own, flags, out)
    log_caveats(opened)
    names, limit = options.pop("explainers"), options.pop("limit")
    results = streaming.explanations(Runner(opened, **options), selection, names, limit)
    writing.write_json_lines((result.to_json() for result in results), out)


@app.command()
@with_groups
def report(
    models: Annotated[
        list[str], typer.Argument(help=f"{_MODEL_HELP} Several are compared.", metavar="MODEL...")
    ],
    *,
    source: Input,
    explaining: Explaining,
    out: Annotated[Path, option(None, "The report.", metavar="FILE")] = Path("report.html"),
    findings: Annotated[
        Path | None, option(None, "Also save the findings as JSON.", "--json", metavar="FILE")
    ] = None,
    show: Annotated[bool, option(None, "Open it in the browser.", "--open")] = False,
    flags: DataFlags,
    own: OwnModel,
    machine: Machine,
) -> None:
    """Write one HTML file with the findings and an explorer of examples."""
    arguments.load_plugins(machine.plugin)
    page, findings = (arguments.output_path(path, models, source, own) for path in (out, findings))
    if page is None or (findings and findings.resolve() == page.resolve()):
        raise ExplainkitError("The report needs a file of its own. Give another --out.")
    options = arguments.explaining_arguments(explaining)
    options |= arguments.data_arguments(source, machine, flags)
    from explainkit import api

    opened = arguments.open_models(models, machine, own, flags)
    if findings:
        check_not_input(findings, *(file for each in opened for file in each.source_files()))
    result = api.report(opened, out=page, command=arguments.shareable_command(models), **options)
    if findings:
        result.save_json(findings)
    for entry in result.findings["models"]:
        _say_findings(entry["evaluation"])
        say(entry["evaluation"]["verdict"]["summary"])
    print(page.resolve())
    if show:
        import webbrowser

        webbrowser.open(page.resolve().as_uri())


@app.command()
@with_groups
def benchmark(
    plan: Annotated[Path, typer.Argument(help="Grids of runs, in TOML.", metavar="PLAN.toml")],
    *,
    out: Annotated[
        Path | None,
        option(None, "The results' folder; by default named after the plan.", metavar="DIR"),
    ] = None,
    checkpoints: Annotated[
        bool, option(None, "Keep each new run's model.", "--checkpoints")
    ] = False,
    any_version: Annotated[
        bool, option(None, "Runs stored by other code count as done.", "--any-version")
    ] = False,
    tables_only: Annotated[
        bool, option(None, "Run nothing; tabulate what is stored.", "--tables-only")
    ] = False,
    workers: Workers,
    machine: Machine,
) -> None:
    """Train and score every run of a plan that is not done yet."""
    arguments.load_plugins(machine.plugin)
    from explainkit.benchmarking.runner import Resources, run_plan, tabulate_plan
    from explainkit.cli.display import print_benchmark

    folder = out or Path(plan.stem)
    try:
        if tables_only:
            summary = tabulate_plan(plan, folder)
        else:
            summary = run_plan(
                plan,
                folder,
                Resources(machine.device, **asdict(workers)),
                data_dir=machine.data_dir,
                plugins=machine.plugin or (),
                keep_checkpoints=checkpoints,
                any_version=any_version,
            )
    except KeyboardInterrupt:
        say("Stopped. The finished runs are stored; the same command does the rest.")
        raise typer.Exit(130) from None
    print_benchmark(summary)
    say(f"Saved the tables in {folder}, as results.md, results.tex and results.html.")
    if summary.failed and not tables_only:
        raise ExplainkitError(
            f"{summary.failed} run(s) failed; see {folder / 'failures.jsonl'}. Run again to retry."
        )


@app.command("list")
def list_(
    what: Annotated[
        str, typer.Argument(help="methods, datasets, explainers, zoo or settings.", metavar="WHAT")
    ],
    method: Annotated[str, typer.Argument(help="Whose settings.", metavar="[METHOD]")] = "c2r",
    as_json: AsJson = False,
    plugin: Annotated[list[Path] | None, option(None, "Load this file.", metavar="FILE.py")] = None,
) -> None:
    """List what there is to choose from."""
    arguments.load_plugins(plugin)
    registries: dict[str, Registry[Any]] = {
        "methods": METHODS,
        "datasets": DATASETS,
        "explainers": EXPLAINERS,
    }
    details: dict[str, dict[str, Any]] = {}
    if what == "settings":
        summaries = METHODS.get(method).Config.summaries()
    elif what == "zoo":
        details = zoo.manifest()
        summaries = {name: entry["summary"] for name, entry in details.items()}
    elif what in registries:
        summaries = {name: registries[what].summary(name) for name in registries[what].names()}
    else:
        raise unknown_name("list", what, [*registries, "zoo", "settings"])
    if as_json:
        entries = [{"name": k, "summary": v} | details.get(k, {}) for k, v in summaries.items()]
        print(json.dumps(entries, indent=2))
        return
    width = max(map(len, summaries))
    print("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))
    if what == "zoo":
        say(f"Use one as in: explainkit report {zoo.PREFIX}{next(iter(summaries))}")


def _selection(source: Input, machine: Machine, flags: DataFlags) -> Any:
    from explainkit.inference.selection import Selection

    data, options = arguments.chosen_data(source, flags)
    return Selection(data, source.split, machine.data_dir, options)


def _say_findings(figures: dict[str, Any]) -> None:
    if figures["sample"]["sampled"]:
        counts = sorted({entry["explained"] for entry in figures["explainers"].values()})
        say(
            f"Predictions cover all {figures['graphs']:,} graphs. "
            f"{'Explainers' if len(counts) == 1 else 'Costly explainers'} got a sample of "
            f"{counts[0]:,} (see --limit); faithfulness uses "
            f"{figures['sample']['faithfulness_graphs']}."
        )
    for name, reason in figures["declined"].items():
        say(f"Warning: {name} is left out: {reason}.")
    for warning in figures["warnings"]:
        say(f"Warning: {warning}")
