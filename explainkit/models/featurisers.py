"""A user's own function from a molecule to a graph, made to look like the built-in ones."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from rdkit import Chem
from torch_geometric.data import Data

from explainkit.data import molecules
from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.readers.objects import pyg_arrays
from explainkit.errors import ExplainkitError, first_line

_OGB_KEYS = {"node_feat": "x", "edge_feat": "edge_attr"}
_PROBE = "CC(=O)O"


def adapt_featuriser(function: Callable[[Any], Any]) -> molecules.Featuriser:
    """`function` takes an RDKit molecule or a SMILES, and gives `Data` or a dict as ogb does."""

    def from_molecule(molecule: Chem.Mol) -> GraphArrays:
        return _arrays(function(Chem.Mol(molecule)))

    def from_smiles(molecule: Chem.Mol) -> GraphArrays:
        if molecule.HasProp(molecules.WRITTEN_AS):
            return _arrays(function(molecule.GetProp(molecules.WRITTEN_AS)))
        graph = _arrays(function(Chem.MolToSmiles(molecule)))
        written = json.loads(molecule.GetProp("_smilesAtomOutputOrder").replace(",]", "]"))
        return _renumbered(graph, np.array([*written, *range(len(written), len(graph.x))]))

    first = next(iter(inspect.signature(function).parameters), "")
    failures = []
    for attempt in (from_molecule, from_smiles)[:: -1 if "smi" in first.lower() else 1]:
        try:
            attempt(molecules.parse_smiles(_PROBE))
        except Exception as error:
            failures.append(first_line(error))
        else:
            return attempt
    raise ExplainkitError(
        f"The --features function failed on {_PROBE}: {failures[0]}. It must take an RDKit "
        "molecule or a SMILES, and return a PyTorch Geometric Data."
    )


def _arrays(result: Any) -> GraphArrays:
    if isinstance(result, Mapping) and not isinstance(result, Data):
        arrays = {_OGB_KEYS.get(k, k): v for k, v in result.items() if hasattr(v, "shape")}
        result = Data(**{str(name): torch.as_tensor(array) for name, array in arrays.items()})
    return pyg_arrays(result, Record(""))


def _renumbered(graph: GraphArrays, number: np.ndarray) -> GraphArrays:
    """Node i becomes node `number[i]`."""
    order = number.argsort()
    node_data = {name: values[order] for name, values in graph.node_data.items()}
    return replace(
        graph, x=graph.x[order], edge_index=number[graph.edge_index], node_data=node_data
    )
