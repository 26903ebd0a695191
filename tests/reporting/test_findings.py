import json

import networkx as nx
import numpy as np
import pytest
from rdkit import Chem

import explainkit
from explainkit.data.dataset import Record
from explainkit.reporting.drawings import draw
from explainkit.reporting.patterns import _fragment
from tests.hand_models import MarkedEdges, marked_paths
from tests.helpers import assay_rows, write_csv


def hand_report(graphs, **options):
    return explainkit.report(
        explainkit.wrap(MarkedEdges(), "binary"), graphs, explainers="input_x_gradient", **options
    )


def test_the_recurring_pattern_of_a_hand_set_model():
    (model,) = hand_report(marked_paths()).findings["models"]
    (pattern,) = model["patterns"][0]["patterns"]
    assert (pattern["name"], pattern["count"], pattern["enrichment"]) == (
        "a chain of 3 nodes",
        12,
        25,
    )
    assert pattern["drop"] == pytest.approx(0.8808 - 0.0025, abs=1e-3)
    assert "on a chain of 3 nodes to predict \u201c1\u201d" in model["summary"]["reliance"]
    assert "right for 100% of 24 graphs" in model["summary"]["quality"]


@pytest.mark.parametrize(
    ("smiles", "atoms", "smarts"),
    [
        ("Cc1ccccc1Cl", range(1, 7), "c1ccccc1"),
        ("c1cc[nH]c1", [2, 3, 4], "cnc"),
        ("C[N+](=O)[O-]", [1, 2, 3], "O=[N+][O-]"),
        ("c1ccccc1-c1ccccc1", [5, 6], "c-c"),
    ],
)
def test_fragments_are_smarts_that_match_their_molecule(smiles, atoms, smarts):
    molecule = Chem.MolFromSmiles(smiles)
    assert _fragment(molecule, list(atoms)) == smarts
    assert molecule.HasSubstructMatch(Chem.MolFromSmarts(smarts))


def test_the_audit_calls_out_the_failing_group():
    graphs = marked_paths(48)
    for i, graph in enumerate(graphs):
        graph.group = "ABC"[i // 16]
        graph.y = 1 - graph.y if graph.group == "B" else graph.y
    (model,) = hand_report(graphs, group_column="group").findings["models"]
    (grouping,) = model["audit"]
    assert [(group["name"], group["value"]) for group in grouping["groups"]] == [
        ("A", 1),
        ("B", 0),
        ("C", 1),
    ]
    assert any("worst on \u201cB\u201d" in warning for warning in model["summary"]["warnings"])
    assert model["diagnostics"]["confusion"]["counts"] == [[16, 8], [8, 16]]


def test_a_rare_mistake_is_shown_but_enters_no_figure():
    graphs = marked_paths(80)
    sampled = {example["id"] for example in hand_report(graphs, limit=8).findings["examples"]}
    missed = next(i for i in range(80) if f"row {i + 1}" not in sampled)
    graphs[missed].y = 1 - graphs[missed].y
    findings = hand_report(graphs, limit=8).findings
    assert [example["results"][0]["correct"] for example in findings["examples"]] == [True] * 8 + [
        False
    ]
    assert findings["models"][0]["evaluation"]["explainers"]["random"]["explained"] == 8


def test_a_motif_stays_legible_on_a_large_tree_and_given_positions_stay():
    tree = nx.disjoint_union(nx.balanced_tree(3, 5), nx.cycle_graph(5))
    tree.add_edge(100, 364)
    drawing = draw(Record("t"), 369, np.array(tree.edges).T, np.arange(369) >= 364)
    motif = np.array([drawing["x"], drawing["y"]]).T[364:]
    assert np.linalg.norm(motif - np.roll(motif, 1, 0), axis=1).min() > 20
    placed = draw(
        Record("p", positions=np.array([[0.0, 0], [2, 0], [2, 1]])), 3, np.array([[0], [1]])
    )
    assert (placed["x"], placed["y"]) == ([18, 382, 382], [241, 241, 59])


def test_a_report_gives_away_no_path_and_displays_in_a_notebook(cli, molecule_model, tmp_path):
    data = write_csv(tmp_path / "new.csv", [row[:2] for row in assay_rows(5)])
    result = cli(
        "report",
        molecule_model.path,
        "--data",
        data,
        f"--json={tmp_path}/f.json",
        "--data-dir",
        tmp_path,
    )
    assert result.out.strip() == str(tmp_path / "report.html")
    findings = (tmp_path / "f.json").read_text()
    assert (
        "pytest"
        not in findings + (tmp_path / "report.html").read_text().partition("packed-findings")[0]
    )
    command = json.loads(findings)["provenance"]["command"]
    assert command == "explainkit report assay.pt --data new.csv --json=f.json --data-dir DIR"
    assert explainkit.report(molecule_model, ["CCO"])._repr_html_().startswith("<iframe")
    good, bad = explainkit.explain(molecule_model, ["c1ccccc1O", "<b>"])
    assert good._repr_html_().count("<svg") == 4
    assert "&lt;b&gt;" in bad._repr_html_()
