import json

import pytest

import explainkit
from explainkit.benchmarking.plan import read_plan
from tests.helpers import ROOT

PLAN = """
[[grid]]
methods = ["plain"]
datasets = ["spmotif"]
bias = [0.5]
seeds = {seeds}
epochs = 1
limit = 3
data = {{ graphs = 12 }}
"""
FAILING = '[[grid]]\nmethods = ["plain"]\ndatasets = ["spmotif"]\ndata = { graphs = 1 }\n'


def test_a_plan_runs_only_what_is_missing_and_records_failures(cli, tmp_path):
    def results():
        return [
            json.loads(line) for line in (tmp_path / "plan/results.jsonl").read_text().splitlines()
        ]

    (tmp_path / "plan.toml").write_text(PLAN.format(seeds=[0]))
    assert cli("benchmark", "plan.toml", "--device=cpu").code == 0
    (first,) = results()
    direct = explainkit.train("plain", "spmotif", bias=0.5, graphs=12, epochs=1, device="cpu")
    assert first["prediction"]["roc_auc"] == pytest.approx(
        explainkit.evaluate(direct, limit=3)["prediction"]["roc_auc"], abs=0.02
    )

    (tmp_path / "plan.toml").write_text(FAILING + PLAN.format(seeds=[0, 1]))
    result = cli("benchmark", "plan.toml", "--workers=1", "--device=cpu")
    assert (result.code, "1 of 3 runs are done" in result.err) == (1, True)
    assert (results()[0], [line["seed"] for line in results()]) == (first, [0, 1])
    assert "graphs >= 3" in (tmp_path / "plan/failures.jsonl").read_text()
    assert "| plain | tuned | gin | epochs = `1` | 2 |" in result.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed = 1", "Did you mean 'seeds'"),
        ("bias = 2", "0 to 1"),
        ("set = { widht = 3 }", "'width'"),
    ],
)
def test_a_faulty_plan_is_refused_before_any_run(tmp_path, line, message):
    (tmp_path / "p.toml").write_text(FAILING + line)
    with pytest.raises(explainkit.ExplainkitError, match=message):
        read_plan(tmp_path / "p.toml")


@pytest.mark.parametrize(
    "plan", sorted((ROOT / "benchmarks/plans").glob("*.toml")), ids=lambda path: path.stem
)
def test_the_shipped_plans_are_valid(plan):
    assert read_plan(plan)
