"""Attributions against plain loops, the libraries' own results, and known answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from captum.attr import DeepLift
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from torch import nn
from torch.testing import assert_close
from torch_geometric import explain as pyg
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GraphConv, global_add_pool

import explainkit
from explainkit.explainers import EXPLAINERS
from explainkit.explainers.gnnexplainer import initial_masks
from explainkit.explainers.runner import Runner
from explainkit.runtime import in_chunks
from tests.hand_models import Additive, MarkedEdges, marked_paths
from tests.helpers import toy_graphs

BUILT_IN = EXPLAINERS.names()
BUDGETS = {"shapley": 2, "gnnexplainer": 10, "pgexplainer": 1, "gradient_shap": 3}
ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"


def scores_of(model, name, graphs, **options):
    runner = Runner(model, budgets=BUDGETS, **options)
    runner.resolve_target()
    return runner.score(name, graphs, runner.target_for(model.outputs(graphs)))


def plain_loop(model, raw, name):
    """Node and edge scores of one graph, by autograd alone, one step at a time."""
    graph = model.prepare(raw)
    h, ones, pairs = model.embed(graph), torch.ones(len(graph.pairs)), graph.pairs
    baseline, predicted = model.baseline(graph, h), int(model.predict(graph, h).argmax())

    def gradients(at, weights):
        at, weights = at.clone().requires_grad_(), weights.clone().requires_grad_()
        out = model.predict(graph, at, weights[pairs.of_edge])[0]
        others = out[torch.arange(len(out)) != predicted]
        return torch.autograd.grad(
            out[predicted] - others.logsumexp(0) if len(others) else out[0], (at, weights)
        )

    on_nodes, on_edges = gradients(h, ones)
    if name == "saliency":
        return on_nodes.norm(dim=1), on_edges.abs()
    nodes, edges = (on_nodes * h).sum(1), on_edges
    if name == "integrated_gradients":
        nodes, edges = 0, 0
        for point, weight in zip(*np.polynomial.legendre.leggauss(50), strict=True):
            alpha = float(point + 1) / 2
            on_nodes, on_edges = gradients(baseline + alpha * (h - baseline), alpha * ones)
            nodes = nodes + float(weight) / 2 * (on_nodes * (h - baseline)).sum(1)
            edges = edges + float(weight) / 2 * on_edges
    for (u, v), score in zip(pairs.ends.T, edges, strict=True):
        nodes[u] += score / 2
        nodes[v] += score / 2
    return nodes, edges


@pytest.mark.parametrize("name", ["integrated_gradients", "saliency", "input_x_gradient"])
@pytest.mark.parametrize("fixture", ["graph_model", "molecule_model"])
def test_batched_captum_scores_equal_a_plain_loop(name, fixture, request):
    model = request.getfixturevalue(fixture)
    graphs = model.own_data().graphs.take(range(8))
    found = scores_of(model, name, graphs)
    nodes, edges = zip(*(plain_loop(model, graphs.take([i]), name) for i in range(8)), strict=True)
    assert_close(
        [found.nodes, found.edges], [torch.cat(nodes), torch.cat(edges)], atol=5e-3, rtol=5e-3
    )


def test_integrated_gradients_add_up_and_a_poor_integral_is_flagged(molecule_model, caplog):
    model = molecule_model
    graph = model.prepare(model.own_data().graphs.take([3]))
    h = model.embed(graph)
    silent = model.predict(graph, model.baseline(graph, h), torch.zeros(graph.num_edges))
    change = float(model.predict(graph, h) - silent)
    scores = scores_of(model, "integrated_gradients", graph)
    assert float(scores.nodes.sum()) == pytest.approx(
        change, abs=0.05 * float(scores.nodes.abs().sum())
    )
    explainkit.explain(
        model, [ASPIRIN], "integrated_gradients", budgets={"integrated_gradients": 1}
    )
    assert "misses the change in output by" in caplog.text


@pytest.mark.parametrize("name", BUILT_IN)
def test_scores_depend_on_the_seed_and_not_on_the_batch_or_the_edge_order(name, molecule_model):
    graphs = molecule_model.own_data().graphs.take(range(6))
    together, alone = scores_of(molecule_model, name, graphs), graphs.take([5])
    order = torch.randperm(alone.num_edges, generator=torch.Generator().manual_seed(0))
    alone = replace(alone, edge_index=alone.edge_index[:, order], edge_attr=alone.edge_attr[order])
    found = scores_of(molecule_model, name, alone)
    assert len(found.edges) == alone.num_edges // 2
    expected = together.nodes[-len(found.nodes) :], together.edges[-len(found.edges) :]
    assert_close((found.nodes, found.edges), expected, atol=5e-3, rtol=5e-3)
    assert torch.equal(scores_of(molecule_model, name, alone).nodes, found.nodes)
    reseeded = scores_of(molecule_model, name, alone, seed=1).nodes
    assert torch.equal(reseeded, found.nodes) != EXPLAINERS.get(name).stochastic


# The others are left out because their libraries make CPU tensors and then move them.
@pytest.mark.parametrize(
    "name",
    ["rationale", "saliency", "input_x_gradient", "deeplift", "gradcam", "gnnexplainer", "random"],
)
def test_explaining_makes_no_tensor_on_the_default_device(name, graph_model):
    graphs = graph_model.own_data().graphs.take([0, 1])
    with torch.device("meta"):
        assert scores_of(graph_model, name, graphs).nodes.isfinite().all()


@pytest.mark.parametrize(
    "name",
    ["integrated_gradients", "input_x_gradient", "deeplift", "occlusion", "shapley", "gradcam"],
)
def test_an_additive_models_true_attributions_are_found_with_their_sign(name):
    graph = marked_paths(1)[0]
    zero = Data(torch.zeros(2, 2), torch.tensor([[0], [1]]))
    model = explainkit.wrap(Additive(), "binary", background=[zero])
    for target, sign in ((None, 1), (0, -1)):
        (found,) = explainkit.explain(model, [graph], name, target=target, budgets=BUDGETS)
        np.testing.assert_allclose(
            found.scores[name].nodes, sign * graph.x @ torch.tensor([2.0, -1]), atol=1e-4
        )


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in ("rationale", "random")])
def test_every_explainer_finds_the_motif_of_a_hand_set_model(name):
    model = explainkit.wrap(MarkedEdges(), "binary")
    figures = explainkit.evaluate(model, marked_paths(12), explainers=name, budgets={"shapley": 8})
    assert figures["explainers"][name]["node_auc"] > 0.9


class Activations(nn.Module):
    def __init__(self, style):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.head = GCNConv(3, 6), GCNConv(6, 6), nn.Linear(6, 1)
        self.acts = {
            "modules": nn.ModuleList([nn.ReLU(), nn.ReLU()]),
            "reused": nn.ModuleList([nn.ReLU(inplace=True)] * 2),
            "functions": [nn.functional.relu, torch.relu_],
            "normalised": [nn.ReLU(), lambda h: nn.functional.layer_norm(h, [6])],
        }[style]

    def forward(self, x, edge_index, batch):
        h = self.acts[1](self.second(self.acts[0](self.first(x, edge_index)), edge_index))
        return self.head(global_add_pool(h, batch))


def wrapped_on(module, graph, task="regression"):
    model = explainkit.wrap(module, task)
    model.meet(lambda: graph)
    return model


@pytest.mark.parametrize("style", ["modules", "reused", "functions"])
def test_deeplift_equals_captums_however_activations_are_written(style):
    graph, pair = toy_graphs(1), toy_graphs(1).repeat(2)

    class Stacked(Activations):
        def forward(self, x):
            return super().forward(x.flatten(0, 1), pair.edge_index, pair.graph_of_node)

    x = graph.x[None].clone().requires_grad_()
    expected = DeepLift(Stacked("modules")).attribute(
        x, x.mean(1, keepdim=True).expand_as(x).detach()
    )
    found = scores_of(wrapped_on(Activations(style), graph), "deeplift", graph)
    assert_close(found.nodes, expected[0].sum(1), atol=1e-5, rtol=1e-4)
    assert (float(found.completeness), found.notes) == (pytest.approx(0, abs=1e-4), [])


def test_deeplift_names_the_step_that_it_has_no_rule_for():
    found = scores_of(
        wrapped_on(Activations("normalised"), toy_graphs(1)), "deeplift", toy_graphs(1)
    )
    assert "layer normalisation" in found.notes[0]


def test_batched_gnnexplainer_equals_the_librarys_graph_by_graph():
    graphs, module = toy_graphs(3), Activations("modules")
    model = wrapped_on(module, graphs, "binary")
    runner = Runner(model, budgets={"gnnexplainer": 30})
    found = runner.score("gnnexplainer", graphs, runner.target_for(model.outputs(graphs)))

    class SameStart(pyg.GNNExplainer):
        def _initialize_masks(self, x, edge_index):
            nodes, edges = initial_masks(graph, 0)
            self.node_mask, self.edge_mask = nn.Parameter(nodes[:, None]), nn.Parameter(edges)

    nodes, edges = [], []
    for graph in graphs.batches(1):
        config = {"mode": "binary_classification", "task_level": "graph", "return_type": "raw"}
        explainer = pyg.Explainer(module, SameStart(30), "model", config, "object", "object")
        result = explainer(graph.x, graph.edge_index, batch=graph.graph_of_node)
        nodes.append(result.node_mask[:, 0])
        edges.append(graph.pairs.mean_of_edges(result.edge_mask))
    assert_close(
        [found.nodes, found.edges], [torch.cat(nodes), torch.cat(edges)], atol=1e-4, rtol=0
    )


def test_zero_features_are_pointed_out_and_edges_still_get_scores(caplog):
    class Degrees(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GraphConv(1, 1)
            nn.init.ones_(self.conv.lin_rel.weight)

        def forward(self, x, edge_index, batch):
            return global_add_pool(self.conv(x + 1, edge_index), batch)

    graph = Data(torch.zeros(3, 1), torch.tensor([[0, 1, 1, 2, 2], [1, 0, 2, 1, 2]]))
    (found,) = explainkit.explain(
        explainkit.wrap(Degrees(), "regression"), [graph], "integrated_gradients"
    )
    edges = found.scores["integrated_gradients"].edges
    assert np.array(edges) == pytest.approx(np.array([(0, 1, 2), (1, 2, 2), (2, 2, 1)]))
    assert "All node features are zero" in caplog.text


@settings(max_examples=12)
@given(
    st.sampled_from([ASPIRIN, "C[C@H](N)O", "F/C=C/[C@@](Cl)(Br)c1ccncc1", "[Na+].[O-]C=O"]),
    st.randoms(),
)
def test_respelling_a_smiles_keeps_the_prediction_and_moves_the_scores(
    molecule_model, smiles, random
):
    molecule = Chem.MolFromSmiles(smiles)
    order = random.sample(range(molecule.GetNumAtoms()), molecule.GetNumAtoms())
    renumbered = Chem.RenumberAtoms(molecule, order)
    respelled = Chem.MolToSmiles(renumbered, canonical=False)
    written = [order[i] for i in renumbered.GetPropsAsDict(True, True)["_smilesAtomOutputOrder"]]
    first, second = explainkit.explain(molecule_model, [smiles, respelled])
    assert second.probability == pytest.approx(first.probability, abs=1e-5)
    for name, scores in first.scores.items():
        np.testing.assert_allclose(second.scores[name].nodes, scores.nodes[written], atol=5e-3)


@settings(max_examples=8)
@given(st.integers(0, 359), st.randoms())
def test_renumbering_nodes_keeps_the_prediction_and_moves_the_scores(graph_model, index, random):
    graph = graph_model.own_data().graphs.take([index])
    new = torch.tensor(random.sample(range(graph.num_nodes), graph.num_nodes))
    pair = [Data(graph.x, graph.edge_index), Data(graph.x[new.argsort()], new[graph.edge_index])]
    first, second = explainkit.explain(graph_model, pair, "rationale")
    assert (second.prediction, second.probability) == (
        first.prediction,
        pytest.approx(first.probability, abs=1e-4),
    )
    np.testing.assert_allclose(
        second.scores["rationale"].nodes[new], first.scores["rationale"].nodes, atol=1e-4
    )


def test_a_batch_that_exhausts_memory_is_halved():
    def tight(chunk):
        if len(chunk) > 2:
            raise torch.OutOfMemoryError
        return chunk.sizes

    graphs = toy_graphs(7)
    assert torch.equal(torch.cat(in_chunks(tight, graphs, torch.device("cpu"))), graphs.sizes)
