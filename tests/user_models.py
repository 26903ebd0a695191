"""Molecule models as their users write them, with no thought of explainkit."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Data

from explainkit.data.molecules import import_ogb

import_ogb()
from ogb.graphproppred.mol_encoder import AtomEncoder, BondEncoder  # noqa: E402

WIDTH = 16


def mlp():
    return nn.Sequential(
        nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)
    )


class VirtualNodeGINE(nn.Module):
    def __init__(self, outputs=1):
        super().__init__()
        self.virtual = nn.Embedding(1, WIDTH)
        self.atoms, self.bonds = AtomEncoder(WIDTH), BondEncoder(WIDTH)
        self.convs = nn.ModuleList(gnn.GINEConv(mlp()) for _ in range(2))
        self.update, self.head = mlp(), nn.Linear(WIDTH, outputs)

    def forward(self, data):
        virtual = self.virtual(data.batch.new_zeros(data.num_graphs))
        h = self.atoms(data.x)
        for conv in self.convs:
            h += virtual[data.batch]
            h = F.dropout(
                conv(h, data.edge_index, self.bonds(data.edge_attr)).relu(), 0.5, self.training
            )
            virtual = virtual + self.update(gnn.global_add_pool(h, data.batch))
        return self.head(gnn.global_mean_pool(h, data.batch))


class GCN(nn.Module):
    """Two embedding tables, one reused ReLU, and log-probabilities of two classes."""

    def __init__(self):
        super().__init__()
        self.element, self.degree = nn.Embedding(119, WIDTH), nn.Embedding(12, WIDTH)
        self.first, self.second = gnn.GCNConv(WIDTH, WIDTH), gnn.GCNConv(WIDTH, WIDTH)
        self.relu, self.head = nn.ReLU(inplace=True), nn.Linear(WIDTH, 2)

    def forward(self, x, edge_index, batch=None):
        h = self.element(x[:, 0]) + self.degree(x[:, 2])
        h = self.relu(self.second(self.relu(self.first(h, edge_index)), edge_index))
        return F.log_softmax(self.head(gnn.global_mean_pool(h, batch)), dim=-1)


class GAT(nn.Module):
    """One-hot elements, and a tuple of node states and probabilities."""

    def __init__(self):
        super().__init__()
        self.project, self.conv = nn.Linear(119, WIDTH), gnn.GATConv(WIDTH, WIDTH // 2, heads=2)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, node_feats, edge_index, batch):
        h = F.elu(self.conv(self.project(F.one_hot(node_feats[:, 0], 119).float()), edge_index))
        return {
            "nodes": h,
            "out": torch.sigmoid(self.head(gnn.global_add_pool(h, batch))).squeeze(),
        }


class PNA(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.bonds = AtomEncoder(WIDTH), BondEncoder(4)
        aggregators, scalers = ["mean", "max", "std"], ["identity", "amplification"]
        degrees = torch.tensor([0, 3, 5, 3, 1])
        self.conv = gnn.PNAConv(WIDTH, WIDTH, aggregators, scalers, degrees, edge_dim=4, towers=2)
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, x, edge_index, edge_attr, batch):
        h = self.conv(self.atoms(x), edge_index, self.bonds(edge_attr)).relu()
        return self.head(gnn.global_add_pool(h, batch)), h


def attentive_fp():
    return gnn.AttentiveFP(9, WIDTH, 1, edge_dim=3, num_layers=2, num_timesteps=2)


def multi_task():
    return VirtualNodeGINE(12)


def atom_masses(mol):
    bonds = [(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in mol.GetBonds()]
    ends = torch.tensor(bonds, dtype=torch.long).view(-1, 2).T
    x = torch.tensor([[atom.GetMass() / 10, atom.GetDegree()] for atom in mol.GetAtoms()])
    return Data(x, torch.cat([ends, ends.flip(0)], 1))


def on_masses():
    steps = [(gnn.SAGEConv(2, WIDTH), "x, edge_index -> x"), nn.Tanh()]
    steps += [(gnn.global_add_pool, "x, batch -> x"), nn.Linear(WIDTH, 1)]
    return gnn.Sequential("x, edge_index, batch", steps)
