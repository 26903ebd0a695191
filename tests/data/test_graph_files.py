import gzip
import json

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.utils import from_smiles

from explainkit import ExplainkitError, load_dataset
from tests.helpers import assay_rows


def sample(i):
    graph = nx.path_graph(3 + i % 4)
    graph.graph = {"id": f"g{i}", "label": i % 2}
    for node in graph:
        graph.nodes[node].update(x=[float(i), node / 2], truth=int(node < 2))
    return graph


GRAPHS = [sample(i) for i in range(20)]


def json_lines(folder, edges="edges"):
    lines = [json.dumps(nx.node_link_data(graph, edges=edges)) for graph in GRAPHS]
    (folder / "a.jsonl").write_text("\n".join(lines))
    return folder / "a.jsonl"


def json_array(folder):
    (folder / "a.json").write_text(json.dumps([nx.node_link_data(g) for g in GRAPHS], indent=1))
    return folder / "a.json"


def zipped(folder):
    text = json_lines(folder, "links").read_text().replace("\n", "\r\n\r\n")
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    return folder / "a.jsonl.gz"


def graphml(folder):
    writer = nx.GraphMLWriter()
    for graph in map(nx.Graph.copy, GRAPHS):
        for node, x in graph.nodes("x"):
            graph.nodes[node]["x"] = str(x)
        writer.add_graph_element(graph)
    writer.dump(str(folder / "a.graphml"))
    return folder / "a.graphml"


def tu_folder(folder):
    whole = nx.disjoint_union_all(GRAPHS)
    edges = list(whole.to_directed().edges)
    tables = {
        "A": [f"{u + 1}, {v + 1}" for u, v in edges],
        "edge_gt": [whole.nodes[u]["truth"] * whole.nodes[v]["truth"] for u, v in edges],
        "graph_indicator": [i + 1 for i, graph in enumerate(GRAPHS) for _ in graph],
        "graph_labels": [2 * graph.graph["label"] - 1 for graph in GRAPHS],
        "node_attributes": [f"{a}, {b}" for _, (a, b) in whole.nodes("x")],
    }
    (folder / "T/raw").mkdir(parents=True, exist_ok=True)
    for name, lines in tables.items():
        (folder / f"T/raw/T_{name}.txt").write_text("\n".join(map(str, lines)))
    return folder / "T"


def pyg_list(_=None):
    return [
        Data(
            x=torch.tensor([x for _, x in graph.nodes("x")]),
            edge_index=torch.tensor(list(graph.to_directed().edges)).T,
            y=torch.tensor([graph.graph["label"]]),
            truth=torch.tensor([truth for _, truth in graph.nodes("truth")]),
        )
        for graph in GRAPHS
    ]


def pyg_dataset(_):
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(pyg_list())
    return dataset


@pytest.mark.parametrize(
    "form",
    [json_lines, json_array, zipped, graphml, tu_folder, pyg_list, pyg_dataset,
     lambda _: GRAPHS, lambda _: Batch.from_data_list(pyg_list())],
)  # fmt: skip
def test_every_format_gives_the_same_graphs(form, tmp_path):
    data = load_dataset(form(tmp_path))
    whole = nx.disjoint_union_all(GRAPHS)
    assert data.graphs.x.tolist() == [x for _, x in whole.nodes("x")]
    assert sorted(map(tuple, data.graphs.edge_index.T.tolist())) == sorted(
        whole.to_directed().edges
    )
    assert data.graphs.y[:, 0].tolist() == [0, 1] * 10
    assert all(np.flatnonzero(record.truth[0]).tolist() == [0, 1] for record in data.records)
    assert all(data.split(name).graphs.y.mean() == 0.5 for name in data.splits)


def test_tu_node_labels_become_one_hot_columns(tmp_path):
    folder = tu_folder(tmp_path)
    labels = [7 if node == 0 else 3 for graph in GRAPHS for node in graph]
    (folder / "raw/T_node_labels.txt").write_text("\n".join(map(str, labels)))
    data = load_dataset(folder)
    assert data.features.node_types == ("3", "7")
    assert data.graphs.x[:2].tolist() == [[0, 1, 0, 0], [1, 0, 0, 0.5]]
    (folder / "raw/T_node_labels.txt").write_text("1\n2")
    with pytest.raises(ExplainkitError, match="has 2 lines, and it needs 90"):
        load_dataset(folder)


