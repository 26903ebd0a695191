import json
import logging
import sys
from dataclasses import asdict, replace

import pytest

import explainkit
from explainkit.benchmarking import keys, runner
from explainkit.benchmarking.forest import forest_figures
from explainkit.benchmarking.formats import html, latex, markdown
from explainkit.benchmarking.job import Job, run_job
from explainkit.benchmarking.plan import Cell, Plan, read_plan
from explainkit.benchmarking.published import published_figures
from explainkit.benchmarking.store import opened_store
from explainkit.benchmarking.tables import summarise
from explainkit.methods import METHODS
from explainkit.methods.presets import Setting
from tests.helpers import ROOT, assay_rows, write_csv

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
GRID = '[[grid]]\nmethods = ["plain"]\ndatasets = ["spmotif"]\n'
FAILING = GRID + "data = { graphs = 1 }\n" + GRID.replace("plain", "random_forest")
PLANS = ROOT / "benchmarks/plans"


@pytest.fixture
def run_plan(cli, tmp_path, monkeypatch):
    """Runs a plan with its jobs in this process; `test_workers` covers the real ones."""

    def in_process(jobs, workers, plugins):
        yield from ((key, run_job(*job)) for key, job in jobs.items())

    def run(plan, *options):
        (tmp_path / "plan.toml").write_text(plan)
        result = cli("benchmark", "plan.toml", "--device=cpu", "--threads=1", *options)
        path = tmp_path / "plan/results.jsonl"
        result.lines = [*map(json.loads, path.read_text().splitlines())] if path.exists() else []
        return result

    monkeypatch.setattr(runner, "run_locally", in_process)
    monkeypatch.setattr("explainkit.benchmarking.job.log", logging.getLogger("worker"))
    return run


def test_a_plan_runs_only_what_is_missing_and_records_failures(run_plan, tmp_path):
    (first,) = run_plan(PLAN.format(seeds=[0]), "--checkpoints").lines
    direct = explainkit.train("plain", "spmotif", bias=0.5, graphs=12, epochs=1, device="cpu")
    for model in (direct, tmp_path / "plan" / first["checkpoint"]):
        figures = explainkit.evaluate(model, explainers="random", limit=3)["prediction"]
        assert first["prediction"] == pytest.approx(figures, abs=1e-4)

    result = run_plan(FAILING + "data = { graphs = 12 }\n" + PLAN.format(seeds=[0, 1]))
    assert (result.code, "1 of 4 runs are done" in result.err) == (1, True)
    assert (result.lines[0], [line["seed"] for line in result.lines]) == (first, [0, 1])
    failures = (tmp_path / "plan/failures.jsonl").read_text()
    assert "graphs >= 3" in failures and "needs labelled molecules" in failures
    table = (tmp_path / "plan/results.md").read_text()
    assert "| plain | tuned | gin | epochs = 1 (shortened), limit = 3 | 2 |" in table
    assert "| 0 of 1, 1 failed | failed |" in table

    assert run_plan(PLAN.format(seeds=[0, 1])).code == 0
    assert not (tmp_path / "plan/failures.jsonl").exists()


def test_other_data_or_code_is_another_run_and_the_old_one_stays(run_plan, tmp_path, monkeypatch):
    plan = '[[grid]]\nmethods = ["random_forest"]\ndatasets = ["a.csv"]\n'
    write_csv(tmp_path / "a.csv", assay_rows(60))
    assert len(run_plan(plan).lines) == len(run_plan(plan + 'label = "renamed"').lines) == 1
    write_csv(tmp_path / "a.csv", assay_rows(61))
    before = run_plan(plan, "--any-version").lines
    assert len(before) == 2
    monkeypatch.setattr(keys, "source_hash", lambda: "edited")
    assert run_plan(plan, "--any-version").lines == before
    result = run_plan(plan)
    assert (result.lines[:2], len(result.lines)) == (before, 3)
    assert "--any-version would keep them" in result.err
    assert "| random_forest | 1 |" in (tmp_path / "plan/results.md").read_text()


def test_tables_alone_mark_what_was_not_run(run_plan):
    run_plan(PLAN.format(seeds=[0]))
    result = run_plan(PLAN.format(seeds=[0, 1]) + GRID, "--tables-only")
    assert (len(result.lines), "1 of 2" in result.out, "not run" in result.out) == (1, True, True)


