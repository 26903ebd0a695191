import copy
import json

import networkx as nx
import numpy as np
import pytest
import torch
from rdkit import Chem
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_add_pool
from torch_geometric.utils import from_networkx, from_smiles

import explainkit
from explainkit import ExplainkitError
from explainkit.data.molecules import import_ogb
from explainkit.explainers import EXPLAINERS
from tests import user_models
from tests.helpers import assay_rows, write_csv

SMILES = ["CC(=O)Oc1ccccc1C(=O)O", "N[C@@H](C)O", "C", "[Na+].[Cl-]", "OCCN"]
BUDGETS = {"shapley": 2, "gnnexplainer": 4, "pgexplainer": 1, "gradient_shap": 2}
CASES = {
    "VirtualNodeGINE": {"task": "binary", "features": "ogb"},
    "GCN": {"task": "binary", "features": "ogb", "output": "log_probabilities"},
    "GAT": {"task": "binary", "features": "pyg", "output": "probabilities"},
    "PNA": {"task": "multiclass", "features": "ogb"},
    "attentive_fp": {"task": "regression", "features": "pyg"},
    "multi_task": {"task": "multilabel", "features": "ogb"},
    "on_masses": {"task": "regression", "features": user_models.atom_masses},
}


def built(name):
    torch.manual_seed(0)
    return getattr(user_models, name)()


def ogb_data(smiles):
    graph = import_ogb().utils.smiles2graph(smiles)
    return Data(*(torch.tensor(graph[key]) for key in ("node_feat", "edge_index", "edge_feat")))


def own_output(name, module):
    """What the user's own code gives: a probability for classes, or the value."""
    featurise = {"ogb": ogb_data, "pyg": from_smiles}.get(
        CASES[name]["features"], lambda s: user_models.atom_masses(Chem.MolFromSmiles(s))
    )
    b = Batch.from_data_list([featurise(smiles) for smiles in SMILES])
    return {
        "VirtualNodeGINE": lambda: module(b).sigmoid()[:, 0],
        "GCN": lambda: module(b.x, b.edge_index, b.batch).exp()[:, 1],
        "GAT": lambda: module(b.x, b.edge_index, b.batch)["out"],
        "PNA": lambda: module(b.x, b.edge_index, b.edge_attr, b.batch)[0].softmax(1).amax(1),
        "attentive_fp": lambda: module(b.x.float(), b.edge_index, b.edge_attr.float(), b.batch)[
            :, 0
        ],
        "multi_task": lambda: module(b).sigmoid()[:, 0],
        "on_masses": lambda: module(b.x, b.edge_index, b.batch)[:, 0],
    }[name]().tolist()


@pytest.mark.parametrize("name", CASES)
def test_every_explainer_works_on_the_unmodified_model(name):
    module = built(name)
    model = explainkit.wrap(module, **CASES[name], device="cpu")
    found = explainkit.explain(model, SMILES, "all", budgets=BUDGETS)
    values = [e.prediction if e.probability is None else e.probability for e in found]
    assert values == pytest.approx(own_output(name, module.eval()), abs=1e-4)
    assert set(found[0].scores) == set(EXPLAINERS.names()) - {"rationale"}
    for scores in found[0].scores.values():
        assert (len(scores.nodes), len(scores.edges)) == (13, 13)
        assert np.ptp(scores.nodes) > 0
    assert found[0].scores["integrated_gradients"].completeness_error < 0.05


@pytest.mark.parametrize("name", CASES)
def test_the_command_line_reports_on_the_users_file(name, cli, tmp_path):
    torch.save(built(name).state_dict(), "w.pt")
    write_csv(
        tmp_path / "m.csv",
        assay_rows(12) if CASES[name]["task"] == "binary" else [r[:2] for r in assay_rows(12)],
    )
    options = {**CASES[name], "weights": "w.pt", "data": "m.csv", "json": "f.json", "budget": 4}
    if callable(options["features"]):
        options["features"] = f"{user_models.__file__}:atom_masses"
    result = cli(
        "report", f"{user_models.__file__}:{name}", *(f"--{k}={v}" for k, v in options.items())
    )
    assert result.code == 0, result.err
    figures = json.loads((tmp_path / "f.json").read_text())["models"][0]["evaluation"]
    assert figures["prediction"]["labelled"] == (12 if options["task"] == "binary" else 0)
    assert figures["explainers"]["saliency"]["untrained"]["similarity"] < 1
    assert figures["explainers"]["saliency"]["faithfulness"]["gain"] is not None
    assert str(tmp_path.parent) not in (tmp_path / "report.html").read_text()


