"""The tables of the results page. Each is a list of rows, headings first."""

import json
import statistics
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from runs import (
    BASELINES,
    BIASES,
    COCO_PLAIN,
    LARGE_SETS,
    RESULTS,
    SMALL_MOLECULE_SETS,
    find,
    lines,
    rows,
)

from explainkit.benchmarking.published import published_figures
from explainkit.benchmarking.tables import Row, Spread

Table = list[list[str]]
CLOSE = 0.05


def shown(row: Row, figure: Spread | None = None) -> str:
    """A figure, with a mark if it rests on fewer seeds or epochs than it should."""
    if not row.runs:
        return "not run"
    notes = [f"{row.seeds} seeds"] * (len(row.runs) < row.planned) + ["shortened"] * row.shortened
    return str(row.test if figure is None else figure) + "".join(f" ({note})" for note in notes)


def named(row: Row) -> str:
    backbone = "GCN" if row.cell.backbone == "gcn" else ""
    return ", ".join(filter(None, [f"`{row.cell.method}`", backbone, row.cell.label]))


def printed(row: Row) -> str:
    return "; ".join(f"{figure.mean:.3f} ({figure.source})" for figure in row.published)


def precision(row: Row) -> str:
    return (
        ""
        if row.cell.method == "plain"
        else shown(row, row.explainer("rationale", "precision_at_5"))
    )


def best_printed(row: Row) -> float:
    """The higher of the papers' figures for their own method: with GIN, or on MNIST-75sp GCN."""
    backbone = "gcn" if row.cell.dataset == "mnist75sp" else "gin"
    cells = (replace(row.cell, method=method, backbone=backbone) for method in ("c2r", "coco"))
    return max(figure.mean for cell in cells for figure in published_figures(cell))


def machines() -> Table:
    groups = defaultdict(list)
    for run in lines().values():
        groups[run["hardware"], run["versions"].get("torch", "")].append(run["cpu_seconds"])
    return [["Hardware", "PyTorch", "Runs", "CPU hours"]] + [
        [*machine, str(len(times)), f"{sum(times) / 3600:.1f}"] for machine, times in groups.items()
    ]


def targets() -> Table:
    """`tuned` against the papers. The method is chosen by its mean on the validation split."""
    cases = [("spmotif_tuned", "spmotif", bias) for bias in BIASES]
    cases += [("molecules", name, None) for name in SMALL_MOLECULE_SETS]
    cases += [("large", name, None) for name in LARGE_SETS]
    table = [["Data", "Method", "Seeds", "Test", "The better paper", "Gap"]]
    for plan, dataset, bias in cases:
        pair = [
            find(plan, method, dataset, bias=bias, preset="tuned") for method in ("c2r", "coco")
        ]
        title, aim = dataset + (f", bias {bias}" if bias else ""), best_printed(pair[0])
        if not all(row.runs for row in pair):
            table.append([title, "", "", "not run", f"{aim:.3f}", ""])
            continue
        row = max(pair, key=lambda row: row.valid.mean)
        gap = f"{row.test.mean - aim:+.3f}"
        table.append([title, named(row), row.seeds, shown(row), f"{aim:.3f}", gap])
    return table


def motifs_paper() -> Table:
    row = partial(find, "spmotif_paper")
    headings = [
        "Method",
        *(f"Accuracy, {bias}" for bias in BIASES),
        "Printed, 0.9",
        "Precision@5, 0.9",
    ]
    methods = [("plain", ""), *((name, "") for name in BASELINES), ("c2r", "")]
    table = [headings]
    for method, label in [*methods, ("plain", COCO_PLAIN), ("coco", "")]:
        each = [row(method, bias=bias, label=label) for bias in BIASES]
        table.append([named(each[0]), *map(shown, each), printed(each[-1]), precision(each[-1])])
    others = (
        row
        for row in rows("spmotif_paper")
        if row.cell.backbone == "gcn" or "code" in row.cell.label
    )
    return table + [[named(r), "", "", shown(r), printed(r), precision(r)] for r in others]


