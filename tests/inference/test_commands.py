import csv
import io
import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

import explainkit
from explainkit.data.molecules import parent
from explainkit.inference import selection
from explainkit.inference.writing import as_cell
from tests.helpers import assay_rows, write_csv

PEPTIDE = "N" + "C(Cc1ccccc1)C(=O)N" * 19


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_train_evaluate_explain_and_list(cli, assay):
    trained = cli(
        "train", "coco", assay, "--epochs", 2, "--set", "width=8", "--truth-smarts", "c1ccccc1"
    )
    assert "label 'activity', SMILES 'smiles', id 'name'" in trained.err
    assert ("positive class active" in trained.err, "Test:" in trained.out) == (True, True)
    figures = json.loads(cli("evaluate", "ckpt.pt", "--json", "--limit", 12).out)
    assert (figures["dataset"], figures["split"], figures["prediction"]["rmse"]) == (
        "assay.csv",
        "test",
        None,
    )
    rationale = figures["explainers"]["rationale"]
    assert (rationale["graphs"] + rationale["skipped"], 0 <= rationale["precision_at_5"] <= 1) == (
        12,
        True,
    )
    shown = cli("evaluate", "ckpt.pt", "--limit", 12, "--explainers", "saliency")
    assert "best input feature" in shown.out
    assert "a sample of 12" in shown.err
    lines = cli(
        "explain", "ckpt.pt", "--smiles", "OCC", "--smiles", "C1CC", "--explainers", "rationale"
    ).out
    good, bad = map(json.loads, lines.splitlines())
    assert (good["target"], [edge[:2] for edge in good["scores"]["rationale"]["edges"]]) == (
        "active",
        [[0, 1], [1, 2]],
    )
    assert ("unclosed ring" in bad["error"], "scores" in bad) == (True, False)
    for what, member in (
        ("methods", "gsat+c2r"),
        ("datasets", "nci"),
        ("explainers", "shapley"),
        ("settings", "cycle_weight"),
    ):
        assert {
            entry["name"]: entry["summary"] for entry in json.loads(cli("list", what, "--json").out)
        }[member]


def test_predict_keeps_every_row_and_column_and_no_formula(cli, molecule_model, tmp_path):
    known = molecule_model.own_data().split("train").records[0]
    rows = [
        ("id", "SMILES", "prediction", "note"),
        ("=1+1", known.smiles, "mine", "-3.5"),
        ("分子", "C1CC", "", "a;=cmd"),
        ("@x", "[Xe](F)(F)(F)F", "", "two\nlines"),
        ("", "", "", "no structure"),
    ]
    write_csv(tmp_path / "new.csv", rows)
    assert cli("predict", molecule_model.path, "--data", "new.csv", "--out", "p.csv").code == 0
    text = (tmp_path / "p.csv").read_text("utf-8")
    found = table(text)
    assert list(found[0])[:7] == [
        "id",
        "SMILES",
        "input_prediction",
        "note",
        "prediction",
        "probability",
        "error",
    ]
    assert [(row["id"], row["note"], bool(row["error"])) for row in found] == [
        ("'=1+1", "-3.5", False),
        ("分子", "a;=cmd", True),
        ("'@x", "two\nlines", False),
        ("", "no structure", True),
    ]
    assert '"a;=cmd"' in text
    assert found[0]["prediction"] in ("active", "inactive")
    assert [
        found[0][key] for key in ("nearest_similarity", "nearest_training_id", "far_from_training")
    ] == ["1.0", known.id, "False"]
    assert found[2]["far_from_training"] == "True"


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@A1", "\t=A1", " =A1", "-1+A1", "\uff1dA1"])
def test_formulas_are_defused(text):
    assert as_cell(text) == f"'{text}"


