"""Models whose weights are set by hand, so that the right explanation is known."""

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import SimpleConv, global_add_pool


class MarkedEdges(nn.Module):
    """The logit is gain * (edges between marked nodes - needed + 0.5). Feature 0 is the mark."""

    def __init__(self, needed=2, gain=4.0):
        super().__init__()
        self.needed, self.gain = needed, gain
        self.mark, self.conv = nn.Linear(2, 1, bias=False), SimpleConv()
        self.mark.weight.data = torch.tensor([[1.0, 0]])

    def forward(self, x, edge_index, batch):
        marks = self.mark(x)
        # Each end of a marked edge holds half of it.
        inside = marks * self.conv(marks, edge_index) / 2
        return self.gain * (global_add_pool(inside, batch) - self.needed + 0.5)


class Additive(nn.Module):
    """The output is the sum over nodes of 2 * x0 - x1, and ignores the edges."""

    def __init__(self):
        super().__init__()
        self.conv = SimpleConv(combine_root="cat")
        self.head = nn.Linear(4, 1, bias=False)
        self.head.weight.data = torch.tensor([[2.0, -1, 0, 0]])

    def forward(self, x, edge_index, batch):
        return self.head(global_add_pool(self.conv(x, edge_index), batch))


def marked_paths(count=24, motif=3, size=14):
    """Paths with a run of `motif` marked nodes in every other one."""
    rng, graphs = np.random.default_rng(0), []
    for i in range(count):
        marks, start = torch.zeros(size), int(rng.integers(size - motif))
        marks[start : start + motif] = 1 - i % 2
        ends = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
        x = torch.stack([marks, torch.tensor(rng.random(size), dtype=torch.float)], 1)
        edge_index = torch.cat([ends, ends.flip(0)], 1)
        graphs.append(Data(x, edge_index, y=torch.tensor([1 - i % 2]), truth=marks.clone()))
    return graphs
