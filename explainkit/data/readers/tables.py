"""Tables of molecules: delimited text, Excel workbooks and .smi files."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from pathlib import Path

from explainkit.data.columns import SMILES_NAMES, is_smiles, plain_name
from explainkit.data.options import DataOptions, limit
from explainkit.data.readers.source import Row, Source, cell_text
from explainkit.data.readers.text import detect_encoding, read_lines
from explainkit.errors import ExplainkitError, first_line, listed, log

Cells = Iterator[tuple[int, list[str]]]
_HEAD_ROWS = 60
_DELIMITERS = ",;\t|"
# A last cell that stands for what is wrong with its row.
_UNCLOSED, _EMPTY = "\0a quotation mark is never closed", "\0the SMILES is empty"
_LIKE_SMILES = re.compile(r"(?=.*[\d(=\[])(Cl|Br|[BCNOPSFIcnops\d()=#@+/\\.%-]|\[[^]]*\]?)+")
_LONGEST_QUOTED_LINES = 200


def read_delimited(path: Path, options: DataOptions) -> Source:
    encoding = detect_encoding(path, options.encoding)
    csv.field_size_limit(min(max(limit("line_bytes"), 1), 2**31 - 1))
    head = [line[:100_000] for line in islice(read_lines(path, encoding), _HEAD_ROWS)]
    delimiter = _delimiter(head, options)
    source = _table(path.name, lambda: _records(read_lines(path, encoding), delimiter), options)
    source.decimal = {",": "point", ";": "comma"}.get(delimiter)
    return source


def read_smi(path: Path, options: DataOptions) -> Source:
    """A SMILES and then, after white space, a name; or a table, if there is a header."""
    encoding = detect_encoding(path, options.encoding)
    lines = (line for line in read_lines(path, encoding) if line.strip() and line[0] != "#")
    first = next(lines, "")
    has_header = any(plain_name(word) in SMILES_NAMES for word in first.split())
    if any(mark in first for mark in ",;") and not is_smiles(first.split()[0]):
        return read_delimited(path, options)

    def cells() -> Cells:
        if not has_header:
            yield 0, ["smiles", "name", *(f"column_{i + 1}" for i in range(2, tabs + 1))]
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.startswith("#"):
                continue
            words = len(first.split()) if has_header else 2
            split = line.split("\t") if tabs and "\t" in line else line.split(None, words - 1)
            yield number, [cell.strip() for cell in split]

    tabs = first.strip().count("\t")
    return _table(path.name, cells, options)


def read_workbook(path: Path, options: DataOptions) -> Source:
    """The sheet that holds the molecules, with each formula's stored result."""
    sheets = [name for name, _ in _sheets(path)]

    def cells_of(wanted: str) -> Callable[[], Cells]:
        return lambda: (row for name, rows in _sheets(path) if name == wanted for row in rows)

    if options.sheet is not None:
        found = [name for name in sheets if name.casefold() == options.sheet.casefold()]
        if not found:
            raise ExplainkitError(
                f"{path.name} has no sheet '{options.sheet}'. Give one of: {listed(sheets)}."
            )
    else:
        heads = {name: list(islice(cells_of(name)(), _HEAD_ROWS)) for name in sheets}
        found = [name for name in sheets if _header_position(heads[name], options) is not None]
        if len(found) > 1:
            raise ExplainkitError(
                f"Several sheets of {path.name} hold molecules: {listed(found)}. Give --sheet."
            )
    return _table(path.name, cells_of((found or sheets)[0]), options)


def _sheets(path: Path) -> Iterator[tuple[str, Cells]]:
    import openpyxl

    def damaged(error: Exception) -> ExplainkitError:
        return ExplainkitError(
            f"{path.name} is not a readable Excel workbook ({first_line(error)}). "
            "Save it again as .xlsx or .csv."
        )

    def cells(sheet: openpyxl.worksheet.worksheet.Worksheet) -> Cells:
        try:
            # Some programs store a wrong size, which would cut the sheet short.
            sheet.reset_dimensions()
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                yield number, [cell_text(value) for value in values]
        except Exception as error:
            raise damaged(error) from error

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except Exception as error:
            raise damaged(error) from error
        for sheet in book.worksheets:
            yield sheet.title, cells(sheet)


def _delimiter(head: list[str], options: DataOptions) -> str:
    """The one that sets the SMILES apart and gives the most rows of equal, greatest width."""
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):
        return declared[1]

    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows = list(_records(iter(head), delimiter))
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return _header_position(rows, options) is not None, count, width

    return max(_DELIMITERS, key=merit)


def _records(lines: Iterator[str], delimiter: str) -> Cells:
    """Numbered rows. A quote that never closes spoils its own line, not the ones after it."""
    again: list[str] = []
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while len(taken) < _LONGEST_QUOTED_LINES:
            if (line := again.pop() if again else next(lines, None)) is None:
                return
            taken.append(line)
            yield line

    def parse(source: Iterator[str], strict: bool) -> list[str] | None:
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
        return next(reader, None)

    number = 0
    while True:
        number += 1
        taken.clear()
        try:
            cells = parse(feed(), strict=True)
        except csv.Error:
            again.extend(reversed(taken[1:]))
            try:
                cells = parse(iter([taken[0].rstrip("\r\n")]), strict=False) or []
            except csv.Error:
                cells = []
            cells += [_UNCLOSED] if taken[0].count('"') % 2 or not cells else []
        if cells is None:
            return
        # pandas writes a missing value in a lone column as a pair of quotes.
        yield number, ["", _EMPTY] if taken[0].strip() == '""' else cells


def _header_position(head: list[tuple[int, list[str]]], options: DataOptions) -> int | None:
    """The header's place among the first rows; -1 if there is none; None without molecules."""
    names = {plain_name(options.smiles_column)} if options.smiles_column else SMILES_NAMES
    for position, (_, cells) in enumerate(head):
        if any(plain_name(cell) in names for cell in cells):
            return position
    rows = [cells for _, cells in head]
    holds = Counter(i for cells in rows for i, cell in enumerate(cells[:200]) if is_smiles(cell))
    if not holds:
        return None
    column = holds.most_common(1)[0][0]
    filled = [i for i, cells in enumerate(rows) if cells[column:] and cells[column].strip()]
    first = next(i for i in filled if is_smiles(rows[i][column]))
    # The header is the earliest of the full-width rows that run up to the first molecule.
    above = [i for i in filled if i < first and _used(rows[i]) >= min(_used(rows[first]), 2)]
    above = [i for i in above if not _LIKE_SMILES.fullmatch(rows[i][column].strip())]
    return max(above, key=lambda i: (_used(rows[i]), -i)) if above else -1


def _used(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _table(name: str, cells: Callable[[], Cells], options: DataOptions) -> Source:
    head = list(islice(cells(), _HEAD_ROWS))
    if not any(_used(row) for _, row in head):
        raise ExplainkitError(f"{name} is empty. Give a file with a row for each molecule.")
    position = _header_position(head, options)
    if position is None:
        position = max(range(len(head)), key=lambda i: (min(_used(head[i][1]), 2), -i))
    below = [row for _, row in head[position + 1 :]]
    if position < 0:
        log.info("%s has no header, so its columns are called column_1, column_2, ...", name)
        header = [""] * max(len(row) - (_EMPTY in row) for row in below)
    else:
        header = head[position][1]
    columns = _column_names(header, below)

    def rows() -> Iterator[Row]:
        for number, row in islice(cells(), position + 1, None):
            if not _used(row):
                continue
            error = None
            if row[-1] in (_UNCLOSED, _EMPTY):
                row, error = row[:-1], row[-1][1:]
            elif _used(row[len(columns) :]):
                error = f"it has {len(row)} cells, and the header has {len(columns)}"
                row = [*row[: len(columns) - 1], " ".join(row[len(columns) - 1 :])]
            fields = dict(zip_longest(columns, row[: len(columns)], fillvalue=""))
            yield Row(number, fields, error=error)

    return Source(name, "table", columns, rows)


def _column_names(header: list[str], below: list[list[str]]) -> list[str]:
    """Distinct names. Empty headers get one, unless they only come from a trailing separator."""
    header = [cell.strip() for cell in header]
    while len(header) > 1 and not header[-1]:
        if any(_used(row[len(header) - 1 :]) for row in below):
            break
        header.pop()
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
