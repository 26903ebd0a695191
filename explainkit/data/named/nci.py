"""The NCI molecules that RDKit ships, labelled by whether they hold a substructure."""

from collections.abc import Sequence

import numpy as np

from explainkit.data import molecules
from explainkit.data.dataset import Dataset, Record, pack
from explainkit.data.features import OGB_FEATURES
from explainkit.data.splits import as_splits, split_by_group
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError

AMIDE = "[CX3](=[OX1])[NX3]"
_FEWEST_PER_CLASS = 10


def load(truth_smarts: Sequence[str] = (AMIDE,), graphs: int | None = None) -> Dataset:
    """Label the first `graphs` molecules (all by default): 1 where every pattern matches."""
    patterns = molecules.parse_patterns(truth_smarts)
    arrays, records, labels, scaffolds = [], [], [], []
    for number, smiles, molecule in molecules.shipped_molecules():
        truth = molecules.match_truth(molecule, patterns)
        arrays.append(molecules.ogb_graph(molecule))
        records.append(Record(f"NCI{number}", smiles, truth))
        labels.append(int(truth.any()))
        scaffolds.append(molecules.scaffold(molecule) or smiles)
        if len(records) == graphs:
            break
    if min(sum(labels), len(labels) - sum(labels)) < _FEWEST_PER_CLASS:
        raise ExplainkitError(
            f"{' and '.join(truth_smarts)} matches {sum(labels)} of {len(labels)} NCI molecules, "
            f"and each class needs {_FEWEST_PER_CLASS}. Give another --truth-smarts."
        )
    task = Task("binary", (f"has {' and '.join(truth_smarts)}",), ((0, 1),))
    packed = pack(arrays, np.array(labels)[:, None])
    splits = as_splits(split_by_group(scaffolds, labels))
    return Dataset("nci", packed, records, OGB_FEATURES, task, splits, "molecules")


def unlabelled(step: int) -> Dataset:
    """Every `step`th molecule, for a model that predicts something else."""
    found = list(molecules.shipped_molecules(step))
    graphs = pack([molecules.ogb_graph(molecule) for _, _, molecule in found])
    records = [Record(f"NCI{number}", smiles) for number, smiles, _ in found]
    return Dataset("RDKit's NCI molecules", graphs, records, OGB_FEATURES, None, {}, "molecules")
