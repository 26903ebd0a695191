"""Tables of molecules as people save them."""

import csv
import gzip
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from explainkit import ExplainkitError, load_dataset
from explainkit.data import molecules
from explainkit.data.cells import parse_number, parse_truth
from tests.helpers import assay_rows, write_csv

HEADER = ("name", "smiles", "logS")
BODY = [(f"é{name}", s, f"{i * 0.37 - 4:.2f}") for i, (name, s, _) in enumerate(assay_rows(30)[1:])]
ROWS = [HEADER, *BODY]
COMMAS = [HEADER, *((name, smiles, value.replace(".", ",")) for name, smiles, value in BODY)]


def essence(data):
    splits = {name: index.tolist() for name, index in data.splits.items()}
    return data.content_hash(), [record.id for record in data.records], splits, data.unreadable


def saved(name, rows=ROWS, **options):
    return lambda folder: write_csv(folder / name, rows, **options)


def rewritten(name, change):
    def write(folder):
        (folder / name).write_bytes(change(write_csv(folder / "plain", ROWS).read_bytes()))
        return folder / name

    return write


def workbook(folder):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Solubility"], [], HEADER, *((n, s, float(v)) for n, s, v in BODY)]:
        sheet.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def sd_file(folder):
    with Chem.SDWriter(str(folder / "a.sdf")) as writer:
        for name, smiles, value in BODY:
            molecule = Chem.MolFromSmiles(smiles)
            molecule.SetProp("_Name", name)
            molecule.SetProp("logS", value)
            writer.write(molecule)
    return folder / "a.sdf"


