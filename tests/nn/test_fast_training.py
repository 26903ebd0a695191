"""Each shortcut that training takes on a CPU, against the plain computation in float64."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from explainkit.data.features import OGB_FEATURES, Features
from explainkit.data.molecules import ogb_graph, parse_smiles
from explainkit.data.task import Task
from explainkit.methods import METHODS
from explainkit.methods.base import batch_norms, untracked
from explainkit.methods.clustering import k_means, lloyd
from explainkit.nn import backbones, fused, heads
from explainkit.nn.backbones import GNN
from explainkit.nn.layers import Dropout, wide_mlp
from explainkit.nn.pooling import pool
from explainkit.nn.twins import find_twins
from explainkit.training.optimiser import FlatAdam
from explainkit.training.steps import batch_losses
from tests.helpers import disturbed, everything, packed

SMILES = ("C/C=C/c1ccccc1", "C", "N#C[C@H](F)O", "CCCCCC", "Cc1ccccc1", "[Na+].[Cl-]")
MOLECULES = packed(*(ogb_graph(parse_smiles(smiles)) for smiles in SMILES))
BINARY = Task("binary", ("y",), ((0, 1),))


@pytest.fixture
def plainly(monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patch:
            for module in (backbones, fused):
                patch.setattr(module, "can_fuse", lambda h: False)
            patch.setattr(heads, "_WORK_WORTH_SPLITTING", math.inf)
            return everything(*arguments)

    return run


@pytest.mark.parametrize("dropout", [0, 0.3, 0.5])
@pytest.mark.parametrize("graphs", [MOLECULES, MOLECULES.take([1, 5])], ids=["bonds", "no bonds"])
@pytest.mark.parametrize(
    "features",
    [OGB_FEATURES, Features("graph", 9, 3), Features("graph", 9)],
    ids=["bond types", "real values", "none"],
)
def test_fused_layers_equal_their_modules(plainly, features, graphs, dropout):
    torch.manual_seed(0)
    sizes = {"layers": 2, "width": 5, "aggregation": "saturating", "dropout": dropout}
    network = disturbed(GNN(features, backbone="gin", norm="batch", **sizes))
    h = torch.randn(graphs.num_nodes, 5, dtype=torch.double, requires_grad=True)
    weight = torch.rand(graphs.num_edges, dtype=torch.double, requires_grad=True)
    case = network, lambda network: network(h, replace(graphs), weight), h, weight
    fast = everything(*case)
    assert fast[0].grad_fn.name() == "_LayerBackward"
    assert_close(fast, plainly(*case))


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_fused_head_equals_its_modules(plainly, dropout, tracked):
    torch.manual_seed(0)
    h = torch.randn(7, 4, dtype=torch.double, requires_grad=True)

    def run(head):
        with untracked([] if tracked else batch_norms(head)):
            return fused.run_head(head, h)

    case = disturbed(wide_mlp(4, 3, "batch", dropout)), run, h
    fast = everything(*case)
    assert fast[0].grad_fn.name() == "_HeadBackward"
    assert_close(fast, plainly(*case))


@pytest.mark.parametrize("name", METHODS.names())
def test_every_method_learns_the_same_with_all_shortcuts_as_with_none(plainly, monkeypatch, name):
    monkeypatch.setattr(backbones, "_WORK_WORTH_TWINS", 0)
    monkeypatch.setattr(heads, "_WORK_WORTH_SPLITTING", 0)
    torch.manual_seed(0)
    kind = METHODS.get(name)
    config = kind.Config(width=6, dropout=0.5, head_dropout=0.3, aggregation="saturating")
    method = disturbed(kind(config, OGB_FEATURES, BINARY))
    graphs = replace(MOLECULES, y=torch.tensor([[0.0], [1]]).repeat(3, 1))
    case = method, lambda method: torch.stack([*batch_losses(method, replace(graphs)).values()])
    found = []
    monkeypatch.setattr(backbones, "find_twins", lambda g: found.append(g) or find_twins(g))
    assert_close(everything(*case), plainly(*case), atol=1e-6, rtol=1e-6)
    # DisC masks its embeddings first, though as a hybrid it adds C2R's classifier.
    assert len(found) == (name != "disc")


def test_cocos_large_mixtures_multiply_each_graph_once(monkeypatch):
    monkeypatch.setattr(heads, "_WORK_WORTH_SPLITTING", 0)
    head, rows = heads.Predictor(wide_mlp(4, 1, "batch"), BINARY), torch.randn(5, 4)
    partners = torch.randint(5, (5, 3))
    with FlopCounterMode(display=False) as counter:
        out = head.of_sums(rows, -2 * rows, partners)
    assert_close(out, head(rows[:, None] - 2 * rows[partners]))
    assert counter.get_total_flops() == 2 * (10 * 4 * 8 + 15 * 8)


def test_a_method_from_elsewhere_gets_the_gradient_of_its_embeddings(monkeypatch):
    class Salient(METHODS.get("plain")):
        def losses(self, graphs, h, out):
            return {"saliency": torch.autograd.grad(out.logits.square().sum(), h)[0]}

    method, found = disturbed(Salient(Salient.Config(), OGB_FEATURES, BINARY)), []
    for work in (0, math.inf):
        monkeypatch.setattr(backbones, "_WORK_WORTH_TWINS", work)
        found.append(batch_losses(method, replace(MOLECULES)))
    assert_close(*found)


@pytest.mark.parametrize(
    "alter",
    [
        lambda mlp: mlp[1].eval(),
        lambda mlp: mlp.__setitem__(2, torch.nn.GELU()),
        lambda mlp: mlp[0].register_forward_hook(lambda module, inputs, out: out.sin()),
    ],
    ids=["frozen statistics", "another activation", "a hook"],
)
def test_an_altered_module_is_not_fused_away(plainly, alter):
    sizes = {"layers": 1, "width": 5, "aggregation": "sum", "dropout": 0}
    network, head = (
        GNN(OGB_FEATURES, backbone="gin", norm="batch", **sizes),
        wide_mlp(5, 2, "batch"),
    )
    both, h = disturbed(torch.nn.ModuleList([network, head])), torch.randn(MOLECULES.num_nodes, 5)
    alter(network.layers[0].mlp)
    alter(head)
    case = both, lambda both: fused.run_head(both[1], both[0](h.double(), replace(MOLECULES)))
    assert_close(everything(*case), plainly(*case))


def test_flat_adam_trains_a_lazy_module():
    layer = torch.nn.LazyLinear(1)
    optimiser = FlatAdam(layer.parameters())
    loss, before = layer(torch.ones(1, 3)).sum(), layer.weight.clone()
    optimiser.update(optimiser.gather(loss), 0.1)
    assert_close(layer.weight, before - 0.1)


def test_twins_are_the_atoms_with_equal_surroundings():
    twins = find_twins(MOLECULES.take([3, 4]))
    kinds = twins.spread.columns.tolist()
    first_of_kind = [kinds.index(kind) for kind in kinds]
    # Hexane's ends, their neighbours and its middle; then toluene, whose meta and para atoms agree.
    assert first_of_kind == [0, 1, 2, 2, 1, 0, 6, 7, 8, 9, 9, 9, 8]


@pytest.mark.parametrize("masked", [True, False])
def test_the_four_norm_equals_its_formula(masked):
    torch.manual_seed(0)
    h = torch.randn(MOLECULES.num_nodes, 3, dtype=torch.double, requires_grad=True)
    mask = torch.rand(len(h), dtype=torch.double, requires_grad=True)
    parts = (h.relu() * (mask[:, None] if masked else 1)).split(MOLECULES.sizes.tolist())
    plain = torch.stack([(part.pow(4).sum(0) + 1e-4) ** 0.25 for part in parts])
    outputs = pool("norm", h, MOLECULES, mask if masked else None), plain
    assert_close(*(everything(torch.nn.Module(), lambda _, o=o: o, h, mask) for o in outputs))


@pytest.mark.parametrize(("rate", "rows"), [(0.3, 9000), (0.5, 9000), (0.25, 90_000)])
def test_dropout_keeps_its_rate_with_either_generator_and_follows_the_seed(rate, rows):
    def draw(seed):
        torch.manual_seed(seed)
        return Dropout(rate)(torch.ones(rows, 8))

    assert (draw(0) == 0).float().mean().item() == pytest.approx(rate, abs=2 / rows**0.5 / 3)
    assert torch.equal(draw(0), draw(0)) and not torch.equal(draw(0), draw(1))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    reached=st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=2, max_size=6),
    weight_decay=st.sampled_from([0, 0.1]),
    clip_norm=st.sampled_from([0, 0.5]),
)
def test_flat_adam_equals_pytorchs_and_resumes_from_its_state(reached, weight_decay, clip_norm):
    torch.manual_seed(0)
    shapes = (3, 2), (), (4,), (1, 5)
    ours = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    theirs = copy.deepcopy(ours)
    flat = FlatAdam(ours, weight_decay, clip_norm)
    adam = torch.optim.Adam(theirs, 0.1, weight_decay=weight_decay)
    for step, used in enumerate(reached):
        flat.update(flat.gather(sum(ours[i].sin().sum() for i in used)), 0.1)
        adam.zero_grad()
        sum(theirs[i].sin().sum() for i in used).backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(theirs, clip_norm)
        adam.step()
        assert_close(ours, theirs)
        saved = (flat if step % 2 else adam).state_dict()
        flat = FlatAdam(ours, weight_decay, clip_norm)
        flat.load_state_dict(saved)


def test_k_means_moves_its_centres_as_scikit_learn_does():
    torch.manual_seed(0)
    points = torch.randn(300, 4, dtype=torch.double)
    library = KMeans(5, init=points[:5].numpy(), n_init=1, max_iter=50).fit(points.numpy())
    centres, labels = lloyd(points, points[:5])
    assert_close(centres, torch.from_numpy(library.cluster_centers_))
    assert labels.tolist() == library.labels_.tolist()


def test_k_means_finds_small_distant_clusters_and_survives_too_few_points():
    torch.manual_seed(0)
    truth = torch.tensor([0] * 200 + [1] * 3 + [2] * 3)
    _, labels = k_means(torch.randn(206, 3) + 100 * torch.eye(3)[truth], 3)
    assert len(set(zip(truth.tolist(), labels.tolist(), strict=True))) == len(labels.unique()) == 3
    assert_close(k_means(torch.ones(2, 3), 4)[0], torch.ones(4, 3))


def test_the_short_multiclass_loss_equals_the_general_one():
    task = Task("multiclass", ("y",), ((0, 1, 2),))
    out, y = torch.randn(4, 3), torch.tensor([[2], [torch.nan], [0], [1]])
    assert_close(task.loss(out, y), task.labelled_mean(task.entry_losses(out, y), y))
    assert task.loss(out, y * torch.nan) == 0
