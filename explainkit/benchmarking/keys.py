"""Short hashes that stand for a run's configuration, its data and the code."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from explainkit import __version__
from explainkit.data.dataset import Dataset

_DIGITS = 16
# Code that only presents figures, or moves runs about.
_NO_EFFECT_ON_FIGURES = ("cli", "reporting", "benchmarking")
_EXCEPT = ("job.py", "forest.py")


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def data_key(dataset: Dataset) -> str:
    """Stands for the graphs, labels, splits and ground truth."""
    truth = hashlib.sha256()
    for record in dataset.records:
        for marks in (record.truth, record.edge_truth):
            truth.update(b"-" if marks is None else marks.tobytes())
    splits = {name: index.tolist() for name, index in dataset.splits.items()}
    return digest([dataset.content_hash(), splits, truth.hexdigest()])


def code_key(plugins: Mapping[str, bytes]) -> str:
    """The release, and a hash of the source that computes figures, plugins included."""
    hashes = [hashlib.sha256(source).hexdigest() for source in plugins.values()]
    return f"{__version__}+{digest([source_hash(), *hashes])[:8]}"


@cache
def source_hash() -> str:
    package, found = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(file.relative_to(package).parts for file in package.rglob("*.py")):
        if name[0] not in _NO_EFFECT_ON_FIGURES or name[-1] in _EXCEPT:
            found.update(package.joinpath(*name).read_bytes().replace(b"\r\n", b"\n"))
    return found.hexdigest()
