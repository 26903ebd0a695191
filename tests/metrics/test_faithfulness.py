from dataclasses import astuple

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool

import explainkit
from explainkit.metrics.faithfulness import Deletion
from explainkit.metrics.verdict import verdict
from tests.hand_models import MarkedEdges, marked_paths
from tests.helpers import packed, undirected


def experiment(module, data, task="binary"):
    graphs = explainkit.load_dataset(data).graphs
    model = explainkit.wrap(module, task)
    model.meet(lambda: graphs)
    return Deletion(model, graphs, 0)


def test_fidelity_by_hand_and_whatever_the_scale():
    deletion = experiment(MarkedEdges(), marked_paths()).take([0])
    marks = deletion.graphs.x[:, 0]
    found = deletion.faithfulness(marks)
    whole, none = torch.tensor([2.0, -6]).sigmoid().tolist()
    # The top 20 % of 14 nodes are the three marked ones.
    assert (found.removed[2, 0], found.kept[2, 0]) == approx((whole - none, 0), abs=1e-6)
    assert found.kept[0, 0] == approx(whole - none)
    assert (found.robust_kept[0], found.supergraph[0]) == approx((0, 0), abs=1e-6)
    np.testing.assert_equal(astuple(deletion.faithfulness(100 * marks - 7)), astuple(found))


@pytest.mark.parametrize("nodes_at_once", [1, 700, 10**6])
def test_many_deletions_at_once_equal_one_at_a_time(monkeypatch, graph_model, nodes_at_once):
    monkeypatch.setattr("explainkit.metrics.faithfulness._NODES_AT_ONCE", nodes_at_once)
    graphs = graph_model.own_data().graphs.take(range(12))
    deletion, lot = Deletion(graph_model, graphs, 0), torch.Generator().manual_seed(0)
    keeps = [torch.rand(graphs.num_nodes, generator=lot) < share for share in (0.9, 0, 0.5, 0.7, 1)]
    before = deletion.confidence(deletion.out)
    alone = [before - deletion.confidence(graph_model.outputs(graphs.subgraphs(k))) for k in keeps]
    expected = torch.stack(alone).numpy()
    expected[np.stack([graphs.sum_nodes(k.long()) == 0 for k in keeps])] = np.nan
    np.testing.assert_allclose(deletion.drops(keeps), expected, atol=1e-5)


def test_an_empty_explanation_of_a_single_logit_scores_like_random():
    deletion = experiment(MarkedEdges(), marked_paths(60)).take(range(0, 60, 2))
    assert deletion.faithfulness(torch.zeros(deletion.graphs.num_nodes)).score.mean() < 0
    assert deletion.faithfulness(deletion.graphs.x[:, 0]).score.mean() > 0.4


def test_nodes_are_really_deleted_from_a_gcn():
    class Net(GCNConv):
        def forward(self, x, edge_index, batch):
            return global_add_pool(super().forward(x, edge_index), batch)

    torch.manual_seed(0)
    net, (graph, *_) = Net(2, 1), marked_paths()
    deletion = experiment(net, marked_paths()).take([0])
    keep = torch.arange(14) % 3 > 0
    logits = [net(g.x, g.edge_index, None).item() for g in (graph, graph.subgraph(keep))]
    before, after = (np.sign(logits[0]) * torch.tensor(logits)).sigmoid().tolist()
    assert deletion.drop(keep)[0] == approx(before - after, abs=1e-6)


def test_deletion_recomputes_structural_features(graph_model):
    ring = [(v, (v + 1) % 5) for v in range(5)]
    whole, opened = (
        packed(undirected(np.ones((5, 4)), ring)),
        packed(undirected(np.ones((4, 4)), ring[:3])),
    )
    deletion = Deletion(graph_model, whole, 0)
    expected = deletion.confidence(deletion.out) - deletion.confidence(graph_model.outputs(opened))
    assert deletion.drop(torch.arange(5) < 4)[0] == approx(float(expected), abs=1e-6)


