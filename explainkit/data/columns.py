"""Which column means what: by the user's choice, else by its name, else by its content."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from explainkit.data.cells import parse_number, present
from explainkit.data.dataset import split_name
from explainkit.data.options import DataOptions
from explainkit.errors import ExplainkitError, listed, log

if TYPE_CHECKING:
    from explainkit.data.readers.source import Row, Source

SMILES_NAMES = frozenset(
    {"smiles", "smile", "smi", "canonicalsmiles", "isomericsmiles", "smilesstring", "cxsmiles"}
)
_ID_NAMES = (
    *("id", "molid", "moleculeid", "compoundid", "graphid", "moleculechemblid", "chemblid", "cid"),
    *("identifier", "name", "moleculename", "compoundname", "compound", "title"),
)
_LABEL_NAMES = ("label", "y", "target", "class", "activity", "active", "outcome")
_SPLIT_NAMES = ("split", "set", "subset", "partition", "fold")
_TRUTH_NAMES = ("truth", "rationalealternatives", "rationaleatoms", "atomcontributions")
# Databases keep the > of a censored value in a column of its own.
_RELATION_NAMES = ("standardrelation", "relation", "qualifier", "operator", "modifier")
_COUNTER_NAMES = ("num", "number", "no", "nr", "index", "idx", "row", "unnamed0", "column1")
_NOTE_NAMES = ("note", "notes", "comment", "comments", "remark", "remarks", "description", "group")
_MOST_CLASSES = 100


@dataclass(frozen=True)
class Columns:
    smiles: str | None = None
    id: str | None = None
    split: str | None = None
    truth: str | None = None
    group: str | None = None
    relation: str | None = None
    labels: list[str] = field(default_factory=list)

    def describe(self) -> str:
        roles = {"SMILES": self.smiles, "id": self.id, "split": self.split, "truth": self.truth}
        found = [f"{role} '{name}'" for role, name in roles.items() if name]
        labels = [f"label {listed(map(repr, self.labels), 5)}"] if self.labels else []
        return ", ".join(labels + found) or "none"


def plain_name(name: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_smiles(cell: str) -> bool:
    from explainkit.data.molecules import parse_smiles

    try:
        # A lone B, N or I is more often a grade or a flag than a molecule.
        return 1 < len(cell.strip()) < 5000 and parse_smiles(cell) is not None
    except ExplainkitError:
        return False


def find_columns(
    source: "Source",
    sample: Sequence["Row"],
    options: DataOptions,
    known_labels: Sequence[str] | None,
) -> Columns:
    """Settle each role from the `sample` rows.

    Labels are inferred only if `known_labels` is None. Otherwise they are those columns, if the
    source has them: a trained model knows what it predicts.
    """
    cells = {name: [row.fields.get(name, "") for row in sample] for name in source.columns}

    def chosen(name: str | None, option: str) -> str | None:
        return None if name is None else _require(name, source, option)

    def named(names: Collection[str]) -> str | None:
        return next((c for name in names for c in cells if plain_name(c) == name), None)

    labels = [_require(name, source, "--label-column") for name in options.label_column]
    smiles = None
    if source.kind == "table":
        smiles = chosen(options.smiles_column, "--smiles-column") or _smiles_column(source, cells)
    cells = {name: values for name, values in cells.items() if name not in (*labels, smiles)}
    split = chosen(options.split_column, "--split-column") or _split_column(cells)
    roles = {
        "id": chosen(options.id_column, "--id-column") or named(_ID_NAMES),
        "split": split,
        "truth": chosen(options.truth_column, "--truth-column") or named(_TRUTH_NAMES),
        "relation": named(_RELATION_NAMES),
        "group": chosen(options.group_column, "--group-column"),
    }
    cells = {name: values for name, values in cells.items() if name not in roles.values()}
    if not labels and known_labels is None:
        labels = _label_columns(source, cells)
    elif not labels and known_labels:
        found = [_find(name, source.columns) for name in known_labels]
        labels = [name or "" for name in found] if any(found) else []
    return Columns(smiles, labels=labels, **roles)


def conventional_labels(columns: Sequence[str]) -> list[str]:
    """The columns that say by their name that they are labels."""
    numbered = [name for name in columns if re.fullmatch(r"(labels?|y)_\d+", name.lower())]
    return numbered or [name for name in columns if plain_name(name) in _LABEL_NAMES]


def _find(name: str, columns: Sequence[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if plain_name(column) == plain_name(name) != ""]
    return alike[0] if len(alike) == 1 else None


def _require(name: str, source: "Source", option: str) -> str:
    if (found := _find(name, source.columns)) is None:
        raise ExplainkitError(
            f"{source.name} has no column '{name}'. "
            f"Give {option} one of: {listed(source.columns, 20) or '(it has none)'}."
        )
    return found


def _smiles_column(source: "Source", cells: dict[str, list[str]]) -> str:
    found = [name for name in cells if plain_name(name) == "smiles"]
    found = found or [name for name in cells if plain_name(name) in SMILES_NAMES]
    for name, values in [] if found else cells.items():
        filled = [value for value in values if value.strip()][:30]
        found += [name] if sum(map(is_smiles, filled)) > len(filled) / 2 else []
    if len(found) == 1:
        return found[0]
    problem = "several columns of SMILES" if found else "no column of SMILES that can be recognised"
    raise ExplainkitError(
        f"{source.name} has {problem}. "
        f"Give --smiles-column one of: {listed([name[:40] for name in found or cells], 20)}."
    )


def _split_column(cells: dict[str, list[str]]) -> str | None:
    for name, values in cells.items():
        filled = [value for value in values if value.strip()]
        known = sum(split_name(value) is not None for value in filled)
        if known and (known == len(filled) or plain_name(name) in _SPLIT_NAMES):
            return name
    return None


def _label_columns(source: "Source", cells: dict[str, list[str]]) -> list[str]:
    filled = {name: present(values) for name, values in cells.items()}
    candidates = [name for name in filled if _could_be_label(name, filled[name])]
    conventional = conventional_labels(candidates)
    if conventional and conventional[0][-1].isdigit():
        return conventional
    if exact := [name for name in conventional if plain_name(name) == "label"]:
        return exact[:1]
    flags = all({parse_number(v, None) for v in filled[name]} <= {0, 1} for name in candidates)
    if len(candidates) == 1 or (candidates and flags):
        return candidates
    # In an assay table, a Target of words names the protein.
    proteins = [n for n in conventional if plain_name(n) == "target" and filled[n][0][0].isalpha()]
    if len(conventional) == 1 and not proteins:
        log.info("Not used as labels: %s.", listed(n for n in candidates if n not in conventional))
        return conventional
    if not candidates:
        raise ExplainkitError(
            f"{source.name} has no labels to train on. Add a column of them, or give "
            f"--label-column one of: {listed(source.columns, 20) or '(it has no columns)'}."
        )
    raise ExplainkitError(
        f"Several columns of {source.name} could be the label: {listed(candidates, 20)}. "
        "Choose with --label-column, repeated for several tasks."
    )


def _could_be_label(name: str, values: list[str]) -> bool:
    distinct, word = set(values), plain_name(name)
    if not values or word in (*_TRUTH_NAMES, *_NOTE_NAMES, *_ID_NAMES, *SMILES_NAMES):
        return False
    if conventional_labels([name]):
        return True
    numbers = [parse_number(value.lstrip("<>=~≤≥ "), None) for value in values]
    if sum(number is not None for number in numbers) <= len(values) / 2:
        return 1 < len(distinct) <= min(_MOST_CLASSES, len(values) / 2)
    counts_rows = all(value.isdecimal() for value in values) and len(distinct) == len(values)
    in_order = counts_rows and sorted(values, key=int) == values and len(values) > 2
    return len(distinct) > 1 and not (counts_rows and (word in _COUNTER_NAMES or in_order))
