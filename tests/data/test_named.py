import gzip
import io
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import networkx as nx
import numpy as np
import pytest
import torch
from pytest import approx

from explainkit import ExplainkitError, load_dataset
from explainkit.data import molecules
from explainkit.data.features import OGB_FEATURES, PYG_FEATURES
from explainkit.data.named import DATASETS, benchmark_name
from explainkit.metrics.ranking import roc_auc
from tests.helpers import assay_rows

SMILES = [row[1] for row in assay_rows(30)[1:]] + ["C", "[Na+].[Cl-]"]


def ogb_files():
    """A two-task OGB data set with missing labels, from ogb's own featuriser."""
    graphs = [molecules.import_ogb().utils.smiles2graph(smiles) for smiles in SMILES]
    labels = [[i % 2, "" if i % 3 == 0 else i // 2 % 2] for i in range(len(graphs))]
    tables = {
        "raw/node-feat": np.concatenate([g["node_feat"] for g in graphs]),
        "raw/edge": np.concatenate([g["edge_index"].T[::2] for g in graphs]),
        "raw/edge-feat": np.concatenate([g["edge_feat"][::2] for g in graphs]),
        "raw/num-node-list": [[g["num_nodes"]] for g in graphs],
        "raw/num-edge-list": [[len(g["edge_feat"]) // 2] for g in graphs],
        "raw/graph-label": labels,
        "mapping/mol": [["a", "b", "smiles", "mol_id"]]
        + [[*y, s, f"m{i}"] for i, (y, s) in enumerate(zip(labels, SMILES, strict=True))],
        "split/scaffold/train": [[i] for i in range(20)],
        "split/scaffold/valid": [[i] for i in range(20, 26)],
        "split/scaffold/test": [[i] for i in range(26, 32)],
    }
    texts = {k: "".join(",".join(map(str, row)) + "\n" for row in v) for k, v in tables.items()}
    return {f"{name}.csv.gz": gzip.compress(text.encode()) for name, text in texts.items()}


@pytest.fixture
def data_dir(tmp_path):
    for name, content in ogb_files().items():
        path = tmp_path / "data/ogb/ogbg_moltox21" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "data"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves OGB's archive and four small IDX files on loopback; yields the requested paths."""
    (served := tmp_path / "served").mkdir()
    with zipfile.ZipFile(served / "tox21.zip", "w") as archive:
        for name, content in ogb_files().items():
            archive.writestr(f"tox21/{name}", content)
    (served / "bace.zip").write_text("<html>Sign in to this network</html>")
    images = np.zeros((12, 28, 28), np.uint8)
    for i, image in enumerate(images):
        image[4 + i : 9 + i, 6:22] = 255
    for part in ("train", "t10k"):
        for name, array in (
            ("images-idx3", images),
            ("labels-idx1", np.arange(12, dtype="u1") % 10),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (served / f"{part}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        for source in ("OGB", "MNIST"):
            monkeypatch.setenv(f"EXPLAINKIT_{source}_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("EXPLAINKIT_CACHE", str(tmp_path / "cache"))
        yield requests
        http.shutdown()


def test_spmotif_follows_its_recipe():
    data = load_dataset("spmotif", bias=0.8, graphs=900)
    matching = ("cycle on tree", "house on ladder", "crane on wheel")
    for split, share, size in (("train", 0.8, 18.5), ("valid", 1 / 3, 18.5), ("test", 1 / 3, 90)):
        part = data.split(split)
        groups = [record.groups["motif and base"] for record in part.records]
        assert np.mean([group in matching for group in groups]) == approx(share, abs=0.05)
        assert part.graphs.sizes.float().mean() == approx(size, rel=0.08)
        assert len(set(Counter(part.graphs.y[:, 0].tolist()).values())) == 1
    shapes = [nx.cycle_graph(5), nx.house_graph(), nx.wheel_graph(5)]
    shapes[2].remove_edge(1, 2)
    for i in range(20):
        graph = nx.Graph(data.graphs.take([i]).edge_index.T.tolist())
        motif = np.flatnonzero(data.records[i].truth[0])
        assert nx.is_isomorphic(graph.subgraph(motif), shapes[int(data.graphs.y[i])])
        assert nx.cut_size(graph, motif) == 1
    assert data.graphs.num_edges == len(data.graphs.pairs)


def test_spmotif_node_order_gives_nothing_away():
    records = load_dataset("spmotif", graphs=300).records
    by_position = [roc_auc(np.arange(r.truth.size), r.truth[0]) for r in records]
    assert np.mean(by_position) == approx(0.5, abs=0.02)


def test_nci_is_labelled_by_its_pattern():
    data = load_dataset("nci", truth_smarts="[N+](=O)[O-]", graphs=300)
    record = data.records[2]
    assert record.smiles == "OC1=C(Cl)C=C(C=C1[N+]([O-])=O)[N+]([O-])=O"
    answers = [np.flatnonzero(answer).tolist() for answer in record.truth]
    assert answers == [[8, 9, 10, 11, 12, 13], [8, 9, 10], [11, 12, 13]]
    assert data.graphs.y[:3, 0].tolist() == [0, 0, 1]


def test_ogb_tables_give_the_graphs_of_their_smiles(data_dir):
    before = sorted(data_dir.rglob("*"))
    data = load_dataset("ogbg-moltox21", data_dir=data_dir)
    direct = load_dataset(SMILES, labels=[i % 2 for i in range(len(SMILES))]).graphs
    for name in ("x", "edge_index", "edge_attr", "node_ptr", "edge_ptr"):
        assert torch.equal(getattr(data.graphs, name), getattr(direct, name))
    assert data.graphs.y.isnan().sum(0).tolist() == [0, 11]
    assert (data.task.names, data.splits["test"].tolist()) == (("a", "b"), list(range(26, 32)))
    assert sorted(data_dir.rglob("*")) == before


def test_feature_tables_match_their_libraries():
    from torch_geometric.utils.smiles import e_map, x_map

    ogb = molecules.import_ogb().utils.features
    assert OGB_FEATURES.node_categories == tuple(ogb.get_atom_feature_dims())
    assert OGB_FEATURES.edge_categories == tuple(ogb.get_bond_feature_dims())
    assert PYG_FEATURES.node_categories == tuple(map(len, x_map.values()))
    assert PYG_FEATURES.edge_categories == tuple(map(len, e_map.values()))


def test_training_on_benchmarks_imports_no_optional_library_and_opens_no_socket(data_dir):
    script = """
import sys, threading
from explainkit.cli import main
def forbid(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(forbid)
import explainkit
explainkit.train("c2r", "spmotif", graphs=9, epochs=1)
sys.argv = ["explainkit", "train", "coco", "moltox21", "--data-dir=data", "--epochs=1"]
try:
    main()
except SystemExit as stop:
    assert not stop.code
loaded = {"rdkit", "ogb", "captum", "plotly", "torch_geometric"} & set(sys.modules)
assert not loaded, loaded
explainkit.predict("ckpt.pt", ["CCO"])
assert sys.modules["ogb.version"].check_outdated is None
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=data_dir.parent, check=True, stdin=subprocess.DEVNULL
    )


def test_a_download_is_cached_shared_and_repaired(server, tmp_path, caplog):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load_dataset, ["moltox21"] * 2)
    assert server == ["/tox21.zip"]
    table = tmp_path / "cache/ogb/ogbg_moltox21/raw/edge.csv.gz"
    table.write_bytes(table.read_bytes()[:40])
    assert first.content_hash() == second.content_hash() == load_dataset("moltox21").content_hash()
    assert len(server) == 2
    assert "damaged" in caplog.text


@pytest.mark.parametrize(("name", "cause"), [("molbace", "not an OGB archive"), ("molhiv", "404")])
def test_a_bad_download_leaves_nothing_in_the_cache(server, tmp_path, name, cause):
    with pytest.raises(ExplainkitError, match=cause):
        load_dataset(name)
    assert not [path for path in (tmp_path / "cache/ogb").iterdir() if path.is_dir()]


def test_offline_the_message_says_which_files_go_where(monkeypatch):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("EXPLAINKIT_OGB_URL", f"http://127.0.0.1:{unserved.getsockname()[1]}")
        with pytest.raises(ExplainkitError, match=r"reached.*bbbp\.zip.*DIR/ogb/ogbg_molbbbp/"):
            load_dataset("molbbbp")


def test_an_incomplete_data_folder_is_named(data_dir):
    shutil.rmtree(data_dir / "ogb/ogbg_moltox21/split")
    with pytest.raises(ExplainkitError, match=r"train\.csv\.gz"):
        load_dataset("moltox21", data_dir=data_dir)


def test_mnist_superpixels_follow_the_recipe_and_survive_a_damaged_cache(server, tmp_path):
    data = load_dataset("mnist75sp", graphs=10)
    assert [len(index) for index in data.splits.values()] == [10, 2, 2]
    assert 40 < data.graphs.sizes.min() <= data.graphs.sizes.max() <= 75
    train, test = data.split("train"), data.split("test").graphs
    x, (source, destination) = train.graphs.x, train.graphs.edge_index
    distance = (x[source, 3:] - x[destination, 3:]).norm(dim=1)
    torch.testing.assert_close(train.graphs.edge_attr[:, 0], (-distance / 0.098696).exp())
    assert train.graphs.edge_attr.min() > 0.1
    assert np.array_equal(np.concatenate([r.truth[0] for r in train.records]), x[:, 0] > 0)
    assert torch.equal(x[:, 0], x[:, 2])
    assert (test.x[:, 0] - test.x[:, 1]).std() == approx(0.4 * 2**0.5, rel=0.2)
    (cached,) = (tmp_path / "cache/derived").iterdir()
    cached.write_bytes(cached.read_bytes()[:-99])
    assert load_dataset("mnist75sp", graphs=10).content_hash() == data.content_hash()
    assert zipfile.is_zipfile(io.BytesIO(cached.read_bytes()))


def test_a_registered_name_may_hold_capitals_and_underscores(monkeypatch):
    monkeypatch.setitem(DATASETS._entries, "My_set", DATASETS._entries["spmotif"])
    assert benchmark_name("My_set") == benchmark_name("my-set") == "My_set"


def test_an_option_of_the_wrong_kind_is_named():
    with pytest.raises(ExplainkitError, match="draw of spmotif cannot be 'a'"):
        load_dataset("spmotif", draw="a")
