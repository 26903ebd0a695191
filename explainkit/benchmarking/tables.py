"""Finished runs as Markdown: the mean and deviation over seeds, one table for each data set."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from explainkit.metrics.glossary import METRICS

Line = dict[str, Any]


def markdown_tables(lines: Sequence[Line]) -> str:
    tables: dict[str, dict[tuple[str, ...], list[Line]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        title = ", ".join(filter(None, [line["dataset"], _words(line["data"])]))
        variant = line["label"] or _words(line["settings"])
        tables[title][line["method"], line["preset"], line["backbone"], variant].append(line)
    hardware = "; ".join(sorted({line["hardware"] for line in lines}))
    parts = [f"# Results\n\nMean \u00b1 standard deviation over seeds. Hardware: {hardware}.\n"]
    return "\n".join(parts + [_table(title, rows) for title, rows in tables.items()])


def _table(title: str, rows: dict[tuple[str, ...], list[Line]]) -> str:
    first = next(iter(rows.values()))[0]
    metric = first["metric"]
    columns: dict[str, Callable[[Line], Any]] = {
        f"Validation {METRICS[metric].title}": lambda line: line["valid"],
        f"{first['split'].capitalize()} {METRICS[metric].title}": lambda line: line["prediction"][
            metric
        ],
    }
    if first["best_feature"]:
        columns |= {
            METRICS[key].title: _of_rationale(key) for key in ("precision_at_5", "node_auc")
        }
    cells = [["Method", "Preset", "Backbone", "Variant", "Seeds", *columns]]
    cells.append(["---"] * len(cells[0]))
    for names, runs in rows.items():
        figures = [spread([read(run) for run in runs]) for read in columns.values()]
        cells.append([*(name.replace("|", "\\|") for name in names), str(len(runs)), *figures])
    return f"## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells)


def _of_rationale(key: str) -> Callable[[Line], Any]:
    return lambda line: line["explainers"].get("rationale", {}).get(key)


def spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return f"{known[0]:.3f}" if known else "\u2013"
    return f"{statistics.mean(known):.3f} \u00b1 {statistics.stdev(known):.3f}"


def _words(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} = `{value}`" for key, value in values.items())