FORMS = {
    "semicolons and decimal commas": saved("a.csv", COMMAS, delimiter=";"),
    "quoted decimal commas": saved("a.csv", COMMAS),
    "tabs": saved("a.tsv", delimiter="\t"),
    "byte-order mark": saved("a.csv", encoding="utf-8-sig"),
    "UTF-16": saved("a.txt", encoding="utf-16", delimiter="\t"),
    "UTF-16 without a mark": saved("a.csv", encoding="utf-16-be"),
    "Windows-1252": saved("a.csv", encoding="cp1252"),
    "CRLF": saved("a.CSV", lineterminator="\r\n"),
    "CR": saved("a.csv", lineterminator="\r"),
    "all quoted": saved("a.csv", quoting=csv.QUOTE_ALL),
    "header case and spaces": saved("a.csv", [(" NAME", "Canonical SMILES ", " logS"), *BODY]),
    "unknown header words": saved("a.csv", [("Name", "Struktur", "溶解度"), *BODY]),
    "title": saved("a.csv", [("Solubility, run 3",), ("Date", "May"), (), *ROWS]),
    "empty rows": saved("a.csv", [*ROWS[:5], (), ("", "", ""), (" ",), *ROWS[5:], ()]),
    "trailing separator": saved("a.csv", [(*row, "") for row in ROWS]),
    "index column": saved("a.csv", [("", *HEADER), *((i, *r) for i, r in enumerate(BODY))]),
    "separator line": rewritten("a.csv", lambda text: b"sep=,\n" + text),
    "spaces after commas": rewritten("a.csv", lambda text: text.replace(b",", b", ")),
    "gzip": rewritten("a.csv.gz", gzip.compress),
    "smi with a header": saved("a.smi", [(s, n, v) for n, s, v in ROWS], delimiter=" "),
    "workbook": workbook,
    "frame": lambda _: pd.DataFrame([(n, s, float(v)) for n, s, v in BODY], columns=HEADER),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_result(form, tmp_path):
    clean = load_dataset(write_csv(tmp_path / "clean.csv", ROWS))
    assert clean.graphs.y[:2, 0].tolist() == pytest.approx([-4, -3.63])
    assert essence(load_dataset(FORMS[form](tmp_path))) == essence(clean)


def test_an_sd_file_gives_the_same_molecules_and_keeps_a_broken_entry(tmp_path):
    clean, path = load_dataset(write_csv(tmp_path / "clean.csv", ROWS)), sd_file(tmp_path)
    assert essence(load_dataset(path))[1:] == essence(clean)[1:]
    assert torch.equal(load_dataset(path).graphs.x[:, 0], clean.graphs.x[:, 0])
    path.write_text("broken\n\n\n  9  9\nM  END\n> <logS>\n1.5\n\n$$$$\n" + path.read_text())
    (record,) = load_dataset(path).unreadable
    assert (record.row, record.id, record.fields["logS"]) == (1, "broken", "1.5")


def test_unreadable_rows_are_named_and_shift_nothing(tmp_path, caplog):
    clean = write_csv(tmp_path / "clean.csv", ROWS)
    lines = clean.read_text().splitlines()
    lines[3:3] = [
        "ring,C1CC,1.5",
        "empty,,1.5",
        'quote,"CCO,1.5',
        "wide,a,b,CCO,1.5",
        "gap,CC O,1.5",
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    data = load_dataset(tmp_path / "a.csv")
    assert essence(data)[:3] == essence(load_dataset(clean))[:3]
    reasons = ["unclosed ring", "is empty", "quotation mark", "5 cells", "a space"]
    for record, row, reason in zip(data.unreadable, range(4, 9), reasons, strict=True):
        assert (record.row, reason in record.error) == (row, True)
        assert f"row {row}: " in caplog.text


def labelled(tmp_path, values, **options):
    rows = [(smiles, values[i % len(values)]) for i, (_, smiles, _) in enumerate(BODY)]
    return load_dataset(write_csv(tmp_path / "a.csv", [("smiles", "result"), *rows]), **options)


@pytest.mark.parametrize(
    ("values", "options", "kind", "classes", "codes"),
    [
        (["1", "0"], {}, "binary", (0, 1), [1, 0]),
        (["1.0", "-1"], {}, "binary", (-1, 1), [1, 0]),
        (["Active", "inactive", " active"], {}, "binary", ("inactive", "Active"), [1, 0, 1]),
        (["FALSE", "TRUE"], {}, "binary", ("FALSE", "TRUE"), [0, 1]),
        (["+", "-"], {}, "binary", ("-", "+"), [1, 0]),
        (["-", "+", "++"], {}, "multiclass", ("+", "++", "-"), [2, 0, 1]),
        (["active", "-", "inactive"], {}, "binary", ("inactive", "active"), [1, np.nan, 0]),
        (["BBB+", "BBB-"], {}, "binary", ("BBB-", "BBB+"), [1, 0]),
        (["cat", "dog"], {"positive_label": "cat"}, "binary", ("dog", "cat"), [1, 0]),
        (["0", "1"], {"positive_label": 0}, "binary", (1, 0), [1, 0]),
        (["low", "high", "mid"], {}, "multiclass", ("high", "low", "mid"), [1, 0, 2]),
        (["2", "1", "3"], {}, "multiclass", (1, 2, 3), [1, 0, 2]),
        (["2", "1", "3"], {"task": "regression"}, "regression", None, [2, 1, 3]),
        (["0.5", "\u22122", "1e2"], {}, "regression", None, [0.5, -2, 100]),
        (["0.5", "(2.5)", "3-"], {}, "regression", None, [0.5, -2.5, -3]),
        (["0.5", ">10", "2"], {"censored": "bound"}, "regression", None, [0.5, 10, 2]),
        (["0.5", ">10", "n/a"], {"censored": "drop"}, "regression", None, [0.5, np.nan, np.nan]),
        (
            ["1,250", "2,500"],
            {"decimal": "comma", "task": "regression"},
            "regression",
            None,
            [1.25],
        ),
    ],
)
def test_labels_keep_the_users_names(tmp_path, values, options, kind, classes, codes):
    data = labelled(tmp_path, values, **options)
    assert (data.task.kind, data.task.classes) == (kind, (classes,) if classes else ())
    np.testing.assert_equal(data.graphs.y[: len(codes), 0].numpy(), np.float32(codes))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["0.5", ">10", "2"], r"'>10' in row 3.*--censored"),
        (["cat", "dog"], "--positive-label"),
        (["10", "50", "70"], "--task multiclass or --task regression"),
        (["1,250", "2,500", "3,750"], "--decimal"),
        (["1,5", "2.5", "3"], "--decimal"),
    ],
)
def test_doubtful_labels_are_refused_with_the_option_to_give(tmp_path, values, message):
    with pytest.raises(ExplainkitError, match=message):
        labelled(tmp_path, values)


