"""The tables of rationale quality and of the verdict, from the stored runs.

python benchmarks/rationales.py
"""

import json
import statistics
from collections import defaultdict
from pathlib import Path

from explainkit.benchmarking.tables import spread

RESULTS = Path(__file__).parent / "results"
CLOSE = 0.05


def runs(plan: str) -> list[dict]:
    return [
        json.loads(line) for line in (RESULTS / plan / "results.jsonl").read_text().splitlines()
    ]


def title(run: dict) -> str:
    pattern = run["data"].get("truth_smarts")
    return f"nci, `{pattern}`" if pattern else Path(run["dataset"]).name.partition(".")[0]


def rationale_table(lines: list[dict]) -> None:
    groups = defaultdict(list)
    for run in lines:
        groups[title(run), run["method"]].append(run)
    print(
        "| Data | Method | Prediction | Rationale | Worst seed (95 % interval) | Union "
        "| Best explainer | Best feature | Random |\n" + "| --- " * 9 + "|"
    )
    for names, seeds in groups.items():
        own = [run["explainers"]["rationale"] for run in seeds]
        worst = min(own, key=lambda entry: entry["node_auc"])
        means = (
            [entry["node_auc_union"] for entry in own],
            [max(entry["node_auc"] for entry in run["explainers"].values()) for run in seeds],
            [run["best_feature"]["node_auc"] for run in seeds],
            [run["explainers"]["random"]["node_auc"] for run in seeds],
        )
        cells = [
            f"{statistics.mean(run['prediction']['roc_auc'] for run in seeds):.3f}",
            spread([entry["node_auc"] for entry in own]),
            "{:.3f} ({:.3f} to {:.3f})".format(worst["node_auc"], *worst["node_auc_interval"]),
            *(f"{statistics.mean(values):.3f}" for values in means),
        ]
        print(f"| {' | '.join([*names, *cells])} |")


def verdict_share(lines: list[dict]) -> None:
    """Over the runs that offered a choice. A verdict of none counts as a miss."""
    picked = blind = total = 0
    for run in (run for run in lines if len(run["explainers"]) > 2):
        aucs = {name: e["node_auc"] for name, e in run["explainers"].items() if name != "random"}
        close = {name for name, auc in aucs.items() if auc >= max(aucs.values()) - CLOSE}
        picked += run["verdict"] in close
        blind += len(close) / len(aucs)
        total += 1
    print(
        f"\nThe verdict is within {CLOSE} of the best explainer in {picked} of {total} runs "
        f"({picked / total:.0%}); a blind pick would be in {blind / total:.0%}."
    )


if __name__ == "__main__":
    rationale_table(runs("rationales"))
    verdict_share(runs("rationales") + runs("spmotif"))