def motifs_tuned() -> Table:
    row = partial(find, "spmotif_tuned", preset="tuned")
    table = [["Method", *(f"{name}, {b}" for name in ("Accuracy", "Precision@5") for b in BIASES)]]
    for method in ("plain", "c2r", "coco", "gsat"):
        each = [row(method, bias=bias) for bias in BIASES]
        table.append([named(each[0]), *map(shown, each), *map(precision, each)])
    others = (row for row in rows("spmotif_tuned") if row.cell.label)
    return table + [[named(r), "", "", shown(r), "", "", precision(r)] for r in others]


def motif_controls() -> dict[str, float]:
    runs = find("spmotif_tuned", "c2r", bias=0.9, preset="tuned").runs
    plain = find("spmotif_tuned", "plain", bias=0.9, preset="tuned")
    return {
        "plain": plain.test.mean,
        "feature": statistics.fmean(run["best_feature"]["precision_at_5"] for run in runs),
        "random": statistics.fmean(run["explainers"]["random"]["precision_at_5"] for run in runs),
    }


def molecules() -> Table:
    table = [["Method", "Preset", *SMALL_MOLECULE_SETS]]
    for first in (row for row in rows("molecules") if row.cell.dataset == SMALL_MOLECULE_SETS[0]):
        cell = first.cell
        row = partial(find, "molecules", cell.method, preset=cell.preset, label=cell.label)
        table.append(
            [named(first), cell.preset, *(shown(row(name)) for name in SMALL_MOLECULE_SETS)]
        )
    return table


def listing(plan: str) -> Table:
    def devices(row: Row) -> str:
        return ", ".join(sorted({"GPU" if "NVIDIA" in r["hardware"] else "CPU" for r in row.runs}))

    return [["Data", "Method", "Run on", "Validation", "Test", "Printed"]] + [
        [
            row.cell.dataset,
            named(row),
            devices(row),
            shown(row, row.valid),
            shown(row),
            printed(row),
        ]
        for row in rows(plan)
    ]


def rationales() -> Table:
    headings = ["Data", "Method", "Prediction", "Rationale", "Worst seed (95 % interval)", "Union"]
    table = [[*headings, "Best explainer", "Best feature", "Random"]]
    for row in (row for row in rows("rationales") if row.cell.dataset != "spmotif"):
        pattern = row.cell.data.get("truth_smarts")
        title = f"nci, `{pattern}`" if pattern else Path(row.cell.dataset).name.partition(".")[0]
        if not row.runs:
            table.append([title, named(row), "not run", *[""] * 6])
            continue
        worst = min((r["explainers"]["rationale"] for r in row.runs), key=lambda e: e["node_auc"])
        means = (
            row.explainer("rationale", "node_auc_union"),
            Spread.of(max(e["node_auc"] for e in run["explainers"].values()) for run in row.runs),
            Spread.of(run["best_feature"]["node_auc"] for run in row.runs),
            row.explainer("random", "node_auc"),
        )
        cells = [
            f"{row.test.mean:.3f}",
            shown(row, row.explainer("rationale", "node_auc")),
            "{:.3f} ({:.3f} to {:.3f})".format(worst["node_auc"], *worst["node_auc_interval"]),
        ]
        table.append([title, named(row), *cells, *(f"{each.mean:.3f}" for each in means)])
    return table


def verdicts() -> dict:
    """How often the verdict is close to the best explainer. A verdict of none is a miss."""
    runs, missed, blind = [run for row in rows("rationales") for run in row.runs], [], 0.0
    for run in runs:
        aucs = {name: e["node_auc"] for name, e in run["explainers"].items() if name != "random"}
        close = {name for name, auc in aucs.items() if auc >= max(aucs.values()) - CLOSE}
        missed += [Path(run["dataset"]).name.partition(".")[0]] * (run["verdict"] not in close)
        blind += len(close) / len(aucs)
    return {"runs": len(runs), "hits": len(runs) - len(missed), "blind": blind, "missed": missed}


def mutagenicity() -> list[dict]:
    path = RESULTS / "mutagenicity.jsonl"
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []
