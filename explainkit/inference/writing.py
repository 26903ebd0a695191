"""Results as CSV and JSON Lines, to a file that appears only when whole, or to stdout."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from explainkit.files import PathLike, atomic_write

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# Spreadsheets also take the full-width forms as the start of a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = "" if value is None else str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky and not _NUMBER.fullmatch(text.strip(" ")) else text


def write_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]], out: PathLike | None) -> None:
    with text_output(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, row in enumerate(rows):
            # The header waits for the first row, so that refused data prints nothing.
            for values in [columns, row.values()][number > 0 :]:
                cells = [as_cell(value) for value in values]
                # A spreadsheet set to semicolons or tabs would split a bare cell and run its tail.
                splits = any(re.search(r"[;\t\r]", cell) for cell in cells)
                (quoting if splits else writer).writerow(cells)


def write_json_lines(items: Iterable[dict[str, Any]], out: PathLike | None) -> None:
    with text_output(out) as file:
        for item in items:
            file.write(json.dumps(item, allow_nan=False) + "\n")


@contextmanager
def text_output(out: PathLike | None) -> Iterator[TextIO]:
    if out is None:
        yield sys.stdout
        return
    with atomic_write(out) as file:
        text = io.TextIOWrapper(file, "utf-8", errors="replace", newline="")
        try:
            yield text
        finally:
            text.detach()
