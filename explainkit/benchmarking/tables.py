"""A plan's runs as tables: one for each data set, with the mean and deviation over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from explainkit.benchmarking.keys import digest
from explainkit.benchmarking.plan import Cell, Plan
from explainkit.benchmarking.published import Published, published_figures
from explainkit.benchmarking.store import Line
from explainkit.metrics.glossary import METRICS


@dataclass(frozen=True)
class Spread:
    """A figure over the seeds for which it is defined."""

    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        return cls(tuple(value for value in values if value is not None))

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation; None for one seed."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        if not self:
            return "\u2013"
        spread = "" if self.deviation is None else f" \u00b1 {self.deviation:.3f}"
        return f"{self.mean:.3f}{spread}"


@dataclass
class Row:
    """The runs that differ only in their seed."""

    cell: Cell
    runs: list[Line]
    planned: int
    failed: int

    @property
    def test(self) -> Spread:
        return Spread.of(run["prediction"][run["metric"]] for run in self.runs)

    @property
    def valid(self) -> Spread:
        return Spread.of(run["valid"] for run in self.runs)

    def explainer(self, name: str, key: str) -> Spread:
        return Spread.of(run["explainers"].get(name, {}).get(key) for run in self.runs)

    @property
    def published(self) -> list[Published]:
        return published_figures(self.cell)

    @property
    def shortened(self) -> bool:
        """Whether the plan allows fewer epochs than the preset does."""
        allowed = self.cell.settings.get("epochs")
        return allowed is not None and any(
            int(allowed) < (run.get("preset_epochs") or 0) for run in self.runs
        )

    @property
    def mixes_code(self) -> bool:
        return len({run.get("code") for run in self.runs}) > 1

    @property
    def seeds(self) -> str:
        count = len(self.runs)
        text = str(count) if count == self.planned else f"{count} of {self.planned}"
        return f"{text}, {self.failed} failed" if self.failed else text


@dataclass
class Table:
    """`cells` holds a row of text for each of `rows`. Figures start at `first_figure`."""

    title: str
    rows: list[Row]
    headings: list[str]
    cells: list[list[str]]
    first_figure: int


@dataclass
class Summary:
    title: str
    note: str
    tables: list[Table]
    failed: int


def newest(lines: Iterable[Line]) -> dict[str, Line]:
    """The last line of each configuration, among those on the last content of each data set."""
    named = [(digest([line["dataset"], line["data"]]), line) for line in lines]
    content = {name: line["data_key"] for name, line in named}
    return {
        line["configuration"]: line for name, line in named if line["data_key"] == content[name]
    }


def summarise(plan: Plan, lines: Mapping[str, Line], failed: Collection[str] = ()) -> Summary:
    """`lines` and `failed` go by configuration. Any other run of the plan was not run."""
    groups: dict[str, dict[tuple[str, str], list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in plan.cells:
        title = ", ".join(filter(None, [cell.dataset, _words(cell.data)]))
        groups[title][replace(cell, seed=0).configuration, cell.label].append(cell)

    def row(cells: list[Cell]) -> Row:
        keys = [cell.configuration for cell in cells]
        runs = [lines[key] for key in keys if key in lines]
        return Row(
            cells[0], runs, len(cells), sum(key in failed and key not in lines for key in keys)
        )

    tables = [_table(title, [*map(row, rows.values())]) for title, rows in groups.items()]
    rows = [each for table in tables for each in table.rows]
    return Summary(plan.title, _note(rows), tables, len(failed))


def _note(rows: Sequence[Row]) -> str:
    note = "Mean \u00b1 standard deviation over seeds, at the best epoch on the validation split."
    if hardware := sorted({run["hardware"] for row in rows for run in row.runs}):
        note += f" Hardware: {'; '.join(hardware)}."
    if any(row.shortened for row in rows):
        note += " A shortened run had fewer epochs than its preset allows."
    if any(row.mixes_code for row in rows):
        note += " In a row with mixed code, the seeds were run by different revisions."
    if any(row.published for row in rows):
        note += " Published figures are for the test split, and name their paper and table."
    return note


def _table(title: str, rows: list[Row]) -> Table:
    names: dict[str, Callable[[Row], str]] = {
        "Method": lambda row: row.cell.method,
        "Preset": lambda row: row.cell.preset,
        "Backbone": lambda row: row.cell.backbone,
        "Variant": lambda row: _variant(row, rows),
    }
    names = {heading: read for heading, read in names.items() if any(map(read, rows))}
    columns = names | {"Seeds": _seeds} | _figure_columns(rows)
    if any(row.published for row in rows):
        columns["Published"] = lambda row: "; ".join(map(str, row.published))
    cells = [[read(row) for read in columns.values()] for row in rows]
    return Table(title, rows, list(columns), cells, len(names))


def _seeds(row: Row) -> str:
    return f"{row.seeds}, mixed code" if row.mixes_code else row.seeds


def _figure_columns(rows: list[Row]) -> dict[str, Callable[[Row], str]]:
    def test(row: Row) -> str:
        return str(row.test) if row.runs else "failed" if row.failed else "not run"

    def of_explainer(name: str, key: str) -> Callable[[Row], str]:
        return lambda row: str(row.explainer(name, key) or "")

    if not (runs := [run for row in rows for run in row.runs]):
        return {"Test": test}
    metric = METRICS[runs[0]["metric"]].title
    columns: dict[str, Callable[[Row], str]] = {
        f"Validation {metric}": lambda row: str(row.valid) if row.runs else "",
        f"{runs[0]['split'].capitalize()} {metric}": test,
    }
    explainers = dict.fromkeys(name for run in runs for name in run["explainers"])
    for name in (name for name in explainers if name != "random"):
        own = name == "rationale"
        wanted = ["precision_at_5"] * own + ["node_auc", "pearson"]
        known = [key for key in (*wanted, "gain") if any(row.explainer(name, key) for row in rows)]
        # Without a truth to agree with, faithfulness is what there is to compare.
        for key in [key for key in known if key != "gain"] or known:
            heading = METRICS[key].title + ("" if own else f", {name}")
            columns[heading] = of_explainer(name, key)
    return columns


def _variant(row: Row, rows: list[Row]) -> str:
    """A label stands for the settings that all its rows share, except the number of epochs."""
    cell = row.cell
    alike = [other.cell.settings for other in rows if other.cell.label == cell.label]
    shown = {
        key: value
        for key, value in cell.settings.items()
        if not cell.label or key == "epochs" or any(s.get(key) != value for s in alike)
    }
    if row.shortened:
        shown["epochs"] = f"{shown['epochs']} (shortened)"
    if cell.limit:
        shown["limit"] = cell.limit
    kin = (other.cell for other in rows if other.cell.method == cell.method)
    if cell.explainers and any(other.explainers != cell.explainers for other in kin):
        shown["explainers"] = " + ".join(cell.explainers)
    return ", ".join(filter(None, [cell.label, _words(shown)]))


def _words(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return ", ".join(f"{key} = {text(value)}" for key, value in values.items())