def test_several_label_columns(tmp_path):
    rows = [(s, i % 2, "" if i % 3 else i // 3 % 2, i * 1.5) for i, (_, s, _) in enumerate(BODY)]
    path = write_csv(tmp_path / "a.csv", [("smiles", "A", "B", "weight"), *rows])
    with pytest.raises(ExplainkitError, match=r"A, B, weight.*--label-column"):
        load_dataset(path)
    data = load_dataset(path, label_column=["a", "B"])
    assert (data.task.kind, data.graphs.y.isnan().sum(0).tolist()) == ("multilabel", [0, 20])
    flags = write_csv(tmp_path / "b.csv", [("smiles", "A", "B"), *(row[:3] for row in rows)])
    assert load_dataset(flags).task == data.task


def members(data):
    return {split: {data.records[i].id for i in index} for split, index in data.splits.items()}


def test_scaffold_split_ignores_row_order_and_gives_every_split_every_class(tmp_path):
    header, *rows = assay_rows(300)
    rare = [(name, smiles, int(i % 40 == 0)) for i, (name, smiles, _) in enumerate(rows)]
    by_label = load_dataset(
        write_csv(tmp_path / "a.csv", [header, *sorted(rare, key=lambda r: r[2])])
    )
    random.Random(0).shuffle(rare)
    assert members(load_dataset(write_csv(tmp_path / "b.csv", [header, *rare]))) == members(
        by_label
    )
    seen = set()
    for split, share in (("train", 0.8), ("valid", 0.1), ("test", 0.1)):
        part = by_label.split(split)
        assert set(part.graphs.y[:, 0].tolist()) == {0, 1}
        assert len(part) / 300 == pytest.approx(share, abs=0.03)
        own = {molecules.scaffold(Chem.MolFromSmiles(r.smiles)) for r in part.records} - {""}
        assert not own & seen
        seen |= own


def test_the_files_own_split_is_kept_and_duplicates_are_flagged(tmp_path, caplog):
    header, *rows = assay_rows(60)
    placed = [(*row, "Test" if i >= 50 else "train") for i, row in enumerate(rows)]
    placed.append(("salt", f"Cl.{rows[0][1]}", rows[0][2], "test"))
    data = load_dataset(write_csv(tmp_path / "a.csv", [(*header, "fold"), *placed]))
    assert data.splits["test"].tolist() == list(range(50, 61))
    assert sorted(data.splits["train"].tolist() + data.splits["valid"].tolist()) == list(range(50))
    assert len(data.splits["valid"]) >= 4
    assert "rows 2 = 62" in caplog.text


def test_truth_cells():
    assert parse_truth("0 2|1", 3).tolist() == [[True, False, True], [False, True, False]]
    assert parse_truth("[1, 2]", 4).tolist() == [[False, True, True, False]]
    assert parse_truth("0 1 1", 3).tolist() == [[False, True, True]]
    assert parse_truth("0.5 -1 2,5", 3).tolist() == [[0.5, -1, 2.5]]
    assert not parse_truth("", 3).any()
    with pytest.raises(ExplainkitError, match="from 0 to 2"):
        parse_truth("1 3", 3)


@given(st.floats(-1e9, 1e9))
def test_numbers_read_the_same_in_either_convention(value):
    english = f"{value:,.2f}"
    german = english.translate(str.maketrans(",.", ".,"))
    assert parse_number(english, "point") == parse_number(german, "comma") == float(f"{value:.2f}")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPLAINKIT_MAX_LINE_BYTES", "300")
    with pytest.raises(ExplainkitError, match=r"Line 3.*EXPLAINKIT_MAX_LINE_BYTES"):
        load_dataset(write_csv(tmp_path / "a.csv", [*ROWS[:2], ("x" * 400, "C", 1), *ROWS[2:]]))


@pytest.mark.parametrize("form", ["CRLF", "UTF-16", "gzip", "smi with a header", "workbook", "sdf"])
@given(
    junk=st.binary(max_size=40), place=st.floats(0, 1), cut=st.integers(0, 9000), keep=st.booleans()
)
def test_any_bytes_give_graphs_or_a_clear_error(tmp_path, form, junk, place, cut, keep):
    path = (FORMS | {"sdf": sd_file})[form](tmp_path)
    content = path.read_bytes() if keep else b""
    at = int(place * len(content))
    path.write_bytes(content[:at] + junk + content[at + cut :])
    try:
        outcome = len(load_dataset(path))
    except ExplainkitError as error:
        outcome = len(str(error))
    assert outcome > 0


def test_a_database_export_is_not_misread(tmp_path):
    rows = [
        (s, "EGFR" if i % 2 else "ABL", "'>'" if i == 3 else "'='", v)
        for i, (_, s, v) in enumerate(BODY)
    ]
    path = write_csv(
        tmp_path / "a.csv", [("smiles", "Target", "Standard Relation", "pIC50"), *rows]
    )
    with pytest.raises(ExplainkitError, match="Target, pIC50"):
        load_dataset(path)
    with pytest.raises(ExplainkitError, match=r"1 censored.*row 5"):
        load_dataset(path, label_column="pIC50")


def test_duplicates_with_different_labels_are_flagged(caplog):
    load_dataset([*(row[1] for row in BODY), "OCC", "CCO"], labels=[0, 1] * 16)
    assert "different labels: rows 31 = 32" in caplog.text
