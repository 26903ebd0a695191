"""The stored runs, looked up by what they were run with."""

from functools import cache
from pathlib import Path

from explainkit.benchmarking.plan import read_plan
from explainkit.benchmarking.store import read_results
from explainkit.benchmarking.tables import Row, Summary, newest, summarise

BENCHMARKS = Path(__file__).parents[1]
PLANS, RESULTS = BENCHMARKS / "plans", BENCHMARKS / "results"
BIASES = (0.5, 0.7, 0.9)
BASELINES = ("dir", "disc", "grea", "cal", "gsat", "dare", "gil")
SMALL_MOLECULE_SETS = ("molbbbp", "molbace", "molsider")
LARGE_SETS = ("moltoxcast", "molhiv", "mnist75sp")
COCO_PLAIN = "CoCo's protocol"


@cache
def lines() -> dict[str, dict]:
    return newest(read_results(RESULTS / "results.jsonl"))


@cache
def summary(plan: str) -> Summary:
    return summarise(read_plan(PLANS / f"{plan}.toml"), lines())


def rows(plan: str) -> list[Row]:
    return [row for table in summary(plan).tables for row in table.rows]


def find(
    plan: str,
    method: str,
    dataset: str = "spmotif",
    *,
    bias: float | None = None,
    preset: str = "paper",
    backbone: str = "gin",
    label: str = "",
    settings: dict | None = None,
) -> Row:
    """The one row of the plan that fits, whether or not it has been run."""
    (found,) = (
        row
        for row in rows(plan)
        if (row.cell.method, row.cell.dataset, row.cell.label) == (method, dataset, label)
        and row.cell.preset in (preset, "")
        and row.cell.backbone in (backbone, "")
        and row.cell.data.get("bias") == bias
        and settings in (None, row.cell.settings)
    )
    return found
