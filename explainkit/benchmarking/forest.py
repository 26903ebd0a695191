"""What a chemist would try first: a random forest on Morgan count fingerprints."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from explainkit.data.dataset import Dataset
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError
from explainkit.metrics.prediction import main_metric, prediction_metrics
from explainkit.runtime import hardware
from explainkit.training.checkpoint import library_versions

_TREES, _RADIUS, _BITS = 300, 2, 2048
_LEAST_PROBABILITY = 1e-4


def forest_figures(dataset: Dataset, seed: int) -> dict[str, Any]:
    """The figures of one forest for each task, fitted to the training split."""
    task = dataset.task
    if task is None or dataset.domain != "molecules":
        raise ExplainkitError(
            f"random_forest needs labelled molecules, which {dataset.name} lacks."
        )
    x, y = _fingerprints(dataset), dataset.graphs.y
    split = "test" if len(dataset.splits.get("test", ())) else "valid"
    train, valid, scored = (dataset.splits[name] for name in ("train", "valid", split))
    columns = [_outputs(task, x, labels, train, seed) for labels in y.T]
    out = torch.from_numpy(np.column_stack(columns)).float()
    return {
        "metric": task.metric,
        "valid": main_metric(task, out[valid], y[valid]),
        "split": split,
        "prediction": prediction_metrics(task, out[scored], y[scored]),
        "config": {"trees": _TREES, "radius": _RADIUS, "bits": _BITS},
        "versions": library_versions("rdkit"),
        "hardware": hardware(torch.device("cpu")),
    }


def _outputs(task: Task, x: np.ndarray, labels: Tensor, train: Tensor, seed: int) -> np.ndarray:
    """[G] values or logits, or [G, classes] log-probabilities, as a network would give them."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    rows = train[~labels[train].isnan()].numpy()
    if len(rows) == 0:
        return np.zeros(len(x))
    kind = RandomForestRegressor if task.kind == "regression" else RandomForestClassifier
    forest = kind(_TREES, random_state=seed % 2**32, n_jobs=torch.get_num_threads())
    forest.fit(x[rows], labels.numpy()[rows])
    if task.kind == "regression":
        return np.asarray(forest.predict(x))
    probabilities = np.zeros((len(x), len(task.classes[0])))
    probabilities[:, forest.classes_.astype(int)] = forest.predict_proba(x)
    logs = np.log(probabilities + _LEAST_PROBABILITY)
    return np.asarray(logs[:, 1] - logs[:, 0] if task.is_binary else logs)


def _fingerprints(dataset: Dataset) -> np.ndarray:
    """[G, bits]; zeros for a molecule that RDKit cannot read."""
    from rdkit.Chem import rdFingerprintGenerator

    from explainkit.data.molecules import molecule_of

    generator = rdFingerprintGenerator.GetMorganGenerator(radius=_RADIUS, fpSize=_BITS)
    x = np.zeros((len(dataset), _BITS), np.float32)
    for row, record, atoms in zip(x, dataset.records, dataset.graphs.sizes.tolist(), strict=True):
        if (molecule := molecule_of(record, atoms)) is not None:
            row[:] = generator.GetCountFingerprintAsNumPy(molecule)
    return x
