import ast
import inspect
import os
import runpy
import subprocess
import sys
import zipfile

import nbformat
import pytest
from nbclient import NotebookClient

import explainkit
from explainkit.methods import METHODS
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("molecules", "most important atoms: [7, 8, 9]"),
        ("graphs", "accuracy: 1.0"),
        ("own_model", "The most faithful explanation"),
        ("new_method", "accuracy: "),
    ],
)
def test_the_examples_run(example, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / f"examples/{example}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_the_notebook_runs_and_draws(tmp_path):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    drawing, page = (output.data["text/html"] for output in outputs if "data" in output)
    assert "What this model looks at" in page and ("<svg" in drawing or "<img" in drawing)


@pytest.mark.parametrize("script", ["docs/reference.py", "benchmarks/page/write.py"])
def test_the_generated_pages_are_current(script):
    subprocess.run([sys.executable, ROOT / script, "--check"], check=True)


def test_a_plugins_checkpoint_opens_once_it_is_registered(cli, assay):
    plugin = ROOT / "examples/new_method.py"
    assert (
        cli("train", "gated", assay, "--epochs=1", "--set=gate_cost=0.1", "--plugin", plugin).code
        == 0
    )
    registered = METHODS._entries.pop("gated")
    assert "--plugin" in cli("predict", "ckpt.pt").err
    explainkit.register_method("gated", registered[0])
    assert (
        '"degree": {"nodes": [1.0, 2.0, 1.0]'
        in cli("explain", "ckpt.pt", "--smiles=CCO", "--explainers=rationale,degree").out
    )


def test_the_wheel_is_complete_and_reports_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path)]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {
        "explainkit",
        "explainkit_gnn",
    }
    script = (
        "import explainkit; assert 'site' in explainkit.__file__;"
        "explainkit.report('zoo:c2r-molbbbp', limit=2, out='r.html');"
        "import explainkit.benchmarking.published as figures; assert figures._all_figures()"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "What this model looks at" in (tmp_path / "r.html").read_text()


def test_the_public_names_resolve_and_are_documented():
    assert sorted(explainkit.__all__) == sorted(explainkit._HOMES)
    assert all(inspect.getdoc(getattr(explainkit, name)) for name in explainkit.__all__)


def test_the_training_loop_names_no_method():
    tree = ast.parse((ROOT / "explainkit/training/loop.py").read_text())
    words = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert not words & set(METHODS.names())
    assert {module for module in modules if ".methods" in module} == {"explainkit.methods.base"}
