"""Every row of a file is read, or the message names its line; and a table is the same in every format."""

import csv
import gzip
import io
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from tabular import encode, encoder_for, load, read, saved

from elmhead.data.notices import DataWarning
from elmhead.data.tables import delimited, is_table, stores, table
from elmhead.data.tables.table import Table


def cells(source, name):
    return [cell for batch in source.batches() for cell in batch.text(name).to_pylist()]


@pytest.mark.parametrize("block", [64, 2**20])
@pytest.mark.parametrize("mark", ",\t")
@pytest.mark.parametrize(
    "notes",
    [{10: '"big'}, {10: '"big', 30: 'a 5" pipe'}, {10: '"big', 30: 'size 5"'}, {10: '"big', 11: 'size 5"'}],
    ids=["unclosed", "closed in a cell", "closed after a cell", "closed on the next line"],
)
def test_a_stray_quote_is_named_by_its_line(notes, mark, block, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", block)
    monkeypatch.setattr(delimited, "COLUMN_BLOCK", 0)
    lines = ["a,note,y", *(f"{line / 8},{notes.get(line, 'ok')},{line % 2}" for line in range(2, 60))]
    with pytest.raises(ValueError, match="line 10: a cell opens with a quote"):
        len(Table(saved(tmp_path, "\n".join(lines).replace(",", mark))))


@given(
    notes=st.lists(st.text('ab ,"\n', max_size=12).map("x{}x".format), min_size=1, max_size=12),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_cells_with_quotes_commas_and_lines_survive_any_cut_into_blocks(notes, ending, tmp_path_factory):
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows([("n", "note"), *enumerate(notes)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", 16)
        patch.setattr(delimited, "COLUMN_BLOCK", 0)
        patch.setattr(table, "KEPT_BYTES", 0)
        assert cells(Table(saved(tmp_path_factory.mktemp("t"), text.getvalue())), "note") == notes


def test_prose_of_several_lines_is_no_stray(tmp_path):
    texts = ["Hello, world\nbye", "Jan 5, 2020\ngood", "a, b\nc, d\ne", *["plain"] * 9, "x" * 140_000]
    pd.DataFrame({"text": texts, "y": np.arange(13) % 2}).to_csv(tmp_path / "t.csv", index=False)
    assert cells(Table(tmp_path / "t.csv"), "text") == texts


def test_quotes_that_join_the_lines_of_a_single_column_are_said_aloud(tmp_path):
    with pytest.warns(DataWarning, match="lines 3 to 5 are one row"):
        assert len(Table(saved(tmp_path, 'text\none\n"two\nthree\nfour"\nfive\n'))) == 3


@pytest.mark.parametrize("blank", [",,", ",", "a,b,c"])
def test_rows_keep_their_numbers_past_a_row_without_data(blank, tmp_path):
    source = Table(saved(tmp_path, f"a,b,c\n1,2,3\n{blank}\n4,5,6\n7,x,9\n,,\n"))
    with pytest.warns(DataWarning, match="first at data row 2"):
        assert list(source.names()) == ["1", "3", "4"]
    with pytest.raises(ValueError, match="data row 4, column 'b'"):
        next(source.batches()).numbers("b")


def test_values_that_happen_to_spell_the_header_are_data(tmp_path):
    assert len(Table(saved(tmp_path, "c,y\nc,x\nd,y\nc,y\n"))) == 3


def test_every_format_gives_one_encoding(tmp_path):
    frame = pd.DataFrame(
        {
            "town": ["Zürich", "Bern", None] * 4,
            "code": [4006381333931, 4006381333948, np.nan] * 4,
            "day": pd.date_range("2024-01-03", periods=12),
            "took": pd.to_timedelta(np.arange(12) * 15, "min"),
            "open": [True, False] * 6,
            "size": np.arange(12) / 8,
            "y": [3, 5] * 6,
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "t.tsv.gz", sep="\t", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.astype({"took": str}).to_excel(tmp_path / "t.xlsx", index=False)
    for name in ("t.jsonl", "t.jsonl.gz"):
        frame.astype({"day": str, "took": str}).to_json(tmp_path / name, orient="records", lines=True)
    expected, _, encoder = load(tmp_path / "t.csv", categorical=["code"])
    assert expected[1, :11].tolist() == [0, 1, 0, 0, 0, 1, 19726, 0.25, 1, 0, 0.125]
    for source in (*tmp_path.iterdir(), frame, frame.to_dict("records"), frame.to_dict("list")):
        found, dataset, _ = load(source, categorical=["code"])
        assert is_table(source) and dataset.labels.tolist() == [3, 5] * 6
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(encode(encoder, source), expected)


def test_a_workbook_as_people_lay_it_out(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Sales"], [], [None, "town", "x", "y"], [None, "Bern", 1.125, 1], [None, None, "2,5", "#DIV/0!"]):
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "t.xlsx")
    batch = next(Table(tmp_path / "t.xlsx", expect=["y"]).batches())
    assert (batch.text("town").to_pylist(), batch.numbers("x").tolist()) == (["Bern"] * 2, [1.125, 2.5])
    with pytest.raises(ValueError, match="data row 2, column 'y': '#DIV/0!' is not a number"):
        batch.numbers("y")


def test_arrows_other_types(tmp_path):
    spans, words = [timedelta(hours=i) for i in range(4)], ["a", "b"] * 2
    encoder = encoder_for(took=spans, word=words)
    expected = encode(encoder, {"took": spans, "word": words})
    for unit, kind in [("ns", pa.string_view()), ("s", pa.large_string()), ("ms", pa.binary())]:
        columns = {"took": pa.array(spans, pa.duration(unit)), "word": pa.array(words, kind)}
        np.testing.assert_array_equal(encode(encoder, pa.table(columns)), expected)
    nested = pa.table({"took": [[1], [2]], "word": [{"a": 1}, {"a": 2}], "x": [1, 2], "y": [0.5, 1.5]})
    parquet.write_table(nested, tmp_path / "t.parquet")
    with pytest.warns(DataWarning, match="left out 'took', 'word'"):
        assert load(tmp_path / "t.parquet")[2].names == ["x"]
    with pytest.raises(ValueError, match="column 'took' holds lists"):
        encode(encoder, tmp_path / "t.parquet")


def test_a_table_in_memory_is_known_by_its_content():
    digests = [Table({"a": values}).digest() for values in ([1, 2], [1, 2], [1, 3])]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.jsonl", b'{"y": 1}\n\n{"y": \n', "line 3 is not one whole JSON record"),
        ("t.jsonl", b'{"y": 1}\n[2]\n', "line 2 must be a record"),
        ("t.csv.gz", gzip.compress(b"a,y\n1,2\n" * 99)[:-9], "Cannot unpack"),
        ("t.xlsx", b"a,y\n", "Cannot read .* as a workbook"),
        ("t.parquet", b"a,y\n", "Cannot read"),
        ("t.csv", b"a,y\n" + b"1,2\n" * 9 + b"x" * 3000, "line 11: a row may have at most 1,000"),
        ("t.csv", b"a,b,c,y\n1,2,3,4\n", "4 columns, and the limit is 3"),
        ("t.csv", b"a,y\n1,b\n2," + b"c" * 501, "data row 2.*longer than the 500"),
    ],
    ids=range(8),
)
def test_a_broken_or_oversized_file_is_refused(name, content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "MAX_COLUMNS", 3)
    for setting, value in {"MAX_ROW": 1000, "BLOCK": 64, "COLUMN_BLOCK": 0}.items():
        monkeypatch.setattr(delimited, setting, value)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / name)
