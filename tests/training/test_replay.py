"""What replayed steps rest on, checked without a GPU; and the replays themselves, with one."""

import copy
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import explainkit
from explainkit.data.graphs import REAL
from explainkit.data.padding import padded
from explainkit.methods import METHODS, coco
from explainkit.methods.base import REPLAYABLE
from explainkit.nn import inputs, messages
from explainkit.runtime import seeded
from explainkit.training.loop import initialise, train_epoch
from explainkit.training.replay import ReplayedSteps, fastest_steps
from explainkit.training.run import preset_values
from explainkit.training.steps import Steps, batch_losses
from tests.helpers import (
    disturbed,
    edge_lists,
    everything,
    make_method,
    needs_cuda,
    packed,
    undirected,
)

NAMES = [name for name in METHODS.names() if METHODS.get(name) in REPLAYABLE]
# Noise that is drawn for each node would differ, because padding moves the nodes.
QUIET = {"temperature": 0, "dropout": 0, "head_dropout": 0}
STYLES = {
    "tuned molecules": ("nci", "tuned", {"virtual_node": True}),
    "tuned graphs": ("spmotif", "tuned", {}),
    "paper molecules": ("nci", "paper", {}),
    "gcn": ("spmotif", "paper", {"backbone": "gcn", "pooling": "max", "head_norm": "layer"}),
}


@cache
def small_data(name):
    return explainkit.load_dataset(name, graphs=200)


def method_and_graphs(name, style, **settings):
    data, preset, changes = STYLES[style]
    data, kind = small_data(data), METHODS.get(name)
    values = preset_values(name, data, preset) | {"width": 6, "layers": 2} | changes | settings
    torch.manual_seed(0)
    config = kind.Config(**{k: v for k, v in values.items() if k in kind.Config.summaries()})
    method = disturbed(kind(config, data.features, data.task))
    graphs = method.prepare(data.graphs.take(range(70)))
    initialise(method, graphs)
    return method, graphs


def all_losses(graphs):
    return lambda method: torch.stack([*batch_losses(method, replace(graphs)).values()])


@given(st.lists(edge_lists(), min_size=1, max_size=12), st.integers(2, 5))
def test_deleting_the_filler_gives_the_graphs_back(shapes, batch_size):
    graphs = packed(
        *(
            undirected([[v + 1] for v in range(count)], edges, torch.rand(len(edges), 2).numpy())
            for count, edges in shapes
        )
    )
    filled = padded(graphs, batch_size)
    real = filled.node_data[REAL] == 1
    source, destination = filled.edge_index
    assert (real[source] & real[destination] | (source == destination)).all()
    assert torch.equal(filled.graph_of_node[source], filled.graph_of_edge)
    restored = filled.subgraphs(real)
    for part in ("x", "edge_index", "edge_attr", "node_ptr", "edge_ptr"):
        assert torch.equal(getattr(restored, part), getattr(graphs, part))


def test_batches_take_few_shapes_whatever_the_order_and_a_giant_graph_inflates_only_its_own():
    torch.manual_seed(0)
    paths = [*torch.randint(10, 30, (639,)).tolist(), 3000]
    graphs = packed(*(undirected([[1]] * n, [(v, v + 1) for v in range(n - 1)]) for n in paths))
    epochs = [padded(graphs.take(torch.randperm(640)), 32) for _ in range(5)]
    assert len({(b.num_nodes, b.num_edges) for each in epochs for b in each.batches(32)}) <= 3
    assert all(each.num_nodes < 1.5 * graphs.num_nodes for each in epochs)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", NAMES)
def test_padding_changes_no_loss_gradient_or_statistic(name, style):
    method, graphs = method_and_graphs(name, style, **QUIET)
    graphs = graphs.take(range(9))
    sides = (everything(method, all_losses(each)) for each in (padded(graphs, 9), graphs))
    assert_close(*sides, atol=1e-6, rtol=1e-6)


def test_filler_stays_finite_where_the_real_nodes_do_not_vary():
    rings = packed(*[undirected([[1, 1, 1]] * 3, [(0, 1), (1, 2), (2, 0)])] * 2, y=[[0], [1]])
    method = make_method("plain", layers=30)
    assert all_losses(padded(rings, 2))(method).isfinite().all()


def test_a_gpus_dense_lookups_equal_the_sparse_ones(monkeypatch):
    method, graphs = method_and_graphs("c2r", "tuned molecules", norm="layer")
    sparse = everything(method, all_losses(graphs))
    for module in (inputs, messages):
        monkeypatch.setattr(module, "prefers_dense", lambda table: True)
    assert_close(everything(method, all_losses(graphs)), sparse)


@pytest.mark.parametrize("style", ["tuned molecules", "gcn"])
@pytest.mark.parametrize("name", NAMES)
def test_a_step_reads_no_value_on_the_host(name, style):
    """Tensors on the meta device have no values, so any such read fails."""
    method, graphs = method_and_graphs(name, style)
    batch = padded(graphs.take(range(4)), 4).to("meta")
    terms, reached = Steps(method.to("meta")).differentiate(batch)
    assert terms["prediction"].is_meta and reached


@needs_cuda
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", NAMES)
def test_replayed_epochs_equal_ordinary_ones(name, style):
    method, graphs = method_and_graphs(name, style, **QUIET, batch_size=16, epochs=6)
    cuda, sides = torch.device("cuda"), []
    both = [
        make(copy.deepcopy(method).cuda()) for make in (lambda m: fastest_steps(m, cuda), Steps)
    ]
    for steps in both:
        history = []
        for epoch in range(3):
            with seeded(epoch, cuda):
                history.append(train_epoch(steps, graphs.to(cuda), epoch))
        weights = {k: v for k, v in steps.method.state_dict().items() if v.is_floating_point()}
        sides.append((history, weights))
    assert both[0].recordings
    assert_close(*sides, atol=1e-4, rtol=1e-4)


@needs_cuda
def test_each_replay_draws_new_noise():
    method, graphs = method_and_graphs("c2r", "paper molecules")
    steps = fastest_steps(method.cuda(), torch.device("cuda"))
    batch = padded(graphs.to("cuda"), len(graphs))
    assert len({float(steps.differentiate(batch)[0]["prediction"]) for _ in range(5)}) == 5


@needs_cuda
def test_a_subclass_is_not_replayed_and_nothing_is_when_switched_off(monkeypatch):
    class Own(coco.CoCo):
        pass

    method, cuda = make_method("coco"), torch.device("cuda")
    assert type(fastest_steps(method, cuda)) is ReplayedSteps
    assert type(fastest_steps(Own(method.config, method.features, method.task), cuda)) is Steps
    monkeypatch.setenv("EXPLAINKIT_CUDA_GRAPHS", "0")
    assert type(fastest_steps(method, cuda)) is Steps
