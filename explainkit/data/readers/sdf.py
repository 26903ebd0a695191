"""SD files: a molecule and its named properties per entry."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rdkit import Chem, rdBase

from explainkit.data.options import DataOptions
from explainkit.data.readers.source import Row, Source, columns_of
from explainkit.data.readers.text import detect_encoding, read_lines
from explainkit.errors import ExplainkitError


def read_sdf(path: Path, options: DataOptions) -> Source:
    # Entries are cut here, because RDKit's suppliers lose the properties of one that they reject.
    encoding = detect_encoding(path, options.encoding)

    def rows() -> Iterator[Row]:
        entry: list[str] = []
        number = 1
        for line in read_lines(path, encoding):
            if not line.startswith("$$$$"):
                entry.append(line.rstrip("\r\n"))
                continue
            yield _row(number, entry)
            entry, number = [], number + 1
        if any(line.strip() for line in entry):
            yield _row(number, entry)

    return Source(path.name, "molecules", columns_of(rows()), rows, decimal=None)


def _row(number: int, lines: list[str]) -> Row:
    end = next((i + 1 for i, line in enumerate(lines) if line.startswith("M  END")), len(lines))
    counts = next((i for i, line in enumerate(lines[:end]) if re.search(r"V[23]000\s*$", line)), 3)
    # Editors add or drop blank lines around the three header lines.
    block = ["", "", "", *lines[counts:end]]
    title = next((line.strip() for line in lines[: max(counts - 2, 0)] if line.strip()), "")
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for line in lines[end:]:
        if tag := re.match(r">.*?<(.*)>", line):
            current = values.setdefault(tag[1].strip(), [])
        elif line.strip():
            current.append(line.strip())
    fields = {name: "\n".join(value) for name, value in values.items()}
    if title:
        fields = {"title" if "name" in fields else "name": title} | fields
    return Row(number, fields, molecule=partial(_molecule, "\n".join(block) + "\n"))


def _molecule(block: str) -> Chem.Mol:
    with rdBase.BlockLogs():
        if (molecule := Chem.MolFromMolBlock(block)) is not None:
            return molecule
        raw = Chem.MolFromMolBlock(block, sanitize=False)
        problems = [] if raw is None else Chem.DetectChemistryProblems(raw)
    reason = problems[0].Message().strip() if problems else "it is not a valid connection table"
    raise ExplainkitError(f"the molecule cannot be read: {reason}")