@pytest.mark.parametrize("size", [2, 3, 5, 9])
def test_the_subgraph_rule_recovers_motifs_of_any_size(size):
    deletion = experiment(MarkedEdges(size - 1), marked_paths(motif=size, size=24)).take([0, 2, 4])
    marks, noise = deletion.graphs.x.T
    # One marked node stands far out, so the largest fall in score alone would stop too early.
    support = marks + 0.3 * noise + 5 * (marks.diff(prepend=torch.zeros(1)) > 0) * (size > 2)
    assert torch.equal(deletion.subgraph(support), marks > 0)


def test_supergraphs_expose_a_mask_that_only_encodes_the_label():
    class Small(nn.Module):
        """Positive if a node is marked, and for any lone node: a loophole for a mask to use."""

        def forward(self, x, edge_index, batch):
            count = global_add_pool(torch.ones_like(x[:, :1]), batch)
            return torch.where(count == 1, 9.0, 18 * global_max_pool(x[:, :1], batch) - 9)

    deletion = experiment(Small(), marked_paths(40, motif=1)).take(range(0, 40, 2))
    marks, noise = deletion.graphs.x.T
    decoys = (noise - marks).view(20, 14)
    encoded = deletion.faithfulness((decoys == decoys.amax(1, keepdim=True)).flatten().float())
    honest = deletion.faithfulness(marks)
    assert encoded.kept[0].max() == approx(0, abs=1e-6) == honest.kept[0].max()
    assert encoded.supergraph.mean() > 0.5 > 0.01 > honest.supergraph.mean()


def test_the_verdict_prefers_the_truth_to_random_and_to_its_inverse():
    explainkit.register_explainer("true", lambda model, graphs, target: graphs.x[:, 0])
    explainkit.register_explainer("inverse", lambda model, graphs, target: -graphs.x[:, 0])
    explainkit.register_explainer("flat", lambda model, graphs, target: 0 * graphs.x[:, 0])
    model = explainkit.wrap(MarkedEdges(), "binary")
    figures = explainkit.evaluate(model, marked_paths(60), explainers="inverse,true,flat")
    assert (figures["verdict"]["best"], set(figures["verdict"]["like_random"])) == (
        "true",
        {"inverse", "flat"},
    )
    assert figures["agreement"]["true"]["inverse"] == approx(-1)
    assert any("flat gives all nodes the same score" in text for text in figures["warnings"])
    blind = [graph.update({"truth": 1 - graph.truth}) for graph in marked_paths(60)]
    assert (
        explainkit.evaluate(model, blind, explainers="inverse,true,flat")["verdict"]
        == figures["verdict"]
    )
    assert (
        "No explanation deserves trust"
        in explainkit.evaluate(model, blind, explainers="inverse")["verdict"]["summary"]
    )


def test_a_model_near_chance_is_called_out_and_stability_is_measured():
    graphs = [
        graph.update({"y": torch.tensor([i // 2 % 2])}) for i, graph in enumerate(marked_paths())
    ]
    figures = explainkit.evaluate(
        explainkit.wrap(MarkedEdges(), "binary"), graphs, explainers="saliency,gradient_shap"
    )
    assert figures["verdict"]["near_chance"]
    assert figures["explainers"]["saliency"]["stability"] is None
    assert -1 < figures["explainers"]["gradient_shap"]["stability"] < 1


@pytest.mark.parametrize(("bias", "message"), [(-50, "mask is empty"), (50, "mask is full")])
def test_an_empty_or_full_rationale_is_called_out(graph_model, bias, message):
    model = explainkit.load(graph_model.path)
    model.method.inner.scorer.bias.fill_(bias)
    assert any(
        message in text
        for text in explainkit.evaluate(model, explainers="rationale", limit=4)["warnings"]
    )


def test_a_reliable_but_tiny_gain_or_too_few_graphs_earn_no_trust():
    chance = np.random.default_rng(0).normal(size=50)
    assert verdict({"random": chance, "a": chance + 0.01}, np.ones(50))["best"] is None
    assert verdict({"random": chance[:5], "a": chance[:5] + 1}, np.ones(5))["best"] is None
    found = verdict({"random": chance, "a": chance + 0.5, "b": chance + 0.5}, np.ones(50))
    assert (found["best"], found["tied"]) == ("a", ["b"])
