"""Explaining an ordinary PyTorch Geometric model that knows nothing of explainkit.

Running this file trains it and saves weights.pt. After that, the command line works too:

explainkit report examples/own_model.py:build --weights weights.pt --task binary \\
    --features pyg --data nci
"""

import torch
from torch import nn
from torch_geometric.nn import GINConv, global_max_pool


class Net(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.element = nn.Embedding(119, width)
        self.convs = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))
            for _ in range(2)
        )
        self.head = nn.Linear(width, 1)

    def forward(self, x, edge_index, batch):
        h = self.element(x[:, 0])
        for conv in self.convs:
            h = conv(h, edge_index).relu()
        return self.head(global_max_pool(h, batch))


def build():
    return Net()


if __name__ == "__main__":
    from rdkit import Chem, RDConfig
    from torch_geometric.loader import DataLoader
    from torch_geometric.utils import from_smiles

    import explainkit

    with open(f"{RDConfig.RDDataDir}/NCI/first_5K.smi") as file:
        smiles = [line.split()[0] for line in file][:900]
    nitro = Chem.MolFromSmarts("[N+](=O)[O-]")
    labels = [float(Chem.MolFromSmiles(s).HasSubstructMatch(nitro)) for s in smiles]
    data = [
        from_smiles(s).update({"y": torch.tensor([[y]])})
        for s, y in zip(smiles, labels, strict=True)
    ]

    torch.manual_seed(0)
    net = build()
    optimiser = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(8):
        for batch in DataLoader(data[:700], 32, shuffle=True):
            optimiser.zero_grad()
            out = net(batch.x, batch.edge_index, batch.batch)
            nn.functional.binary_cross_entropy_with_logits(out, batch.y).backward()
            optimiser.step()
    torch.save(net.state_dict(), "weights.pt")

    model = explainkit.wrap(net, task="binary", features="pyg")
    figures = explainkit.evaluate(
        model, smiles[700:], labels=labels[700:], truth_smarts="[N+](=O)[O-]"
    )
    print("ROC-AUC:", round(figures["prediction"]["roc_auc"], 2))
    print(figures["verdict"]["summary"])