def test_regression_and_several_tasks_use_the_users_names_and_units(tmp_path):
    smiles = [row[1] for row in assay_rows(150)[1:]]
    atoms = [Chem.MolFromSmiles(s).GetNumAtoms() for s in smiles]
    rows = [
        (s, 5000.5 + 100 * n, "" if i % 4 == 0 else -n / 7)
        for i, (s, n) in enumerate(zip(smiles, atoms, strict=True))
    ]
    path = write_csv(tmp_path / "a.csv", [("smiles", "IC50 (nM)", "other"), *rows])
    model = explainkit.train(
        "plain", path, label_column=["IC50 (nM)", "other"], epochs=15, settings={"pooling": "sum"}
    )
    found = explainkit.predict(model, smiles[:20])
    assert [row["prediction_IC50 (nM)"] for row in found] == pytest.approx(
        [row[1] for row in rows[:20]], rel=0.1
    )
    (explained,) = explainkit.explain(model, smiles[:1], "saliency", target_task="other")
    assert (explained.task, explained.prediction) == (
        "other",
        pytest.approx(found[0]["prediction_other"], 1e-4),
    )


def test_rows_are_read_block_by_block_and_errors_shift_nothing(
    molecule_model, tmp_path, monkeypatch
):
    smiles = [row[1] if i % 3 else "oops" for i, row in enumerate(assay_rows(30)[1:])]
    (path := tmp_path / "a.smi").write_text("".join(f"{s} m{i}\n" for i, s in enumerate(smiles)))
    expected, seen = explainkit.predict(molecule_model, path), []
    outputs = molecule_model.outputs
    monkeypatch.setattr(selection, "_ROWS_PER_BLOCK", 4)
    monkeypatch.setattr(
        molecule_model, "outputs", lambda graphs: (seen.append(len(graphs)), outputs(graphs))[1]
    )
    found = explainkit.predict(molecule_model, path)
    assert [(row["name"], bool(row["error"])) for row in found] == [
        (f"m{i}", i % 3 == 0) for i in range(30)
    ]
    assert [r["probability"] or 0 for r in found] == pytest.approx(
        [r["probability"] or 0 for r in expected], abs=1e-5
    )
    explained = explainkit.explain(molecule_model, path, "rationale")
    assert [(e.id, bool(e.error)) for e in explained] == [
        (r["name"], bool(r["error"])) for r in found
    ]
    assert max(seen) <= 4


def test_odd_molecules_are_predicted_explained_and_drawn(molecule_model):
    odd = ["C", "[Na+].[Cl-]", "[2H]O[2H]", PEPTIDE]
    examples = explainkit.report(molecule_model, odd).findings["examples"]
    for example in examples:
        atoms = Chem.MolFromSmiles(example["smiles"]).GetNumAtoms()
        assert (
            len(example["drawing"]["x"])
            == atoms
            == len(example["results"][0]["scores"]["saliency"]["nodes"])
        )
        assert example["drawing"]["glyphs"]
    assert len(examples) == 4


