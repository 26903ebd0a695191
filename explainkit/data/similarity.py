"""How near a molecule is to the training set: Tanimoto similarity of Morgan fingerprints."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from explainkit.data.dataset import Dataset
from explainkit.data.molecules import molecule_of, parent

# Below this, two molecules are commonly taken to be no more alike than a random pair.
FAR_BELOW = 0.3
_RADIUS, _BITS = 2, 2048


@cache
def _generator() -> Any:
    return rdFingerprintGenerator.GetMorganGenerator(radius=_RADIUS, fpSize=_BITS)


def _fingerprint(molecule: Chem.Mol) -> Any:
    return _generator().GetFingerprint(parent(molecule))


def stored_neighbours(train: Dataset) -> dict[str, Any] | None:
    """The ids and packed fingerprints of the training molecules, as a checkpoint keeps them."""
    pairs = zip(train.records, train.graphs.sizes.tolist(), strict=True)
    found = [(r.id, m) for r, atoms in pairs if (m := molecule_of(r, atoms)) is not None]
    if not found:
        return None
    packed = bytearray().join(DataStructs.BitVectToBinaryText(_fingerprint(m)) for _, m in found)
    fingerprints = torch.from_numpy(np.frombuffer(packed, np.uint8).reshape(len(found), -1))
    return {"ids": [name for name, _ in found], "fingerprints": fingerprints}


class Neighbours:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.ids: Sequence[str] = stored["ids"]
        rows = stored["fingerprints"].numpy()
        self.fingerprints = [DataStructs.CreateFromBinaryText(row.tobytes()) for row in rows]

    def nearest(self, molecule: Chem.Mol) -> tuple[float, str]:
        """The highest similarity to a training molecule, and that molecule's id."""
        similarities = DataStructs.BulkTanimotoSimilarity(_fingerprint(molecule), self.fingerprints)
        best = max(similarities)
        return best, self.ids[similarities.index(best)]
