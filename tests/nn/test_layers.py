from dataclasses import replace

import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from explainkit.data.features import OGB_FEATURES, Features
from explainkit.data.molecules import ogb_graph, parse_smiles
from explainkit.nn.backbones import GCNLayer, GINLayer, VirtualNode
from explainkit.nn.inputs import NodeEmbedding
from explainkit.nn.layers import Dropout, run_folded, wide_mlp
from explainkit.nn.messages import Messages
from explainkit.nn.pooling import pool
from tests.helpers import packed, undirected

MOLECULES = packed(*(ogb_graph(parse_smiles(s)) for s in ("C/C=C/c1ccccc1", "C", "N#C[C@H](F)O")))
PATH = packed(undirected([[0]] * 3, [(0, 1), (1, 2)]))


@pytest.mark.parametrize(
    "features",
    [
        OGB_FEATURES,
        replace(OGB_FEATURES, edge_categories=(50, 60, 2)),
        Features("graph", 9, 3),
        Features("graph", 9),
    ],
    ids=["by bond type", "by column", "real values", "none"],
)
def test_messages_equal_a_loop_over_edges_in_value_and_gradient(features):
    torch.manual_seed(0)
    graphs, messages = replace(MOLECULES), Messages(features, 4)
    h = torch.randn(graphs.num_nodes, 4, requires_grad=True)
    weight = torch.rand(graphs.num_edges, requires_grad=True)
    rows = [torch.zeros(4) for _ in h]
    for edge, (u, v) in enumerate(graphs.edge_index.T.tolist()):
        bond = 0
        if messages.table is not None:
            bond = messages.table[graphs.edge_attr[edge] + messages.starts].sum(0)
        elif messages.linear is not None:
            bond = messages.linear(graphs.edge_attr[edge].float())
        rows[v] = rows[v] + weight[edge] * (h[u] + bond).relu()
    fast, plain = messages(h, graphs, weight), torch.stack(rows)
    assert_close(fast, plain)
    inputs = h, weight, *messages.parameters()
    assert_close(*(torch.autograd.grad(out.square().sum(), inputs) for out in (fast, plain)))


@pytest.mark.parametrize(
    ("aggregation", "middle"), [("sum", 5), ("mean", 2.5), ("saturating", 10 / 3)]
)
def test_gin_by_hand(aggregation, middle):
    layer = GINLayer(Features("graph", 1), 1, "layer", aggregation)
    layer.mlp, layer.eps.data = torch.nn.Sequential(), torch.tensor(0.5)
    out = layer(torch.tensor([[1.0], [-2], [4]]), PATH, layer.edge_scale(PATH))
    assert out[:, 0].tolist() == approx([1.5, -3 + middle, 6])


def test_gcn_by_hand():
    layer = GCNLayer(Features("graph", 1), 1)
    layer.linear, layer.root.data = torch.nn.Identity(), torch.ones(1)
    out = layer(torch.tensor([[1.0], [2], [4]]), PATH, layer.edge_scale(PATH))
    assert out[:, 0].tolist() == approx([1 + 2 / 6**0.5, 1 + 5 / 6**0.5, 2.5 + 2 / 6**0.5])


def test_the_virtual_node_starts_silent_and_then_adds_each_graphs_masked_sum():
    virtual, graphs = VirtualNode(1, "layer", 0), PATH.repeat(2)
    h, mask = torch.arange(6.0)[:, None], torch.tensor([1, 1, 1, 1, 0.5, 0])
    assert torch.equal(virtual(h, graphs, mask), h)
    virtual.mlp = torch.nn.Identity()
    assert (virtual(h, graphs, mask) - h)[:, 0].tolist() == [3, 3, 3, 5, 5, 5]


def test_the_virtual_node_takes_a_giant_graph_for_one_as_large_as_in_training():
    virtual, giant = VirtualNode(1, "layer", 0), packed(undirected([[0]] * 300, []))
    virtual.mlp = torch.nn.Identity()
    virtual.fit(packed(*[undirected([[0]] * 3, [])] * 99, undirected([[0]] * 50, [])))
    assert_close(virtual(torch.ones(300, 1), giant, None), torch.full((300, 1), 1.0 + 3))


@pytest.mark.parametrize(
    ("kind", "value"), [("sum", 1), ("mean", 1 / 3), ("max", 2), ("norm", 17**0.25)]
)
def test_pooling_by_hand(kind, value):
    h, mask = torch.tensor([[1.0], [-2], [4]]), torch.tensor([1, 1, 0.5])
    assert pool(kind, h, PATH, mask).item() == approx(value, rel=1e-5)


def test_embedding_adds_one_row_per_column_and_knows_its_average():
    embedding = NodeEmbedding(OGB_FEATURES, 4, structure=False, chirality=True, standardise=False)
    embedding.fit(MOLECULES)
    tables = embedding.table.split(OGB_FEATURES.node_categories)
    plain = sum(table[column] for table, column in zip(tables, MOLECULES.x.T, strict=True))
    assert_close(embedding(MOLECULES), plain)
    assert_close(embedding.average(), plain.mean(0))


def test_dropout_has_the_stated_rate_scale_and_independence():
    torch.manual_seed(0)
    out = Dropout(0.3)(torch.ones(50_001, 4))
    assert out.unique().tolist() == approx([0, 1 / 0.7])
    assert (out == 0).float().mean(0).tolist() == approx([0.3] * 4, abs=0.01)
    assert_close(out.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)


def test_folded_batch_norm_equals_the_separate_layers_in_value_and_gradient():
    torch.manual_seed(0)
    mlp, h = wide_mlp(4, 3, "batch"), torch.randn(9, 4, requires_grad=True)
    torch.nn.init.normal_(mlp[1].weight)
    mlp(5 * h + 2)
    fast, plain = run_folded(mlp.eval(), h), mlp(h)
    assert_close(fast, plain)
    inputs = h, *mlp.parameters()
    assert_close(*(torch.autograd.grad(out.square().sum(), inputs) for out in (fast, plain)))
