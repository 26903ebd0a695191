"""The Open Graph Benchmark's molecule sets (Hu et al. 2020), read from their raw tables.

Neither ogb nor RDKit is imported: the tables hold the official features and splits, and newer
RDKit releases would featurise some of the molecules differently.
"""

import csv
import gzip
import os
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from explainkit.data.dataset import SPLITS, Dataset, Record
from explainkit.data.download import fetch, is_present, read_or_download
from explainkit.data.features import OGB_FEATURES
from explainkit.data.graphs import Graphs, offsets
from explainkit.data.task import Task

_URL = "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"
_FOLDER = "ogb/ogbg_{}"
_REGRESSION = ("molesol", "molfreesolv", "mollipo")
_RAW = ("node-feat", "edge", "edge-feat", "num-node-list", "num-edge-list", "graph-label")
_FILES = (
    "mapping/mol.csv.gz",
    *(f"raw/{table}.csv.gz" for table in _RAW),
    *(f"split/scaffold/{split}.csv.gz" for split in SPLITS),
)


def load(name: str, data_dir: Path | None = None) -> Dataset:
    archive = "lipophilicity" if name == "mollipo" else name.removeprefix("mol")
    url = f"{os.environ.get('EXPLAINKIT_OGB_URL', _URL).rstrip('/')}/{archive}.zip"
    relative = _FOLDER.format(name)
    remedy = (
        f"Unpack {url} so that its raw/, split/ and mapping/ folders are in "
        f"{data_dir or 'DIR'}/{relative}/" + ("." if data_dir else ", and give --data-dir DIR.")
    )
    return read_or_download(
        relative, data_dir, lambda folder: _read(name, folder), lambda to: _unpack(url, to), remedy
    )


def is_at_hand(name: str, data_dir: Path | None) -> bool:
    return is_present(_FOLDER.format(name), data_dir)


def _unpack(url: str, folder: Path) -> None:
    fetch(url, archive_path := folder / "archive.zip")
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = {member.partition("/")[2]: member for member in archive.namelist()}
            for file in _FILES:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(archive.read(members[file]))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError("the download is not an OGB archive") from error
    archive_path.unlink()


def _read(name: str, folder: Path) -> Dataset:
    def integers(file: str) -> Tensor:
        return torch.from_numpy(np.loadtxt(folder / file, np.int64, delimiter=",", ndmin=2))

    def rows(file: str) -> list[list[str]]:
        with gzip.open(folder / file, "rt", encoding="utf-8", newline="") as text:
            return list(csv.reader(text))

    node_ptr = offsets(integers("raw/num-node-list.csv.gz")[:, 0])
    bond_counts = integers("raw/num-edge-list.csv.gz")[:, 0]
    x, bonds = integers("raw/node-feat.csv.gz"), integers("raw/edge.csv.gz")
    bond_features = integers("raw/edge-feat.csv.gz")
    labels = [[cell or "nan" for cell in row or [""]] for row in rows("raw/graph-label.csv.gz")]
    header, *molecules = rows("mapping/mol.csv.gz")
    if not (
        len(x) == node_ptr[-1]
        and len(bonds) == len(bond_features) == bond_counts.sum()
        and len(labels) == len(molecules) == len(bond_counts) == len(node_ptr) - 1
    ):
        raise ValueError("its tables differ in length")

    bonds = bonds + node_ptr[:-1].repeat_interleave(bond_counts)[:, None]
    graphs = Graphs(
        x,
        torch.stack([bonds, bonds.flip(1)], 1).reshape(-1, 2).T.contiguous(),
        node_ptr,
        2 * offsets(bond_counts),
        torch.from_numpy(np.array(labels, np.float32)),
        bond_features.repeat_interleave(2, 0),
    )
    smiles, identifier = header.index("smiles"), header.index("mol_id")
    records = [
        Record(row[identifier].strip() or str(i), row[smiles].strip())
        for i, row in enumerate(molecules)
    ]
    names = tuple(column for column in header if column not in ("smiles", "mol_id"))
    if name in _REGRESSION:
        task = Task("regression", names)
    else:
        task = Task("binary" if len(names) == 1 else "multilabel", names, ((0, 1),) * len(names))
    splits = {split: integers(f"split/scaffold/{split}.csv.gz")[:, 0] for split in SPLITS}
    return Dataset(name, graphs, records, OGB_FEATURES, task, splits, "molecules")