def test_tables_alone_never_average_over_different_data(run_plan, tmp_path):
    plan = '[[grid]]\nmethods = ["random_forest"]\ndatasets = ["a.csv"]\nseeds = {}'
    for seed in (0, 1):
        write_csv(tmp_path / "a.csv", assay_rows(60 + seed))
        run_plan(plan.format([seed]))
    result = run_plan(plan.format([0, 1]), "--tables-only")
    assert ("1 of 2" in result.out, "1 run(s) are left out" in result.err) == (True, True)


def test_tables_alone_follow_data_that_was_changed_back(run_plan, tmp_path):
    plan = '[[grid]]\nmethods = ["random_forest"]\ndatasets = ["a.csv"]'
    results = []
    for scale in (1, 2, 1):
        rows = [["C" * size + "O", scale * size / 7] for size in range(1, 41)]
        write_csv(tmp_path / "a.csv", [["smiles", "label"], *rows])
        results.append(run_plan(plan))
    first, second, restored = results
    assert restored.lines == second.lines[::-1]
    assert run_plan(plan, "--tables-only").out == first.out != second.out


def test_a_row_whose_seeds_had_different_code_says_so(run_plan, tmp_path, monkeypatch):
    plan = '[[grid]]\nmethods = ["random_forest"]\ndatasets = ["a.csv"]\nseeds = {}'
    write_csv(tmp_path / "a.csv", assay_rows(60))
    assert "mixed code" not in run_plan(plan.format([0, 1])).out
    monkeypatch.setattr(keys, "source_hash", lambda: "edited")
    assert "3, mixed code" in run_plan(plan.format([0, 1, 2]), "--any-version").out


def test_rows_that_differ_only_in_their_explainers_name_them():
    cell = Cell("c2r", "nci", 0, "tuned", "gin")
    cells = [cell, replace(cell, explainers=["rationale", "saliency"])]
    (table,) = summarise(Plan("", cells), {}).tables
    assert [row[3] for row in table.cells] == ["", "explainers = rationale + saliency"]


def test_latex_spells_out_greek():
    cell = Cell("c2r", "nci", 0, "tuned", "gin", label="\u03b1 \u2264 \u03c9")
    assert r"$\alpha$ $\leq$ $\omega$" in latex(summarise(Plan("", [cell]), {}))


def test_one_number_for_seeds_is_not_silently_taken_for_a_count(run_plan):
    assert "is one run" in run_plan(GRID + "seeds = 5", "--tables-only").err


def test_a_bias_that_no_data_set_takes_is_refused(run_plan):
    assert "Only spmotif" in run_plan(GRID.replace("spmotif", "nci") + "bias = 0.5").err


def test_a_plugin_that_exits_fails_its_own_run_with_a_traceback(run_plan, tmp_path):
    @explainkit.register_method("quitter")
    class Quitter(METHODS.get("plain")):
        def start_training(self, graphs):
            sys.exit(0)

    plan = PLAN.format(seeds=[0]).replace('["plain"]', '["quitter", "plain"]')
    result = run_plan(plan)
    assert (result.code, [line["method"] for line in result.lines]) == (1, ["plain"])
    assert "in start_training" in (tmp_path / "plan/failures.jsonl").read_text()
    assert "1 failed" in run_plan(plan, "--tables-only").out


def test_a_worker_with_other_code_refuses_its_run():
    job = Job(Cell("plain", "nci", 0, "tuned", "gin"), "cpu", 1, source="another")
    assert "differs" in run_job(job, b"")["error"]


def test_two_commands_cannot_write_to_one_folder(run_plan, tmp_path):
    with opened_store(tmp_path / "plan"):
        assert "Another benchmark is writing" in run_plan(PLAN.format(seeds=[0])).err


def test_a_damaged_results_file_is_named_and_left_alone(run_plan, cli, tmp_path):
    run_plan(PLAN.format(seeds=[0]))
    path = tmp_path / "plan/results.jsonl"
    path.write_text(damaged := path.read_text() + '{"key": "half')
    assert "Line 2 of" in cli("benchmark", "plan.toml").err
    assert path.read_text() == damaged


def test_results_of_format_1_still_give_their_table(run_plan, tmp_path):
    (tmp_path / "plan").mkdir()
    stored = (ROOT / "tests/fixtures/results1.jsonl").read_text()
    (tmp_path / "plan/results.jsonl").write_text(stored)
    result = run_plan(GRID.replace("plain", "c2r") + "seeds = [0, 1]", "--tables-only")
    assert ("1.000 ± 0.000" in result.out, "not run" in result.out) == (True, False)


