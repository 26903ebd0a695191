"""One reader a format, chosen by the file's name. Each gives a `Source` of rows."""

import importlib
from pathlib import Path

from explainkit.data.features import Features
from explainkit.data.options import DataOptions
from explainkit.data.readers.graphml import graphml_files, read_graphml
from explainkit.data.readers.source import Source
from explainkit.data.readers.tu import edge_file, read_tu
from explainkit.errors import ExplainkitError

# Named rather than imported, since graph files must load where RDKit is not installed.
_READERS = {
    ("csv", "tsv", "txt", "tab"): "tables:read_delimited",
    ("xlsx", "xlsm"): "tables:read_workbook",
    ("smi", "smiles"): "tables:read_smi",
    ("sdf", "sd", "mol"): "sdf:read_sdf",
    ("jsonl", "ndjson", "json"): "node_link:read_node_link",
    ("graphml",): "graphml:read_graphml",
}


def read_path(path: Path, options: DataOptions, expected: Features | None = None) -> Source:
    if path.is_dir():
        if edge_file(path):
            return read_tu(path, options, expected)
        if graphml_files(path):
            return read_graphml(path, options)
        raise ExplainkitError(
            f"The folder {path} holds neither TU files (*_A.txt) nor GraphML. Name a file in it."
        )
    extension = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    for extensions, reader in _READERS.items():
        if extension in extensions:
            module, _, function = reader.partition(":")
            read = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            source: Source = read(path, options)
            return source
    known = ", ".join(f".{extensions[0]}" for extensions in _READERS)
    raise ExplainkitError(f"The format of {path.name} is not known. Save it as one of: {known}.")
