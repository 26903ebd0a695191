"""Each of C2R's terms against the paper's equation, worked without the method's own helpers."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch.testing import assert_close

from explainkit.methods.base import Output
from explainkit.methods.masks import relaxed_sample
from tests.helpers import disturbed, make_method, packed, reached, step, toy_graphs, undirected

GRAPHS = toy_graphs(6)


def per_graph(values):
    return values.split(GRAPHS.sizes.tolist())


def info_nce(first, second, temperature=0.2):
    total = 0
    for i, anchor in enumerate(first):
        scores = [math.exp(F.cosine_similarity(anchor, b, 0) / temperature) for b in second]
        total += math.log(scores[i] / np.mean(scores))
    return total / len(first)


@torch.no_grad()
def test_every_term_of_equation_16():
    method = make_method("c2r", environments=2, cycle_weight=0.3, size_weight=0.7).eval()
    h, inner, y = method.embed(GRAPHS), method.inner, GRAPHS.y[:, 0].long()
    mask = inner.scorer(inner.separator(h[:, :8], GRAPHS)).sigmoid()
    nodes = inner.encoder(h[:, 8:], GRAPHS)
    h_r = torch.stack([part.mean(0) for part in per_graph(mask * nodes)])
    h_n = torch.stack([part.mean(0) for part in per_graph((1 - mask) * nodes)])
    encoded = method.classifier_encoder(method.classifier_embedding(GRAPHS), GRAPHS)
    h_en = torch.stack([part.mean(0) for part in per_graph(encoded)])
    method.centres.copy_(h_n[:2])
    own = torch.cdist(h_n, h_n[:2]).argmin(1)
    moved = method.generator(torch.cat([h_en, h_n[1 - own]], 1))
    back = method.generator(torch.cat([moved, h_n[own]], 1))
    expected = {
        "prediction": F.cross_entropy(inner.predictor(h_r), y),
        "size": 0.7 * np.mean([abs(part.mean() - 0.4) for part in per_graph(mask)]),
        "original": F.cross_entropy(inner.predictor(h_en), y),
        "counterfactual": F.cross_entropy(inner.predictor(moved), y),
        "cycle": -0.3 * info_nce(back, h_en),
        "distillation": -info_nce(h_r, h_en),
    }
    found = {name: float(term) for name, term in step(method, GRAPHS)[2].items()}
    assert found == approx({name: float(value) for name, value in expected.items()}, abs=1e-5)


def test_the_separator_samples_like_a_two_way_gumbel_softmax():
    torch.manual_seed(0)
    logits = torch.full((40_000,), 0.8)
    reference = F.gumbel_softmax(torch.stack([logits, 0 * logits], 1), tau=0.5)[:, 0]
    levels = torch.linspace(0.1, 0.9, 9)
    assert_close(
        relaxed_sample(logits, 0.5).quantile(levels), reference.quantile(levels), atol=0.02, rtol=0
    )


def test_the_sampled_environment_is_any_but_the_graphs_own():
    other = make_method("c2r", environments=4).other_environment(torch.full((900,), 2))
    assert other.bincount().tolist() == approx([300, 300, 0, 300], abs=50)


def test_environments_are_k_means_centres_over_the_whole_epoch(monkeypatch):
    method = make_method("c2r", environments=2)
    rests = iter([torch.arange(6.0)[:, None].expand(6, 8), torch.full((6, 8), 100.0)])
    monkeypatch.setattr(method.inner, "rest", lambda *_: next(rests))
    step(method, GRAPHS)
    step(method, GRAPHS)
    method.end_epoch()
    assert sorted(method.centres[:, 0].tolist()) == approx([2.5, 100])


@pytest.mark.parametrize(("alignment", "value"), [("mse", math.log(3) ** 2 / 2), ("kl", 0.130812)])
def test_other_alignments_by_hand(alignment, value):
    out = Output(torch.zeros(1), rationale=torch.zeros(1, 2))
    found = make_method("c2r", alignment=alignment).misalignment(
        out, torch.tensor([[math.log(3), 0]])
    )
    assert float(found) == approx(value, abs=1e-5)


def test_tuned_terms_by_hand():
    method = make_method("c2r", preset="tuned", size_target=0.2, prior_warmup=0.5, epochs=4).inner
    logits = torch.tensor([0, math.log(3)])
    for epoch, rate in ((0, 0.8), (1, 0.5), (3, 0.2)):
        method.start_epoch(epoch)
        second = -rate * math.log(0.75) - (1 - rate) * math.log(0.25)
        assert float(method.prior_penalty(GRAPHS, logits)) == approx((math.log(2) + second) / 2)
    scores = torch.zeros(GRAPHS.num_nodes).index_fill(0, torch.tensor([0]), 0.5)
    roughness = method.roughness(GRAPHS, Output(logits, scores))
    assert float(roughness) == approx(4 * 0.25 / GRAPHS.num_edges)


def test_a_masked_node_cannot_reach_the_prediction_when_messages_are_masked(monkeypatch):
    method = make_method("c2r", preset="tuned", domain="molecules").eval()
    hidden = torch.arange(GRAPHS.num_nodes) % 3 == 0
    monkeypatch.setattr(
        method.inner.scorer, "forward", lambda _: torch.where(hidden, -99.0, 9)[:, None]
    )
    h = method.embed(GRAPHS)
    assert_close(method(GRAPHS, h + 5 * hidden[:, None]).logits, method(GRAPHS, h).logits)
    assert not torch.allclose(method(GRAPHS, h + ~hidden[:, None]).logits, method(GRAPHS, h).logits)


def test_negative_graphs_send_a_share_of_their_gradient_to_the_mask():
    method = make_method("c2r", "binary", temperature=0, negative_gradient=0.25).inner
    graphs = toy_graphs(2, "binary")
    logits = torch.zeros(graphs.num_nodes, requires_grad=True)
    method.training_mask(graphs, logits).sum().backward()
    assert logits.grad[[0, -1]].tolist() == [0.0625, 0.25]


@pytest.mark.parametrize(
    ("name", "setting", "terms"),
    [
        ("c2r", "cycle_weight", {"cycle"}),
        ("c2r", "counterfactual_weight", {"counterfactual"}),
        ("c2r", "distillation_weight", {"distillation"}),
        ("c2r", "size_weight", {"size"}),
        ("coco", "mixture_weight", {"mixture"}),
        ("coco", "order_weight", {"partial_order"}),
    ],
)
def test_an_ablation_removes_exactly_its_term(name, setting, terms):
    # A window of one sample leaves CoCo's partial order nothing to draw.
    fixed = {"window_low": 90} if name == "coco" else {}
    full = step(make_method(name, **fixed), GRAPHS)[2]
    ablated = step(make_method(name, **fixed, **{setting: 0}), GRAPHS)[2]
    assert all(full[term] != 0 for term in terms)
    assert_close(ablated, {key: value for key, value in full.items() if key not in terms})


@pytest.mark.parametrize("name", ["disc", "grea", "gsat", "dare"])
def test_a_hybrid_without_c2rs_terms_is_the_method_itself(name):
    alone, hybrid = make_method(name), make_method(f"{name}+c2r")
    hybrid.inner.load_state_dict(alone.state_dict())
    for method in (alone, hybrid):
        method.start_epoch(16)
    own, joint = step(alone, GRAPHS)[2], step(hybrid, GRAPHS)[2]
    added = {"original", "counterfactual", "cycle", "distillation"}
    assert set(joint) - set(own) == added | ({"rationale"} if name == "disc" else set())
    assert reached(joint["counterfactual"], hybrid.generator)
    assert_close({key: joint[key] for key in own}, own)
    sum(own.values()).backward()
    sum(joint[key] for key in own).backward()
    assert_close([p.grad for p in hybrid.inner.parameters()], [p.grad for p in alone.parameters()])


def test_the_virtual_node_neither_informs_the_mask_nor_gets_round_it():
    method = make_method("c2r", preset="tuned", domain="molecules", virtual_node=True)
    inner = disturbed(method).eval().inner
    graphs = packed(undirected([[1, 0, 0]] * 4, [(0, 1), (2, 3)]))
    h = method.embed(graphs).detach().requires_grad_()

    def reached_nodes(value):
        return (torch.autograd.grad(value.sum(), h)[0].abs().sum(1) > 0).tolist()

    assert reached_nodes(inner(graphs, h).node_scores[0]) == [True, True, False, False]
    for mask, expected in ((None, True), (torch.tensor([1.0, 1, 0, 0]), False)):
        assert reached_nodes(inner.encoder(h[:, 8:], graphs, None, mask)[0])[2:] == [expected] * 2
    given = []
    inner.encoder.register_forward_pre_hook(lambda _, arguments: given.append(arguments[3]))
    assert torch.equal(inner(graphs, h).node_scores, given[0])
