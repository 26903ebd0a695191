"""GSAT on Mutagenicity, under the protocol of its paper. Prints a JSON line for each seed.

python benchmarks/mutagenicity.py TU_FOLDER [SEED ...]

Mutagens (label 0) without a marked NO2 or NH2 group are dropped. The others are split 80/20 into
train and validation, and the edge ROC-AUC is pooled over all marked mutagens. As in the paper,
those include training graphs; the marks themselves never reach training.
"""

import json
import sys
from dataclasses import replace

import torch

import explainkit
from explainkit.runtime import hardware

SETTINGS = {
    "attention": "node",
    "width": 64,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "weight_decay": 0,
    "final_rate": 0.5,
    "epochs": 50,
}


def main(folder: str, seeds: list[int]) -> None:
    torch.set_num_threads(1)
    data = explainkit.load_dataset(folder)
    mutagen = data.graphs.y[:, 0] == 0
    marked = torch.tensor([bool(record.truth.any()) for record in data.records])
    # GSAT's own runs do not use the bond types.
    graphs, features = replace(data.graphs, edge_attr=None), replace(data.features, edge_columns=0)
    data = replace(data, graphs=graphs, features=features)
    kept, scored = (
        data.take(mask.nonzero()[:, 0]) for mask in (marked | ~mutagen, marked & mutagen)
    )
    for seed in seeds:
        order = torch.randperm(len(kept), generator=torch.Generator().manual_seed(seed))
        cut = int(0.8 * len(kept))
        split = replace(kept, splits={"train": order[:cut], "valid": order[cut:]})
        model = explainkit.train("gsat", split, preset="paper", seed=seed, settings=SETTINGS)
        found = explainkit.evaluate(model, scored, explainers="rationale")["explainers"]
        line = {
            "seed": seed,
            "graphs": len(kept),
            "marked_mutagens": len(scored),
            "valid": model.history[model.checkpoint.state.best_epoch]["valid"],
            "edge_auc_pooled": found["rationale"]["edge_auc_pooled"],
            "random": found["random"]["edge_auc_pooled"],
            "hardware": hardware(model.device),
        }
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], [int(seed) for seed in sys.argv[2:]] or [0, 1, 2])
