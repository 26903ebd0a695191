"""Molecules to graphs, with RDKit and the feature scheme of OGB or PyTorch Geometric."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from rdkit import Chem, RDConfig, rdBase

from explainkit.data.dataset import Dataset, GraphArrays, Record, pack
from explainkit.data.features import Features
from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError, first_line, log

Featuriser = Callable[[Chem.Mol], GraphArrays]
WRITTEN_AS = "_written_as"
_MAX_ALTERNATIVES = 64
# ogb searches lists of strings for each atom and bond; few kinds exist, so each is asked for once.
_CODES: dict[tuple[object, ...], list[int]] = {}


@cache
def import_ogb() -> ModuleType:
    """Import ogb without the thread that asks the network for a newer version."""
    installed = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        import ogb.utils.features
    finally:
        del sys.modules["outdated"]
        if installed:
            sys.modules["outdated"] = installed
    module: ModuleType = ogb
    return module


def parse_smiles(smiles: str) -> Chem.Mol:
    """Parse a SMILES in RDKit's atom order, or raise with the reason."""
    text = smiles.strip()
    if not text:
        raise ExplainkitError("the SMILES is empty")
    # RDKit would read "CC O" as ethane named O, and drop a trailing non-ASCII character.
    if not text.isascii() or not re.fullmatch(r"[!-~]+( +\|[ -~]*\|)?", text):
        raise ExplainkitError(f"the SMILES '{text[:60]}' holds a space or a foreign character")
    with rdBase.BlockLogs():
        if (molecule := Chem.MolFromSmiles(text)) is not None:
            molecule.SetProp(WRITTEN_AS, text)
            return molecule
        raw = Chem.MolFromSmiles(text, sanitize=False)
        problems = [] if raw is None else Chem.DetectChemistryProblems(raw)
    reason = problems[0].Message().strip() if problems else _syntax_problem(text)
    raise ExplainkitError(f"the SMILES '{text[:60]}' is invalid: {reason}")


def _syntax_problem(smiles: str) -> str:
    if smiles.count("(") != smiles.count(")") or smiles.count("[") != smiles.count("]"):
        return "unbalanced brackets"
    closures = re.findall(r"%\d\d|\d", re.sub(r"\[.*?\]", "", smiles))
    return "unclosed ring" if any(closures.count(c) % 2 for c in closures) else "syntax error"


def ogb_graph(molecule: Chem.Mol) -> GraphArrays:
    """The graph that ogb's `smiles2graph` gives."""
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    bonds = [molecule.GetBondWithIdx(i) for i in range(molecule.GetNumBonds())]
    ends = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.int64)
    ends = ends.reshape(-1, 2)
    bond_features = np.array([_bond_codes(bond) for bond in bonds], np.int64)
    return GraphArrays(
        np.array([_atom_codes(atom) for atom in atoms], np.int64),
        np.stack([ends, ends[:, ::-1]], 1).reshape(-1, 2).T,
        bond_features.reshape(-1, 3).repeat(2, 0),
    )


def _atom_codes(atom: Chem.Atom) -> list[int]:
    kind = (
        *(atom.GetAtomicNum(), atom.GetChiralTag(), atom.GetDegree(), atom.GetFormalCharge()),
        *(atom.GetTotalNumHs(), atom.GetNumRadicalElectrons(), atom.GetHybridization()),
        *(atom.GetIsAromatic(), atom.IsInRing()),
    )
    if kind not in _CODES:
        _CODES[kind] = import_ogb().utils.features.atom_to_feature_vector(atom)
    return _CODES[kind]


def _bond_codes(bond: Chem.Bond) -> list[int]:
    kind = bond.GetBondType(), bond.GetStereo(), bond.GetIsConjugated()
    if kind not in _CODES:
        _CODES[kind] = import_ogb().utils.features.bond_to_feature_vector(bond)
    return _CODES[kind]


def pyg_graph(molecule: Chem.Mol) -> GraphArrays:
    """The graph that PyTorch Geometric's `from_smiles` gives."""
    from torch_geometric.utils import from_rdmol

    data = from_rdmol(molecule)
    return GraphArrays(data.x.numpy(), data.edge_index.numpy(), data.edge_attr.numpy())


FEATURISERS: dict[str, Featuriser] = {"ogb": ogb_graph, "pyg": pyg_graph}


