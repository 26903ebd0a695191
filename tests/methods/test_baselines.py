"""For each baseline, the properties that tell it from the others."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from explainkit.methods.dare import lower_bound, upper_estimate
from explainkit.methods.masks import reverse_edges, top_edges
from explainkit.training.loop import train_epoch
from explainkit.training.steps import Steps
from tests.helpers import make_method, packed, reached, step, toy_graphs, undirected

GRAPHS = toy_graphs(6)
Y = GRAPHS.y[:, 0].long()


def per_graph_sums(edge_values):
    return torch.zeros(len(GRAPHS)).index_add(0, GRAPHS.graph_of_edge, edge_values).tolist()


@pytest.mark.parametrize("share", [0.01, 0.25, 0.5])
def test_dir_keeps_each_graphs_best_edges(share):
    _, out, _ = step(make_method("dir", edge_share=share), GRAPHS)
    causal = out.kept["causal"]
    assert per_graph_sums(causal) == [
        max(1, int(share * e)) for e in GRAPHS.edge_ptr.diff().tolist()
    ]
    for graph in range(len(GRAPHS)):
        own = GRAPHS.graph_of_edge == graph
        assert (
            out.edge_scores[own & (causal == 1)].min() >= out.edge_scores[own & (causal == 0)].max()
        )


def test_tied_edges_can_be_kept_together():
    assert top_edges(torch.zeros(GRAPHS.num_edges), GRAPHS, 0.25, keep_ties=True).all()


def test_dir_losses():
    method = make_method("dir")
    _, out, terms = step(method, GRAPHS)
    assert set(terms) == {"prediction", "shortcut"}
    assert_close(terms["prediction"], F.cross_entropy(out.logits, Y))
    assert [n for n, part in method.named_children() if reached(terms["shortcut"], part)] == [
        "shortcut_predictor"
    ]
    method.start_epoch(2)
    terms = step(method, GRAPHS)[2]
    assert terms["variance"] > 0
    assert not reached(terms["intervention"] + terms["variance"], method.shortcut_predictor)
    shortcuts = torch.randn(6, 3)
    loop = torch.stack([F.cross_entropy(out.logits * s.sigmoid(), Y) for s in shortcuts])
    assert_close(method.risks(out.logits, shortcuts, GRAPHS.y), loop)
    assert method.risks(out.logits, shortcuts[:1].expand(6, 3), GRAPHS.y).var().item() == approx(0)


def test_disc_trains_each_encoder_by_its_own_loss_yet_predicts_from_both():
    method = make_method("disc")
    h, out, terms = step(method, GRAPHS)
    reach = [[reached(terms[t], e) for e in (method.encoder, method.bias_encoder)] for t in terms]
    assert (list(terms), reach) == (["prediction", "bias"], [[True, False], [False, True]])
    causal, bias = method.both_logits(out.rationale, out.kept["bias"])
    own, other = (F.cross_entropy(logits, Y, reduction="none") for logits in (causal, bias))
    assert_close(terms["prediction"], (other / (own + other) * own).mean())
    assert_close(terms["bias"], (0.7 * (-0.7 * other).exp() * other).mean())
    method.bias_encoder.after[-1][0].bias.data += 1
    assert not torch.allclose(method(GRAPHS, h).logits, out.logits)
    for epoch, swaps in ((10, False), (11, True)):
        method.start_epoch(epoch)
        assert ("swap" in step(method, GRAPHS)[2]) == swaps
    assert method.first_selectable_epoch() == 11


def test_grea_replaces_every_environment_and_alternates():
    method = make_method("grea").eval()
    h, out, terms = step(method, GRAPHS)
    r, e = out.rationale, method.rest(GRAPHS, h, out)
    loop = [
        F.cross_entropy(method.predictor((r[i] + e[j])[None]), Y[i, None])
        for i in range(6)
        for j in range(6)
    ]
    assert_close(terms["replacement"], torch.stack(loop).mean())
    assert_close(step(method, GRAPHS, seed=7)[2], terms)
    nodes = method.encoder(h[:, 8:], GRAPHS).split(GRAPHS.sizes.tolist())
    assert_close(r + e, torch.stack([part.sum(0) for part in nodes]))

    steps = Steps(method)
    separator, others = (
        {"embedding.0", "separator", "scorer"},
        {"embedding.1", "encoder", "predictor"},
    )
    for epoch, expected in ((0, separator), (1, others), (4, separator)):
        before = {name: p.clone() for name, p in method.named_parameters()}
        terms = train_epoch(steps, GRAPHS, epoch)
        changed = [
            name for name, p in method.named_parameters() if not torch.equal(p, before[name])
        ]
        assert {
            part for part in separator | others if any(n.startswith(part) for n in changed)
        } == expected
        assert ("size" in terms) == (expected == separator)


@pytest.mark.parametrize(
    ("kind", "logits", "value"),
    [
        ("multiclass", [1, 1, 2], math.log(32) / 3 - math.log(3)),
        ("binary", [3], math.log(4 / 3) / 2),
    ],
)
def test_cal_pushes_the_trivial_part_towards_uniform_without_labels(kind, logits, value):
    method, graphs = make_method("cal", kind), toy_graphs(6, kind)
    assert method.non_uniformity(torch.zeros(2, len(logits))).item() == approx(0, abs=1e-6)
    assert method.non_uniformity(torch.tensor([logits]).log()).item() == approx(value, abs=1e-6)
    relabelled = replace(graphs, y=graphs.y.flip(0))
    assert_close(step(method, relabelled)[2]["uniformity"], step(method, graphs)[2]["uniformity"])


def test_cal_branches_are_weighted_gcn_layers_on_complementary_attention():
    method, seen = make_method("cal").eval(), []
    for branch in (method.causal, method.trivial):
        branch.register_forward_hook(lambda _, arguments, result: seen.append((*arguments, result)))
    step(method, GRAPHS)
    (nodes, _, attention, weight, result), (_, _, rest_attention, rest_weight, _) = seen
    assert_close(
        torch.cat([attention + rest_attention, weight + rest_weight]).unique(), torch.ones(1)
    )
    reference = GCNConv(8, 8)
    reference.lin.weight = method.causal.linear.weight
    normed = method.causal.norm(attention[:, None] * nodes)
    assert_close(result, reference(normed, GRAPHS.edge_index, weight).relu())


def test_gsat_information_loss_schedule_and_sampling():
    method = make_method("gsat", epochs=100, attention_dropout=0)
    for epoch, rate in ((0, 0.9), (10, 0.8), (20, 0.7), (30, 0.7)):
        method.start_epoch(epoch)
        assert method.rate == approx(rate)
    assert method.first_selectable_epoch() == 20
    assert method.information(torch.full((5,), 0.7)).item() == approx(0, abs=1e-5)
    assert method.information(torch.ones(5)).item() == approx(-math.log(0.7), abs=1e-5)
    first, second = (step(method, GRAPHS, seed)[1].edge_scores for seed in (1, 2))
    assert not torch.allclose(first, second)
    reverse = reverse_edges(GRAPHS)
    assert torch.equal(GRAPHS.edge_index[:, reverse], GRAPHS.edge_index.flip(0))
    assert_close(first[reverse], first)
    assert_close(*(step(method.eval(), GRAPHS, seed)[1].edge_scores for seed in (1, 2)))
    out = step(make_method("gsat", attention="node"), GRAPHS)[1]
    assert_close(out.edge_scores, out.node_scores[GRAPHS.edge_index].prod(0))


def test_gil_penalises_gradients_that_differ_between_environments(monkeypatch):
    assert step(make_method("gil", environments=1), GRAPHS)[2]["invariance"] == 0
    method = make_method("gil", invariance_weight=1)
    monkeypatch.setattr(method, "batch_environments", lambda *_: torch.tensor([0, 0, 1, 1, 1, 1]))
    _, out, terms = step(method, GRAPHS)
    risks = [F.cross_entropy(out.logits[part], Y[part]) for part in (slice(2), slice(2, 6))]
    last = list(method.predictor.network[-1].parameters())
    gap = torch.autograd.grad(risks[0] - risks[1], last, retain_graph=True)
    assert_close(terms["prediction"], sum(risks) / 2)
    assert_close(terms["invariance"], sum(part.square().sum() for part in gap) / 4)
    assert reached(terms["invariance"], method.separator)


def test_gil_can_read_out_each_node_by_its_best_edge(monkeypatch):
    method = make_method("gil", mask_readout=True, pooling="sum")
    monkeypatch.setattr(method.encoder, "forward", lambda h, *_: h)
    path = packed(undirected([[0]] * 4, [(0, 1), (1, 2), (2, 3)]))
    part = torch.tensor([0.5, 0.25, 0, 0.75, 0.25, 0])
    assert method.encode_part(path, torch.eye(4), part).tolist() == [[0.75, 0.75, 0.25, 0]]


@given(st.integers(1, 8), st.integers(0, 99))
def test_dare_bounds(count, seed):
    scores = 5 * torch.rand(count, count, generator=torch.Generator().manual_seed(seed))
    assert lower_bound(scores) <= min(upper_estimate(scores), math.log(count)) + 1e-5


def test_dare_keeps_the_critics_gradient_and_the_models_apart():
    method = make_method("dare")
    terms = step(method, GRAPHS)[2]
    assert [n for n, part in method.named_children() if reached(terms["critic"], part)] == [
        "critic"
    ]
    assert reached(terms["information"], method.separator)
    assert not reached(terms["information"], method.critic)
    scores = method.critic(torch.ones(4, 8), torch.randn(4, 8))
    assert [lower_bound(scores).item(), upper_estimate(scores).item()] == approx([0, 0], abs=1e-6)