def test_featureless_graphs_with_named_nodes():
    graphs = [nx.relabel_nodes(nx.cycle_graph(3 + i), lambda v: f"n{9 - v}") for i in range(6)]
    data = load_dataset(graphs, labels=["no", "yes"] * 3)
    assert data.graphs.x.unique().tolist() == [1]
    assert data.records[0].node_names == ["n9", "n8", "n7"]


def test_molecule_objects_and_ready_made_molecule_graphs():
    _, smiles, labels = zip(*assay_rows(20)[1:], strict=True)
    direct = load_dataset(list(smiles), labels=labels)
    parsed = load_dataset([*map(Chem.MolFromSmiles, smiles), None], labels=[*labels, "active"])
    assert (parsed.content_hash(), len(parsed.unreadable)) == (direct.content_hash(), 1)
    assert load_dataset(list(map(from_smiles, smiles)), labels=labels).features.scheme == "pyg"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{not json", "not valid JSON"),
        ('{"nodes": [], "edges": []}', "no nodes"),
        ('{"nodes": [{"id": 0}], "edges": [{"source": 0, "target": 4}]}', "node 4"),
        ('{"nodes": [{"id": 0}, {"id": 0}], "edges": []}', "same id"),
        ('{"nodes": [{"id": 0, "x": [1, NaN]}], "edges": []}', "missing, infinite"),
        ('{"nodes": [{"id": 0, "x": [1, 2, 3]}], "edges": []}', "[nodes, 3] and the other"),
        ("[" * 100_000, "EXPLAINKIT_MAX_NESTING"),
        (json.dumps({"nodes": list(range(51)), "edges": []}), "EXPLAINKIT_MAX_NODES"),
    ],
    ids=range(8),
)
def test_a_bad_line_costs_only_itself(tmp_path, monkeypatch, line, reason):
    monkeypatch.setenv("EXPLAINKIT_MAX_NODES", "50")
    path = json_lines(tmp_path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:2], line, *lines[2:]]))
    data = load_dataset(path)
    assert [record.id for record in data.records] == [f"g{i}" for i in range(20)]
    assert (data.unreadable[0].row, reason in data.unreadable[0].error) == (3, True)


def test_xml_entities_are_refused(tmp_path):
    (path := tmp_path / "a.graphml").write_text('<!DOCTYPE g [<!ENTITY a "aa">]><graphml/>')
    with pytest.raises(ExplainkitError, match="entities"):
        load_dataset(path)


def graphs_or_error(path):
    try:
        return len(load_dataset(path))
    except ExplainkitError as error:
        return len(str(error))


@pytest.mark.parametrize("form", [json_lines, json_array, graphml, tu_folder])
@given(
    junk=st.binary(max_size=30),
    place=st.floats(0, 1),
    cut=st.integers(0, 3000),
    which=st.integers(0, 4),
)
def test_any_bytes_give_graphs_or_a_clear_error(tmp_path, form, junk, place, cut, which):
    path = form(tmp_path)
    file = sorted(path.glob("raw/*"))[which] if path.is_dir() else path
    content = file.read_bytes()
    at = int(place * len(content))
    file.write_bytes(content[:at] + junk + content[at + cut :])
    assert graphs_or_error(path) > 0


KEYS = st.sampled_from(
    ["nodes", "edges", "graph", "id", "x", "truth", "label", "source", "target", "pos"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, KEYS, VALUES)
def test_any_json_gives_graphs_or_a_clear_error(tmp_path, whole, key, value):
    path = json_lines(tmp_path)
    odd = {"graph": {key: value}, "nodes": [{"id": 0, "x": [0, 1], key: value}], "edges": []}
    path.write_text(f"{path.read_text()}\n{json.dumps(whole)}\n{json.dumps(odd)}")
    assert graphs_or_error(path) > 0


def test_a_layout_is_not_taken_for_features_and_ignored_attributes_are_named(caplog):
    graphs = [nx.path_graph(2 + i) for i in range(6)]
    for graph in graphs:
        nx.set_node_attributes(graph, {v: {"x": 5.0 * v, "y": 1.0, "charge": -1} for v in graph})
    data = load_dataset(graphs, labels=[0, 1] * 3)
    assert data.graphs.x.unique().tolist() == [1]
    assert data.records[0].positions.tolist() == [[0, 1], [5, 1]]
    assert "node 'charge'" in caplog.text