def reference_graphs(featuriser: Featuriser, count: int = 200) -> Graphs:
    """A fixed, varied set of real molecules, for models that bring no data of their own."""
    arrays = []
    for _, _, molecule in islice(shipped_molecules(step=5000 // count), count):
        with suppress(ExplainkitError):
            arrays.append(featurise(molecule, featuriser))
    arrays = [graph for graph in arrays if graph.edge_index.size]
    return pack(arrays)


def shipped_molecules(step: int = 1) -> Iterator[tuple[str, str, Chem.Mol]]:
    """The number, SMILES and molecule of RDKit's NCI entries, less those that it cannot parse."""
    lines = (Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi").read_text().splitlines()
    for smiles, number in map(str.split, lines[::step]):
        try:
            molecule = parse_smiles(smiles)
        except ExplainkitError:
            continue
        yield number, smiles, molecule


def featurise(molecule: Chem.Mol, featuriser: Featuriser) -> GraphArrays:
    try:
        return featuriser(molecule)
    except Exception as error:
        raise ExplainkitError(f"the molecule cannot be featurised: {first_line(error)}") from error


def featurised_again(dataset: Dataset, featuriser: Featuriser) -> Dataset:
    """A benchmark's molecules in another scheme. Those that RDKit no longer reads are set aside."""
    arrays, kept = [], []
    for position, record in enumerate(dataset.records):
        with suppress(ExplainkitError):
            arrays.append(featurise(parse_smiles(record.smiles or ""), featuriser))
            kept.append(position)
    if lost := len(dataset) - len(kept):
        log.warning(
            "%d molecules of %s cannot be featurised, and are left out.", lost, dataset.name
        )
    if not kept:
        raise ExplainkitError(f"No molecule of {dataset.name} can be featurised. Check --features.")
    index, subset = torch.tensor(kept), dataset.take(kept)
    splits = {k: torch.isin(index, part).nonzero()[:, 0] for k, part in dataset.splits.items()}
    graphs = pack(arrays, subset.graphs.y.numpy())
    return replace(subset, graphs=graphs, features=Features.of(graphs), splits=splits)


def smiles_of(molecule: Chem.Mol) -> str:
    return str(Chem.MolToSmiles(molecule))


def molecule_of(record: Record, atoms: int) -> Chem.Mol | None:
    """A record's molecule, provided that RDKit reads it with the graph's number of atoms."""
    try:
        molecule = (
            Chem.Mol(record.molecule) if record.molecule else parse_smiles(record.smiles or "")
        )
    except ExplainkitError:
        return None
    molecule = Chem.AddHs(molecule) if molecule.GetNumAtoms() < atoms else molecule
    return molecule if molecule.GetNumAtoms() == atoms else None


def parse_patterns(smarts: Sequence[str]) -> list[Chem.Mol]:
    with rdBase.BlockLogs():
        patterns = [Chem.MolFromSmarts(text) for text in smarts]
    for text, pattern in zip(smarts, patterns, strict=True):
        if pattern is None or pattern.GetNumAtoms() == 0:
            raise ExplainkitError(f"'{text}' is not a SMARTS pattern. Correct --truth-smarts.")
    return patterns


def match_truth(molecule: Chem.Mol, patterns: Sequence[Chem.Mol]) -> np.ndarray:
    """[A, n] accepted answers: all matches together, or one match of each pattern.

    Unless every pattern matches, the one answer is empty.
    """
    matches = [molecule.GetSubstructMatches(pattern) for pattern in patterns]
    answers: list[frozenset[int]] = [frozenset()]
    if all(matches):
        everything = [match for found in matches for match in found]
        choices = [everything, *islice(product(*matches), _MAX_ALTERNATIVES)]
        answers = list(dict.fromkeys(frozenset().union(*choice) for choice in choices))
    truth = np.zeros((len(answers), molecule.GetNumAtoms()), bool)
    for row, atoms in zip(truth, answers, strict=True):
        row[list(atoms)] = True
    return truth


def parent(molecule: Chem.Mol) -> Chem.Mol:
    """The largest fragment: the compound without its counter-ions and solvents."""
    if len(Chem.GetMolFrags(molecule)) == 1:
        return molecule
    fragments = Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False)
    largest: Chem.Mol = max(
        fragments, key=lambda part: (part.GetNumAtoms(), Chem.MolToSmiles(part))
    )
    largest.UpdatePropertyCache(strict=False)
    Chem.FastFindRings(largest)
    return largest


def scaffold(molecule: Chem.Mol) -> str:
    """The Bemis-Murcko scaffold of the parent, as SMILES; empty if it has no ring."""
    with rdBase.BlockLogs():
        core = Chem.MurckoDecompose(parent(molecule))
        core.UpdatePropertyCache(strict=False)
        return str(Chem.MolToSmiles(core, isomericSmiles=False))
