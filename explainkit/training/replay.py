"""Training steps as CUDA graphs.

A step is about a thousand kernels, and Python takes several times as long to launch each as a GPU
takes to run it. So batches are padded to a few shapes, and each shape's kernels are recorded once.
"""

import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.data.padding import padded
from explainkit.methods.base import REPLAYABLE, Losses, Method
from explainkit.training.steps import Steps


def fastest_steps(method: Method, device: torch.device) -> Steps:
    wanted = device.type == "cuda" and os.environ.get("EXPLAINKIT_CUDA_GRAPHS") != "0"
    # A batch of one graph may be a single node, for which batch normalisation takes another path.
    if wanted and type(method) in REPLAYABLE and method.config.batch_size > 1:
        return ReplayedSteps(method, device)
    return Steps(method)


@dataclass(frozen=True)
class _Recording:
    """Replaying `kernels` reads `batch`, and overwrites `terms` and `collected`."""

    kernels: torch.cuda.CUDAGraph
    batch: Graphs
    names: list[str]
    terms: Tensor
    collected: list[Tensor]
    reached: list[int]


class ReplayedSteps(Steps):
    """The first batch of a shape runs as usual, which warms it up; the second is recorded."""

    def __init__(self, method: Method, device: torch.device) -> None:
        super().__init__(method)
        self.recordings: dict[Hashable, _Recording] = {}
        self._seen: set[Hashable] = set()
        self._stream = torch.cuda.Stream(device)
        # They can share memory, as each one's results are copied before the next runs.
        self._pool = torch.cuda.graph_pool_handle()

    def batches(self, graphs: Graphs) -> Iterator[Graphs]:
        return super().batches(padded(graphs, self.method.config.batch_size))

    def differentiate(self, batch: Graphs) -> tuple[Losses, list[int]]:
        key = len(batch), batch.num_nodes, batch.num_edges, *self.method.resting()
        with torch.cuda.device(batch.device):
            if key not in self._seen:
                self._seen.add(key)
                return self._warm_up(batch)
            if key not in self.recordings:
                self.recordings[key] = self._record(batch)
            return self._replay(self.recordings[key], batch)

    def _warm_up(self, batch: Graphs) -> tuple[Losses, list[int]]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = super().differentiate(replace(batch))
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _record(self, example: Graphs) -> _Recording:
        kernels, batch = torch.cuda.CUDAGraph(), example.take(range(len(example)))
        collected, earlier = self.method.collected, len(self.method.collected)
        with torch.cuda.graph(kernels, self._pool, self._stream, "thread_local"):
            # Without its cached index structures, whose making must be recorded too.
            terms, reached = super().differentiate(replace(batch))
            values = torch.stack(list(terms.values()))
        recording = _Recording(kernels, batch, list(terms), values, collected[earlier:], reached)
        del collected[earlier:]
        return recording

    def _replay(self, recording: _Recording, batch: Graphs) -> tuple[Losses, list[int]]:
        for place, values in zip(_tensors(recording.batch), _tensors(batch), strict=True):
            place.copy_(values)
        recording.kernels.replay()
        self.method.collected += [each.clone() for each in recording.collected]
        return dict(zip(recording.names, recording.terms.clone(), strict=True)), recording.reached


def _tensors(graphs: Graphs) -> list[Tensor]:
    fixed = graphs.x, graphs.edge_index, graphs.node_ptr, graphs.edge_ptr, graphs.y
    columns = graphs.node_data, graphs.edge_data, graphs.graph_data
    attributes = [] if graphs.edge_attr is None else [graphs.edge_attr]
    return [*fixed, *attributes, *(values for each in columns for values in each.values())]
