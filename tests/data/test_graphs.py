import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from explainkit.data.dataset import GraphArrays
from explainkit.data.sparse import Sparse
from explainkit.data.structure import WALK_LENGTHS, return_probabilities
from tests.helpers import edge_lists, packed, toy_graphs, undirected


def from_lists(lists):
    return packed(
        *(undirected(np.arange(n)[:, None] + 10 * i, e) for i, (n, e) in enumerate(lists))
    )


def named_edges(graphs):
    """Per graph, its edges by the feature values of their ends."""
    names = graphs.x[graphs.edge_index, 0].T.tolist()
    bounds = graphs.edge_ptr.tolist()
    return [sorted(map(tuple, names[bounds[i] : bounds[i + 1]])) for i in range(len(graphs))]


@given(st.lists(edge_lists(), min_size=1, max_size=5), st.data())
def test_taking_graphs_keeps_each_ones_edges(lists, data):
    graphs = from_lists(lists)
    index = data.draw(st.lists(st.integers(0, len(lists) - 1), max_size=6))
    assert named_edges(graphs.take(index)) == [named_edges(graphs)[i] for i in index]


@given(st.lists(edge_lists(), min_size=1, max_size=6), st.integers(1, 12))
def test_batches_and_chunks_cover_the_graphs_in_order(lists, size):
    graphs = from_lists(lists)
    for parts in (graphs.batches(size), graphs.chunks(size)):
        assert [edges for part in parts for edges in named_edges(part)] == named_edges(graphs)


@given(st.lists(edge_lists(), min_size=1, max_size=4), st.randoms())
def test_deleting_nodes_deletes_their_edges(lists, random):
    graphs = from_lists(lists)
    keep = torch.tensor([random.random() < 0.6 for _ in range(graphs.num_nodes)])
    alive = set(graphs.x[keep, 0].tolist())
    expected = [[edge for edge in edges if set(edge) <= alive] for edges in named_edges(graphs)]
    assert named_edges(graphs.subgraphs(keep)) == expected


def test_two_way_adds_only_the_missing_reverses():
    graph = GraphArrays(np.arange(3.0)[:, None], np.array([[0, 1, 1, 2], [1, 0, 2, 2]]))
    graphs = packed(graph, graph).two_way()
    assert named_edges(graphs) == [[(0, 1), (1, 0), (1, 2), (2, 1), (2, 2)]] * 2
    assert graphs.pairs.ends[:, :3].T.tolist() == [[0, 1], [1, 2], [2, 2]]


def test_no_batch_holds_a_lone_graph():
    assert [len(batch) for batch in toy_graphs(9).batches(4)] == [4, 5]


def test_sparse_product_and_gradients_equal_the_dense_ones(monkeypatch):
    monkeypatch.setattr("explainkit.data.sparse._BLOCK_VALUES", 20)
    torch.manual_seed(0)
    rows, columns = torch.randint(5, (20,)), torch.randint(7, (20,))
    dense, values = torch.randn(7, 3, requires_grad=True), torch.randn(20, requires_grad=True)
    fast = Sparse(rows, columns, (6, 7)).multiply(dense, values)
    plain = torch.zeros(6, 7).index_put((rows, columns), values, accumulate=True) @ dense
    assert_close(fast, plain)
    probe = torch.randn(6, 3)
    assert_close(*(torch.autograd.grad(out, (dense, values), probe) for out in (fast, plain)))


def exact_returns(graph):
    adjacency = nx.to_numpy_array(graph)
    walk = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1)
    return np.stack([np.linalg.matrix_power(walk, k).diagonal() for k in WALK_LENGTHS], 1)


@pytest.mark.parametrize(
    ("graph", "tolerance"),
    [
        (nx.house_graph(), 1e-6),
        (nx.empty_graph(3), 0),
        (nx.wheel_graph(70), 1e-6),
        (nx.balanced_tree(3, 5), 1e-6),
        (nx.wheel_graph(1500), 5e-3),
    ],
    ids=["house", "edgeless", "dense path", "sparse path", "pruned at a hub"],
)
def test_return_probabilities_equal_matrix_powers(graph, tolerance):
    arrays = undirected(np.zeros((len(graph), 1)), list(graph.edges))
    found = return_probabilities(packed(undirected([[0], [0]], [(0, 1)]), arrays))[2:]
    np.testing.assert_allclose(found, exact_returns(graph), atol=tolerance)


def test_a_hub_with_50000_neighbours_is_handled():
    star = undirected(np.zeros((50_001, 1)), [(0, leaf) for leaf in range(1, 50_001)])
    assert_close(return_probabilities(packed(star))[0], torch.tensor([1.0, 0] * 4))
