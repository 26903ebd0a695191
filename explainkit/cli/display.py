"""Results for the terminal."""

from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from explainkit.cli import printable
from explainkit.data.task import Task
from explainkit.errors import log
from explainkit.metrics.glossary import METRICS, PREDICTION_METRICS, number
from explainkit.metrics.prediction import prediction_metrics
from explainkit.models.base import Model
from explainkit.models.trained import TrainedModel
from explainkit.models.zoo_model import ZooModel

if TYPE_CHECKING:
    from explainkit.benchmarking.tables import Summary


def print_training(model: TrainedModel) -> None:
    dataset, state = model.own_data(), model.checkpoint.state
    print(f"Kept epoch {state.best_epoch + 1} of {len(state.history)}.")
    for split, title in (("valid", "Validation"), ("test", "Test")):
        if len(dataset.splits.get(split, ())):
            graphs = dataset.split(split).graphs
            figures = prediction_metrics(model.task, model.outputs(graphs), graphs.y)
            print(f"{title + ':':12}{_prediction_line(figures)}")
    if note := _threshold_note(model.task):
        print(note)


def log_caveats(model: Model) -> None:
    """What a reader of bare predictions must know."""
    if note := _threshold_note(model.task):
        log.info("%s", note)
    if isinstance(model, ZooModel):
        log.info("%s: %s", model.name, model.entry["limits"])


def print_evaluation(figures: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    subject = f"{figures['model']} on {figures['dataset']}, {figures['split']}"
    console.print(printable(f"{subject}: {figures['graphs']:,} graphs"), style="bold")
    console.print(_prediction_line(figures["prediction"]))
    if figures["prediction"]["tasks"] > 1:
        console.print(printable(f"Explained task: {figures['target_task']}"))
    explainers, feature = figures["explainers"], figures["best_feature"]
    if feature:
        masks = feature["node_auc"] is not None
        keys = ["precision_at_5", "node_auc", "edge_auc"] if masks else ["pearson", "spearman"]
        main = "node_auc" if masks else "pearson"
        titles = [METRICS[key].title for key in keys]
        table = _table("Agreement with the truth", "Graphs", *titles, "Untrained")
        for name, entry in explainers.items():
            values = [*(entry[key] for key in keys), (entry["untrained"] or {}).get(main)]
            table.add_row(name, f"{entry['graphs']:,}", *map(number, values))
        table.add_row("best input feature", "", *(number(feature[key]) for key in keys))
        console.print(table)
        console.print(
            f"Untrained: {METRICS[main].title} on a re-initialised model. "
            f"Best input feature: {feature['name']}.",
            style="dim",
        )
    table = _table("Faithfulness", "Gain over random", "Fid+", "Fid-", "Untrained", "Seconds")
    for name, entry in explainers.items():
        test = entry["faithfulness"] or {}
        gain = "" if name == "random" else number(test.get("gain"), 2)
        if gain and test.get("gain_interval"):
            gain += " ({:.2f} to {:.2f})".format(*test["gain_interval"])
        similarity = (entry["untrained"] or {}).get("similarity")
        values = [test.get("fidelity_plus"), test.get("fidelity_minus"), similarity]
        table.add_row(name, gain, *(number(v, 2) for v in values), number(entry["seconds"], 1))
    console.print(table)
    console.print(
        "Fid+ and Fid-: confidence lost without, and with only, the top nodes. "
        "Untrained: rank correlation with a re-initialised model's scores.\n",
        style="dim",
    )
    console.print(figures["verdict"]["summary"], style="bold")


def print_benchmark(summary: "Summary") -> None:
    """Plain columns, as wide as they need to be, since a wrapped figure cannot be read."""
    for table in summary.tables:
        rows = [[printable(text) for text in row] for row in (table.headings, *table.cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print(printable(table.title))
        for row in rows:
            print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
        print()


def _threshold_note(task: Task) -> str:
    moved = [threshold for threshold in task.thresholds if threshold != 0.5]
    if not moved:
        return ""
    if len(task.thresholds) > 1:
        return f"{len(moved)} task(s) have a threshold other than 0.5, from the validation split."
    return f"Positive above probability {moved[0]:.3g}, as chosen on the validation split."


def _table(*titles: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(titles):
        table.add_column(title, justify="right" if position else "left", no_wrap=position < 2)
    return table


def _prediction_line(figures: dict[str, Any]) -> str:
    known = [key for key in PREDICTION_METRICS if figures[key] is not None]
    line = ", ".join(f"{METRICS[key].title} {number(figures[key])}" for key in known)
    if known and figures["tasks"] > 1:
        line += f" (mean of {figures['tasks_scored']} of {figures['tasks']} tasks)"
    return line or "No labels, so the predictions are not scored."