def test_every_format_has_the_figures_and_keeps_the_users_text_as_text():
    def line(accuracy):
        figures = {"prediction": {"accuracy": accuracy}, "valid": None, "explainers": {}}
        return figures | {"metric": "accuracy", "split": "test", "hardware": "CPU"}

    label = r"<script>&50%|_a_\input"
    cells = [
        Cell("c2r", "spmotif", i, "paper", "gin", {}, {"bias": 0.9}, label=label) for i in (0, 1)
    ]
    lines = {cells[0].configuration: line(0.5), cells[1].configuration: line(0.7)}
    summary = summarise(Plan("Title", cells), lines)
    figures = "0.600 ± 0.141", "0.560 ± 0.098 (C2R Table 2)"
    for text in (markdown(summary), html(summary), latex(summary).replace(r"$\pm$", "±")):
        assert all(figure in text for figure in figures) and "<script>" not in text
    assert r"\<script\>\&50%\|\_a\_\\input" in markdown(summary)
    assert r"\textgreater{}\&50\%\textbar{}\_a\_\textbackslash{}input" in latex(summary)


def test_a_published_figure_stands_only_beside_its_own_experiment():
    def found(**changes):
        cell = replace(Cell("coco", "spmotif", 0, "paper", "gin", {}, {"bias": 0.5}), **changes)
        return [(figure.mean, figure.source) for figure in published_figures(cell)]

    assert found() == found(settings={"epochs": 3}) == [(0.6128, "CoCo Table 1")]
    assert found(backbone="gcn") == [(0.5764, "CoCo Table 7")]
    assert found(settings={"window_high": 70.0}) == [(0.5694, "CoCo Table 4")]
    assert found(method="dir") == [(0.4444, "C2R Table 2"), (0.395, "CoCo Table 1")]
    assert found(method="gsat") == [(0.4517, "C2R Table 2")]
    assert found(settings={"width": 8}) == found(data={"bias": 0.5, "graphs": 9}) == []
    molecules = {"dataset": "molbbbp", "data": {}}
    assert found(**molecules, settings={"order_weight": 0.0}) == [(0.6792, "CoCo Table 3")]
    assert found(**molecules, settings={"width": 8}, label="CoCo-P") == []


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_forest_learns_each_kind_of_label(task):
    smiles = [row[1] for row in assay_rows(200)[1:]]
    most = 1 if task == "binary" else 2
    labels = [min(text.upper().count("O"), most) for text in smiles]
    figures = forest_figures(explainkit.load_dataset(smiles, labels=labels, task=task), 0)
    key, chance = ("r2", 0) if task == "regression" else ("roc_auc", 0.5)
    assert figures["prediction"][key] > chance + 0.3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed = 1", "grid 1: .*Did you mean 'seeds'"),
        ("seeds = []", "empty list"),
        ("seeds = [true]", "whole numbers"),
        ("bias = 2", "0 to 1"),
        ("limit = 0", "1 or more"),
        ("label = 3", "must be text"),
        ("set = { widht = 3 }", "'width'"),
        ("set = { backbone = 'gcn' }", "out of `set`"),
        ("data = { bias = 0.5 }", "out of `data`"),
        ("data = { grahps = 5 }", "Did you mean 'graphs'"),
        ("data = { draw = [0, 1] }", "not swept"),
        ("epochs = 3\nset = { epochs = 50 }", "given twice"),
        ("[other]", "at most a title"),
    ],
)
def test_a_faulty_plan_is_refused_before_any_run(tmp_path, line, message):
    (tmp_path / "p.toml").write_text(GRID + line)
    with pytest.raises(explainkit.ExplainkitError, match=message):
        read_plan(tmp_path / "p.toml")


@pytest.mark.parametrize("path", sorted(PLANS.rglob("*.toml")), ids=lambda p: p.stem)
def test_the_shipped_plans_are_valid_and_those_of_tables_have_every_figure(path):
    cells = read_plan(path).cells
    assert cells
    assert not path.stem.startswith("table") or all(map(published_figures, cells))


@pytest.mark.parametrize(
    ("table", "dataset", "domain"),
    [
        ("table1", "spmotif", "graphs"),
        ("table1", "mnist75sp", "images"),
        ("table2", "molhiv", "molecules"),
    ],
)
def test_plain_under_cocos_protocol_has_all_of_cocos_shared_settings(table, dataset, domain):
    cells = read_plan(PLANS / f"coco/{table}.toml").cells
    cell = next(cell for cell in cells if (cell.method, cell.dataset) == ("plain", dataset))
    plain, coco = (METHODS.get(name) for name in ("plain", "coco"))
    setting = Setting("paper", domain, dataset, 1000)
    ours = asdict(plain.Config(**plain.preset(setting) | cell.settings))
    assert ours.items() <= asdict(coco.Config(**coco.preset(setting))).items()