def test_the_model_is_left_as_found_even_after_an_error():
    module = built("VirtualNodeGINE").train()
    before = copy.deepcopy(module.state_dict())

    @explainkit.register_explainer("faulty")
    def faulty(model, graphs, target):
        model.predict(graphs, model.embed(graphs), torch.zeros(graphs.num_edges + 1))

    model = explainkit.wrap(module, "binary", "ogb")
    first = explainkit.predict(model, SMILES)
    figures = explainkit.evaluate(
        model, SMILES, explainers="faulty,gnnexplainer,deeplift", budgets=BUDGETS
    )
    assert list(figures["declined"]) == ["faulty"]
    assert explainkit.predict(model, SMILES) == first
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(m.training and not m._forward_hooks for m in module.modules())
    assert all(p.requires_grad and p.grad is None for p in module.parameters())


def test_one_task_of_many_is_explained_by_name_or_number():
    names = [f"assay{i}" for i in range(12)]
    module = built("multi_task").eval()
    model = explainkit.wrap(module, "multilabel", "ogb", task_names=names)
    single = built("VirtualNodeGINE").eval()
    state = module.state_dict()
    single.load_state_dict(state | {k: state[k][7:8] for k in ("head.weight", "head.bias")})
    (expected,) = explainkit.explain(
        explainkit.wrap(single, "binary", "ogb"), SMILES[:1], "saliency"
    )
    for task in ("assay7", 7):
        (found,) = explainkit.explain(model, SMILES[:1], "saliency", target_task=task)
        assert found.task == "assay7"
        np.testing.assert_allclose(
            found.scores["saliency"].nodes, expected.scores["saliency"].nodes, 1e-4
        )


def test_a_saturated_probability_still_has_gradients():
    def scores(bias):
        module = built("GAT")
        module.head.bias.data.fill_(bias)
        model = explainkit.wrap(module, **CASES["GAT"])
        return explainkit.explain(model, SMILES[:1], "saliency")[0].scores["saliency"].nodes

    np.testing.assert_allclose(scores(60), scores(0), 1e-4)


def test_the_embedding_layer_can_be_named():
    model = explainkit.wrap(built("GCN"), **CASES["GCN"], embedding="degree")
    assert model.describe()["embedding"] == ["degree"]
    assert explainkit.wrap(built("GCN"), **CASES["GCN"]).describe()["embedding"] == [
        "element",
        "degree",
    ]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("VirtualNodeGINE", {"features": "pyg"}, "--features ogb"),
        ("VirtualNodeGINE", {"embedding": "atom"}, "Did you mean 'atoms'"),
        ("VirtualNodeGINE", {"embedding": "head"}, "one row per node"),
        ("VirtualNodeGINE", {"features": None}, "--features"),
        ("GAT", {"output": "logits"}, "--output probabilities"),
        ("PNA", {"task": "binary"}, "3 output"),
        ("PNA", {"output": "probabilities"}, "not probabilities"),
        ("on_masses", {"features": "ogb"}, r"\[nodes, 9\]"),
    ],
)
def test_a_wrong_description_of_the_model_is_refused(name, changes, message):
    with pytest.raises(ExplainkitError, match=message):
        explainkit.predict(explainkit.wrap(built(name), **CASES[name] | changes), SMILES)


def test_ready_made_graphs_in_the_other_scheme_are_refused(molecule_model):
    for model in (molecule_model, explainkit.wrap(built("VirtualNodeGINE"), "binary", "ogb")):
        with pytest.raises(ExplainkitError, match="misread"):
            explainkit.predict(model, [from_smiles("CC(=O)NC")])
        ready, written = (explainkit.predict(model, [item])[0] for item in (ogb_data("CCO"), "CCO"))
        assert ready["probability"] == written["probability"]


