"""What the text of one cell means: nothing, a number, or a ground truth."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from explainkit.errors import ExplainkitError

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "nd", "n.d.", "nt", "-", "--", "?", "\u2013", "\u2014"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "not tested"}
)
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_CENSORED = re.compile(r"(?:[<>]=?|[≤≥])\s*(.+)")


def tidy(cell: str) -> str:
    """Without surrounding space, full-width forms and typographic minus signs."""
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()


def is_missing(cell: str) -> bool:
    return tidy(cell).casefold() in _MISSING


def present(cells: Iterable[str]) -> list[str]:
    """A column's values. Beside + a dash is a class, and so is NT beside T."""
    values = [tidy(cell) for cell in cells]
    seen = {value.casefold() for value in values}
    classes = {gap for gap, partner in (("-", "+"), ("--", "+"), ("nt", "t")) if partner in seen}
    return [value for value in values if value.casefold() in classes or not is_missing(value)]


def censored_bound(cell: str) -> str | None:
    """The number in a value such as >10; None if the cell is not censored."""
    match = _CENSORED.fullmatch(tidy(cell))
    return match[1] if match and parse_number(match[1], None) is not None else None


def parse_number(cell: str, decimal: str | None) -> float | None:
    """A finite number, with `decimal` "point" or "comma" as its mark (None: either); or None."""
    if decimal is None:
        number = parse_number(cell, "point")
        return parse_number(cell, "comma") if number is None else number
    mark, grouping = (".", ",") if decimal == "point" else (",", ".")
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))", "", tidy(cell))
    # Accounting formats write a negative as (1.5) or 1.5-.
    text = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)
    whole, _, fraction = text.partition(mark)
    if grouping in fraction or (grouping in whole and not _GROUPED[grouping].fullmatch(whole)):
        return None
    text = text.replace(grouping, "").replace(mark, ".")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def decimal_mark(cells: Iterable[str], hint: str | None, column: str) -> str:
    """The mark that a column's numbers use. 1,234 alone does not settle it."""
    only: dict[str, str] = {}
    doubtful = None
    for cell in cells:
        cell = censored_bound(cell) or cell
        point, comma = parse_number(cell, "point"), parse_number(cell, "comma")
        if (point is None) != (comma is None):
            only.setdefault("comma" if point is None else "point", cell)
        elif point != comma:
            doubtful = cell
    if len(only) == 1:
        return next(iter(only))
    if not only and (doubtful is None or ("." in doubtful and hint != "comma")):
        return "point"
    if not only and doubtful is not None and "," in doubtful and hint == "comma":
        return "comma"
    seen = " and ".join(f"'{cell.strip()}'" for cell in only.values()) or f"'{doubtful}'"
    raise ExplainkitError(
        f"The column '{column}' holds {seen}, so its decimal mark is unclear. "
        "Give --decimal point or --decimal comma."
    )


def parse_truth(cell: str, nodes: int) -> np.ndarray:
    """[A, n] booleans from node numbers with | between answers, or [1, n] from a value per node."""
    text = tidy(cell)
    if is_missing(text):
        return np.zeros((1, nodes), bool)
    answers = [answer.strip("[]() ") for answer in text.split("|")]
    spaced = [re.split(r"[,;]?\s+|;", answer) for answer in answers]
    if len(answers) == 1 and len(spaced[0]) == nodes and not all(map(str.isdecimal, spaced[0])):
        values = [parse_number(word, None) for word in spaced[0]]
        if None not in values:
            return np.array([values], np.float64)
    words = [[word for word in re.split(r"[\s,;]+", answer) if word] for answer in answers]
    if len(words) == 1 and len(words[0]) == nodes > 2 and set(words[0]) <= {"0", "1"}:
        return np.array(words) == "1"
    if len(words) == 1 and len(words[0]) == nodes and not all(map(str.isdecimal, words[0])):
        values = [parse_number(word, "point") for word in words[0]]
        if None not in values:
            return np.array([values], np.float64)
    truth = np.zeros((len(answers), nodes), bool)
    for row, answer in zip(truth, words, strict=True):
        for word in answer:
            number = parse_number(word, "point")
            if number is None or not number.is_integer() or not 0 <= number < nodes:
                raise ExplainkitError(
                    f"its truth holds '{word[:20]}', and needs node numbers from 0 to {nodes - 1} "
                    f"or {nodes} real values"
                )
            row[int(number)] = True
    return truth
