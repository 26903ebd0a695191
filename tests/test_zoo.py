import json

import pytest
import torch

import explainkit
from explainkit import zoo
from explainkit.data.named import ogb
from tests.helpers import ROOT

ENTRIES = list(zoo.manifest().values())


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["name"])


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(ogb, "fetch", lambda *_: pytest.fail("the zoo must work offline"))


@each(ENTRIES)
def test_a_model_gives_its_stored_predictions_and_holds_no_data(entry):
    model, stored = explainkit.load(f"zoo:{entry['name']}", device="cpu"), entry["predictions"]
    if "smiles" in stored[0]:
        rows = explainkit.predict(model, [row["smiles"] for row in stored])
    else:
        rows = explainkit.predict(model, model.own_data().split("test").take(range(len(stored))))
    assert [{key: row[key] for key in stored[0]} for row in rows] == [
        pytest.approx(row, abs=1e-4) for row in stored
    ]
    content = torch.load(model.path, weights_only=True)
    assert content["neighbours"] is None and set(content["data"]["recipe"]) == {"name", "options"}


@each([entry for entry in ENTRIES if not entry["needs_download"]])
def test_the_manifests_figures_can_be_recomputed(entry):
    found, stored = (
        explainkit.evaluate(f"zoo:{entry['name']}", explainers="rationale"),
        entry["figures"],
    )
    assert (found["split"], found["graphs"]) == (stored["split"], stored["graphs"])
    for part, figures in (found | found["explainers"]).items():
        if part in ("prediction", "rationale"):
            assert {key: figures[key] for key in stored[part]} == pytest.approx(
                stored[part], abs=2e-3
            )


def test_the_zoo_is_listed_whole_and_stays_small(cli):
    listed, files = json.loads(cli("list", "zoo", "--json").out), [*(ROOT / "models_zoo").iterdir()]
    assert {"manifest.json", *(entry["file"] for entry in listed)} == {file.name for file in files}
    assert sum(file.stat().st_size for file in files) < 15e6


def test_without_its_data_a_report_explains_nci_and_marks_the_figures_as_stored(cli, tmp_path):
    result = cli("report", "zoo:c2r-molbbbp", "--limit=6", "--json=findings.json")
    findings = json.loads((tmp_path / "findings.json").read_text())
    (model,), stored = findings["models"], zoo.manifest()["c2r-molbbbp"]
    assert (result.code, findings["dataset"]) == (0, "RDKit's NCI molecules")
    assert model["evaluation"]["prediction"]["roc_auc"] is None
    auc = stored["figures"]["prediction"]["roc_auc"]
    assert f"not measured here: a ROC-AUC of {auc:.2f}" in model["summary"]["quality"]
    page = (tmp_path / "report.html").read_text()
    assert "ROC-AUC (stored)" in page and stored["data_credit"] in page


def test_molecules_are_explained_offline_and_absent_data_is_named(cli):
    line = json.loads(cli("explain", "zoo:c2r-molbbbp", "--smiles=CCO", "--explainers=all").out)
    assert len(line["scores"]["pgexplainer"]["nodes"]) == 3
    assert "--data molbbbp to download it" in cli("evaluate", "zoo:c2r-molbbbp").err
    assert "Did you mean 'c2r-molbbbp'" in cli("report", "zoo:c2r-bbbp").err


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_predictions_come_with_the_threshold_and_the_models_limits(cli, command):
    result = cli(command, "zoo:c2r-molhiv", "--smiles", "CCO")
    assert "Positive above probability" in result.err and "Not for medical" in result.err
    assert "Positive above" not in result.out


def test_a_changed_file_is_refused(monkeypatch):
    monkeypatch.setitem(zoo.manifest()["c2r-nci"], "sha256", "0")
    with pytest.raises(explainkit.ExplainkitError, match="has been changed"):
        explainkit.load("zoo:c2r-nci")
