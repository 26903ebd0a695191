"""What every reader gives: named columns, and rows that can be read any number of times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from explainkit.data.dataset import GraphArrays, Record
from explainkit.data.features import Features

Structure = Callable[[Record], GraphArrays]


@dataclass(slots=True)
class Row:
    """One entry of the input, before its columns have been given a meaning.

    Attributes:
        number: as the user would count it: the spreadsheet row, line or entry, from 1.
        fields: its cells as text, by column name.
        molecule: builds its RDKit molecule, where that does not come from a SMILES column.
        graph: builds its graph, and adds truth, positions and names to the record.
        error: why it cannot be read.
    """

    number: int
    fields: dict[str, str] = field(default_factory=dict)
    molecule: Callable[[], Any] | None = None
    graph: Structure | None = None
    error: str | None = None


@dataclass
class Source:
    """An input of any format.

    Attributes:
        kind: "table" (molecules in a SMILES column), "molecules" (already parsed) or "graphs".
        decimal: "point" or "comma" where the format settles it or hints at it.
        features: for graphs, their specification where the format knows more than the arrays.
    """

    name: str
    kind: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    decimal: str | None = "point"
    features: Features | None = None


def cell_text(value: Any) -> str:
    """A spreadsheet, frame or JSON value as it would be typed."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, list | tuple):
        nested = any(isinstance(item, list | tuple) for item in value)
        return ("|" if nested else " ").join(map(cell_text, value))
    # A lone surrogate, which JSON can spell, could not be written out again.
    return str(value).encode(errors="replace").decode()


def label_fields(name: str, value: Any) -> dict[str, str]:
    """One field for a single label, and `name_0`, `name_1`, ... for a list of them."""
    values = value.reshape(-1).tolist() if hasattr(value, "reshape") else value
    if not isinstance(values, list | tuple):
        values = [values]
    if len(values) == 1:
        return {name: cell_text(values[0])}
    return {f"{name}_{i}": cell_text(item) for i, item in enumerate(values)}


def columns_of(rows: Iterator[Row]) -> list[str]:
    """Every field name, for formats that have no header."""
    return list({name: None for row in rows for name in row.fields})
