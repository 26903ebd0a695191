"""Random numbers that belong to a graph: the same whichever graphs share its batch."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.runtime import derive_seed, seeded


def node_noise(graphs: Graphs, seed: int) -> Tensor:
    """[N] uniform on (0, 1)."""
    return _uniform(_node_keys(graphs, seed)).to(graphs.device)


def pair_noise(graphs: Graphs, seed: int) -> Tensor:
    """[P] uniform on (0, 1), one per undirected edge."""
    low, high = _node_keys(graphs, seed)[graphs.pairs.ends.cpu().numpy()]
    return _uniform(_mix(low + _mix(high))).to(graphs.device)


@contextmanager
def seeded_libraries(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch and NumPy's global generator, which Captum draws from, for a block."""
    state = np.random.get_state()
    np.random.seed(derive_seed(seed))
    try:
        with seeded(derive_seed(seed), device):
            yield
    finally:
        np.random.set_state(state)


def _node_keys(graphs: Graphs, seed: int) -> np.ndarray:
    """A hash of the seed, the node's place in its graph, and that graph's features."""
    graph = graphs.graph_of_node.cpu().numpy()
    place = (np.arange(graphs.num_nodes) - graphs.node_ptr.cpu().numpy()[graph]).astype(np.uint64)
    bits = graphs.x.cpu().float().contiguous().numpy().view(np.uint32).sum(1, dtype=np.uint64)
    identity = np.full(len(graphs), derive_seed(seed), np.uint64)
    np.add.at(identity, graph, _mix(bits + _mix(place)))
    return _mix(_mix(identity)[graph] + place)


def _mix(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _uniform(keys: np.ndarray) -> Tensor:
    return torch.from_numpy((((keys >> np.uint64(41)) + 0.5) / 2**23).astype(np.float32))
