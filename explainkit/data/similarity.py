"""How near a molecule is to the training set: Tanimoto similarity of Morgan fingerprints."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
import torch
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from explainkit.data.dataset import Dataset
from explainkit.data.molecules import molecule_of, parent

# Below this, two molecules are commonly taken to be no more alike than a random pair.
FAR_BELOW = 0.3
_RADIUS, _BITS = 2, 2048
_PAIRS_AT_ONCE = 1 << 19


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
    fingerprints = torch.from_numpy(_packed([molecule for _, molecule in found]))
    return {"ids": [name for name, _ in found], "fingerprints": fingerprints}


class Neighbours:
    """Counts shared bits by a sparse product, which is faster than RDKit's loop over pairs."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.ids: Sequence[str] = stored["ids"]
        bits = _bit_matrix(stored["fingerprints"].numpy())
        self._columns, self._counts = bits.T.tocsr(), bits.sum(1)

    def nearest(self, molecules: Sequence[Chem.Mol | None]) -> list[tuple[float, str] | None]:
        """For each molecule, its highest similarity to a training molecule, and that one's id."""
        found: list[tuple[float, str] | None] = [None] * len(molecules)
        present = [i for i, molecule in enumerate(molecules) if molecule is not None]
        step = max(_PAIRS_AT_ONCE // len(self.ids), 1)
        for part in (present[start : start + step] for start in range(0, len(present), step)):
            bits = _bit_matrix(_packed([molecules[i] for i in part]))
            shared = (bits @ self._columns).toarray()
            similarity = shared / np.maximum(bits.sum(1)[:, None] + self._counts - shared, 1)
            for i, row, best in zip(part, similarity, similarity.argmax(1), strict=True):
                found[i] = round(float(row[best]), 3), self.ids[best]
        return found


def _packed(molecules: Sequence[Chem.Mol]) -> np.ndarray:
    """[M, 256] bytes."""
    texts = (DataStructs.BitVectToBinaryText(_fingerprint(molecule)) for molecule in molecules)
    return np.frombuffer(bytearray().join(texts), np.uint8).reshape(len(molecules), -1)


def _bit_matrix(packed: np.ndarray) -> Any:
    return scipy.sparse.csr_array(np.unpackbits(packed, axis=1), dtype=np.float32)