def test_a_featuriser_of_smiles_follows_the_molecules_atom_order():
    model = explainkit.wrap(built("GAT"), "binary", from_smiles, output="probabilities")
    written, parsed = (
        explainkit.explain(model, [item], "saliency")[0].scores["saliency"].nodes
        for item in ("OC(=O)CCN", Chem.MolFromSmiles("OC(=O)CCN"))
    )
    np.testing.assert_allclose(parsed, written, 1e-4)


def test_edge_scores_are_declined_for_a_model_without_message_layers():
    class Dense(torch.nn.Linear):
        def forward(self, data):
            return (
                super()
                .forward(data.x)
                .new_zeros(data.num_graphs, 1)
                .index_add(0, data.batch, super().forward(data.x))
            )

    model = explainkit.wrap(Dense(2, 1), "regression", user_models.atom_masses)
    figures = explainkit.evaluate(model, SMILES, explainers="saliency,pgexplainer,gradcam")
    assert set(figures["declined"]) == {"pgexplainer", "gradcam"}
    assert any("saliency gives no edge scores, because" in text for text in figures["warnings"])


class Typed(torch.nn.Module):
    """Integer node types as a vector, edge weights, and its representation beside the output."""

    def __init__(self):
        super().__init__()
        self.types, self.conv, self.head = (
            torch.nn.Embedding(3, 8),
            GCNConv(8, 8),
            torch.nn.Linear(8, 1),
        )

    def forward(self, x, ei, edge_weight, b):
        pooled = global_add_pool(
            self.conv(self.types(x).view(len(x), 8), ei, edge_weight).tanh(), b
        )
        return pooled, self.head(pooled)


def test_node_types_and_edge_weights_of_a_networkx_graph_reach_the_model():
    graph, module = nx.path_graph(3), Typed()
    nx.set_node_attributes(graph, {0: 2, 1: 0, 2: 1}, "x")
    nx.set_edge_attributes(graph, {(0, 1): 0.01, (1, 2): 50}, "weight")
    data = from_networkx(graph)
    expected = module(data.x, data.edge_index, data.weight, None)[1].item()
    (found,) = explainkit.explain(explainkit.wrap(module, "regression"), [graph], "saliency")
    assert found.prediction == pytest.approx(expected, abs=1e-5)
    assert found.scores["saliency"].nodes.all()


def test_a_category_inside_real_valued_features_is_attributed():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.degree = torch.nn.Embedding(9, 1)

        def forward(self, data):
            return global_add_pool(self.degree(data.x[:, 1].long()) + data.x[:, :1], data.batch)

    model = explainkit.wrap(Net(), "regression", user_models.atom_masses)
    (found,) = explainkit.explain(model, SMILES[:1], "integrated_gradients")
    assert found.scores["integrated_gradients"].completeness_error < 1e-4


def test_added_hydrogens_keep_the_truth_and_the_drawing():
    def with_hydrogens(mol):
        return user_models.atom_masses(Chem.AddHs(mol))

    model = explainkit.wrap(built("on_masses"), "regression", with_hydrogens)
    (example,) = explainkit.report(model, ["CO"], truth_smarts="O").findings["examples"]
    assert (example["truth"]["nodes"], example["drawing"]["names"]) == (
        [0, 1, 0, 0, 0, 0],
        list("COHHHH"),
    )


def test_labels_that_are_not_the_models_classes_need_naming():
    module, labels = built("VirtualNodeGINE"), [1, 2, 1, 2, 2]
    with pytest.raises(ExplainkitError, match="--classes"):
        explainkit.evaluate(explainkit.wrap(module, "binary", "ogb"), SMILES, labels=labels)
    named = explainkit.wrap(module, "binary", "ogb", classes=[1, 2])
    assert (
        explainkit.evaluate(named, SMILES, labels=labels, explainers="random")["prediction"][
            "labelled"
        ]
        == 5
    )