def test_data_that_does_not_fit_is_refused_with_both_shapes(
    cli, graph_model, molecule_model, tmp_path
):
    (tmp_path / "g.jsonl").write_text('{"nodes": [{"id": 0, "x": [1, 2]}], "edges": []}')
    for command in ("predict", "explain", "evaluate", "report"):
        result = cli(command, graph_model.path, "--data", "g.jsonl")
        assert (result.code, result.out) == (1, "")
        assert "[nodes, 2]" in result.err
        assert "[nodes, 4]" in result.err
    assert "[nodes, 9]" in cli("predict", graph_model.path, "--smiles", "CCO").err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train c2r spmotif --bias 1.5", "--bias from 0 to 1"),
        ("train c3r spmotif", "Did you mean 'c2r'"),
        ("train c2r spmotiv", "Did you mean 'spmotif'"),
        ("train c2r nci --bias 0.5", "does not take --bias"),
        ("train c2r missing.csv", "no file or folder"),
        ("train c2r spmotif --set widht=3", "Did you mean 'width'"),
        ("train c2r spmotif --set width", "NAME=VALUE"),
        ("train c2r spmotif --set dropout=2", "from 0 to 0.95"),
        ("train c2r spmotif --config taken.pt", "not valid TOML"),
        ("train c2r spmotif --out taken.pt", "--force"),
        ("train c2r spmotif --out taken.pt/c.pt", "Cannot write"),
        ("train c2r spmotif --out .", "is a folder"),
        ("train c2r spmotif --device cuda", "--device cpu"),
        ("report taken.pt", "not a checkpoint"),
        ("report absent.pt", "explainkit train"),
        ("report MODEL --out taken.pt/r.html", "Cannot write"),
        ("report MODEL --explainers salience", "Did you mean 'saliency'"),
        ("explain MODEL --target tower", "cycle, house, crane"),
        ("explain MODEL --limit 0", "1 or more"),
        ("explain MODEL --budget saliency=3", "takes no budget"),
        ("predict MODEL --out taken.pt", "a checkpoint's name"),
        ("predict net.py:build --smiles C", "--task"),
        ("list things", "methods, datasets"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(
    cli, graph_model, tmp_path, monkeypatch, words, cause
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "taken.pt").write_text("precious")
    result = cli(*(graph_model.path if word == "MODEL" else word for word in words.split()))
    (line,) = result.err.splitlines()
    assert (result.code, line.startswith("Error: "), cause in line) == (1, True, True), line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["list", "methods"]])
def test_help_and_lists_import_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "explainkit", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.parametrize("command", ["predict", "explain", "report"])
def test_no_output_replaces_the_training_data(cli, molecule_model, assay, command):
    before = assay.read_bytes()
    assert "replace an input" in cli(command, molecule_model.path, "--out", assay).err
    assert assay.read_bytes() == before


@pytest.mark.parametrize("text", ["C1CC\nCCO\nCCN\n", 'smiles\n""\nCCO\nCCN\n'])
def test_a_bad_first_row_of_a_lone_column_is_kept(molecule_model, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    rows = explainkit.predict(molecule_model, tmp_path / "a.csv")
    assert [bool(row["error"]) for row in rows] == [True, False, False]


def test_a_molecule_object_gives_one_answer_in_its_own_atom_order(molecule_model):
    molecule = Chem.RenumberAtoms(Chem.MolFromSmiles("OCCc1ccccc1"), [3, 0, 4, 1, 5, 2, 6, 7, 8])
    Chem.Kekulize(kekule := Chem.Mol(molecule), True)
    forms = [molecule], [kekule], [Chem.AddHs(molecule)], pd.DataFrame({"ROMol": [molecule]})
    first, *others = (explainkit.explain(molecule_model, form, "rationale")[0] for form in forms)
    for other in others:
        assert other.scores["rationale"].nodes == pytest.approx(first.scores["rationale"].nodes)


def test_scoring_the_training_rows_is_flagged(molecule_model, assay):
    def warned(**options):
        figures = explainkit.evaluate(
            molecule_model, assay, explainers="random", limit=2, **options
        )
        return any("was trained on" in warning for warning in figures["warnings"])

    assert (warned(), warned(split="test")) == (True, False)


def test_models_with_opposite_classes_are_not_compared(molecule_model, assay):
    flipped = explainkit.train("plain", assay, positive_label="inactive", epochs=1)
    with pytest.raises(explainkit.ExplainkitError, match="inactive, active and another"):
        explainkit.report([molecule_model, flipped], assay)


def test_nearest_similarity_equals_rdkits(molecule_model):
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)

    def fingerprint(smiles):
        return morgan.GetFingerprint(parent(Chem.MolFromSmiles(smiles)))

    known = [fingerprint(r.smiles) for r in molecule_model.own_data().split("train").records]
    for row in explainkit.predict(molecule_model, ["CC(=O)Oc1ccccc1C(=O)O", "Cl.NCCS", "C"]):
        expected = max(DataStructs.BulkTanimotoSimilarity(fingerprint(row["smiles"]), known))
        assert row["nearest_similarity"] == pytest.approx(expected, abs=6e-4)
