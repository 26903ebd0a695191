import copy
import csv
import signal
import time
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from rdkit import Chem

from explainkit.data.dataset import Dataset, GraphArrays, Record, pack
from explainkit.data.features import Features
from explainkit.data.molecules import shipped_molecules
from explainkit.data.task import Task
from explainkit.methods import METHODS
from explainkit.methods.base import batch_norms
from explainkit.methods.presets import Setting

ROOT = Path(__file__).parent.parent
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TASKS = {
    "binary": Task("binary", ("y",), ((0, 1),)),
    "multiclass": Task("multiclass", ("y",), ((0, 1, 2),)),
    "multilabel": Task("multilabel", ("a", "b"), ((0, 1), (0, 1))),
    "regression": Task("regression", ("y",)),
}


@cache
def assay_rows(count):
    """A header and real molecules, which are active if they hold a benzene ring."""
    ring = Chem.MolFromSmarts("c1ccccc1")
    rows = [
        (f"NCI{number}", smiles, "active" if molecule.HasSubstructMatch(ring) else "inactive")
        for number, smiles, molecule in islice(shipped_molecules(step=7), count)
    ]
    return [("name", "smiles", "activity"), *rows]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return path


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def heed_ctrl_c():
    """A test run in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def undirected(x, edges, edge_attr=None):
    ends = np.array(edges, np.int64).reshape(-1, 2)
    both = None if edge_attr is None else np.concatenate([edge_attr, edge_attr])
    return GraphArrays(np.array(x, np.float32), np.concatenate([ends, ends[:, ::-1]]).T, both)


def packed(*arrays, y=None):
    return pack(arrays, None if y is None else np.array(y, float))


def toy_graphs(count=8, kind="multiclass", seed=0):
    """Paths with a chord, whose nodes' features lean towards the graph's class."""
    rng, arrays, labels = np.random.default_rng(seed), [], []
    for i in range(count):
        size, code = int(rng.integers(5, 9)), i % (3 if kind in ("multiclass", "regression") else 2)
        edges = [(v, v + 1) for v in range(size - 1)] + [(0, int(rng.integers(2, size)))]
        arrays.append(undirected(rng.normal(0, 0.5, (size, 3)) + 2 * np.eye(3)[code], edges))
        labels.append([code, 1 - code if i % 5 else np.nan] if kind == "multilabel" else [code])
    return packed(*arrays, y=labels)


def toy_dataset(kind):
    graphs = toy_graphs(72, kind)
    splits = dict(
        zip(("train", "valid", "test"), torch.arange(72).split([48, 12, 12]), strict=True)
    )
    records = [Record(f"g{i}") for i in range(72)]
    return Dataset("toy", graphs, records, Features("graph", 3), TASKS[kind], splits)


def make_method(name, kind="multiclass", preset="paper", domain="graphs", **settings):
    """A small, seeded method without dropout, for `toy_graphs`."""
    torch.manual_seed(0)
    method = METHODS.get(name)
    values = method.preset(Setting(preset, domain, "", 100))
    values |= {"width": 8, "layers": 2, "dropout": 0, "head_dropout": 0} | settings
    return method(method.Config.from_values(values), Features("graph", 3), TASKS[kind])


def step(method, graphs, seed=1):
    """One seeded forward pass with its losses."""
    torch.manual_seed(seed)
    h = method.embed(graphs)
    out = method(graphs, h)
    return h, out, method.losses(graphs, h, out)


def reached(loss, module):
    """Whether any parameter of `module` gets a gradient from `loss`."""
    parameters = [p for p in module.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    return any(g is not None and g.abs().sum() > 0 for g in gradients)


def disturbed(module):
    """In float64, and away from the initial ones and zeros that would hide a missing term."""
    for parameter in module.double().parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return module


def everything(module, run, *inputs):
    """The output, all gradients and the running statistics of a seeded pass over a copy."""
    module = copy.deepcopy(module)
    torch.manual_seed(1)
    out = run(module)
    loss = (out * torch.linspace(-1, 2, out.numel()).view_as(out)).sum()
    gradients = torch.autograd.grad(loss, [*inputs, *module.parameters()], materialize_grads=True)
    return out, gradients, [(n.running_mean, n.running_var) for n in batch_norms(module)]


@st.composite
def edge_lists(draw, max_nodes=9):
    count = draw(st.integers(1, max_nodes))
    pairs = [(u, v) for u in range(count) for v in range(u + 1, count)]
    return count, draw(st.lists(st.sampled_from(pairs), unique=True)) if pairs else []
