"""Spurious-Motif (Wu et al. 2022): a five-node motif decides the label, and its base misleads."""

from functools import cache

import networkx as nx
import numpy as np

from explainkit.data.dataset import Dataset, GraphArrays, Record, consecutive_splits, pack
from explainkit.data.features import Features
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError

_RING = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)]
MOTIFS = {"cycle": _RING, "house": [*_RING, (1, 4)], "crane": [*_RING, (0, 2), (0, 3)]}
BASES = ("tree", "ladder", "wheel")
# Inclusive ranges of a tree's height, a ladder's rungs and a wheel's nodes.
_SMALL = {"tree": (0, 2), "ladder": (8, 11), "wheel": (15, 19)}
_LARGE = {"tree": (3, 5), "ladder": (30, 49), "wheel": (60, 79)}
_NODE_FEATURES = 4


def load(bias: float = 0.9, draw: int = 0, graphs: int = 3000) -> Dataset:
    """Generate the data set.

    Args:
        bias: the chance that a training graph's base has the same number as its label.
        draw: which independent sample to generate; 0 is the benchmark.
        graphs: the size of the train and validation splits. The test split has twice as many.
    """
    if not 0 <= bias <= 1:
        raise ExplainkitError(
            f"The bias is a probability, so {bias:g} is out of range. Give --bias from 0 to 1."
        )
    if graphs < 3 or draw < 0:
        raise ExplainkitError("spmotif needs graphs >= 3 and draw >= 0.")
    plans = [(graphs, bias, _SMALL), (graphs, 1 / 3, _SMALL), (2 * graphs, 1 / 3, _LARGE)]
    arrays, labels = [], []
    records: list[Record] = []
    for split, (count, match_chance, ranges) in enumerate(plans):
        rng = np.random.default_rng([draw, split])
        for label in rng.permutation(np.arange(count) % 3):
            offset = 0 if rng.random() < match_chance else rng.integers(1, 3)
            motif, base = list(MOTIFS)[label], BASES[(label + offset) % 3]
            graph, truth = _graph(motif, base, ranges[base], rng)
            arrays.append(graph)
            labels.append([label])
            groups = {"motif and base": f"{motif} on {base}"}
            records.append(Record(f"g{len(records)}", truth=truth[None], groups=groups))
    return Dataset(
        "spmotif",
        pack(arrays, np.array(labels)),
        records,
        Features("graph", _NODE_FEATURES),
        Task("multiclass", ("motif",), (tuple(MOTIFS),)),
        consecutive_splits([count for count, _, _ in plans]),
    )


def _graph(
    motif: str, base: str, sizes: tuple[int, int], rng: np.random.Generator
) -> tuple[GraphArrays, np.ndarray]:
    size, branching = int(rng.integers(sizes[0], sizes[1] + 1)), int(rng.integers(2, 4))
    base_nodes, base_edges = _base(base, size, branching)
    bridge = [[rng.integers(base_nodes), base_nodes]]
    edges = np.concatenate([base_edges, bridge, np.array(MOTIFS[motif]) + base_nodes])
    # The motif is built last; shuffling keeps node and edge order from giving it away.
    place = rng.permutation(base_nodes + 5)
    truth = np.zeros(len(place), bool)
    truth[place[base_nodes:]] = True
    x = rng.random((len(place), _NODE_FEATURES), np.float32)
    return GraphArrays(x, place[edges[rng.permutation(len(edges))]].T), truth


@cache
def _base(base: str, size: int, branching: int) -> tuple[int, np.ndarray]:
    """The number of nodes, and each edge once, from its lower end to its higher."""
    if base == "tree":
        graph = nx.balanced_tree(branching, size)
    else:
        graph = nx.ladder_graph(size) if base == "ladder" else nx.wheel_graph(size)
    return len(graph), np.sort(np.array(graph.edges, np.int64).reshape(-1, 2), axis=1)
