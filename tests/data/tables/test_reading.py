import csv
from datetime import date, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tabular
from hypothesis import given
from hypothesis import strategies as st

from elmhead.data.tables import dates
from elmhead.data.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::elmhead.data.notices.DataWarning")
HEADER = ["size", "unit price", "colour", "code"]
ROWS = [
    [f"{1000 + 37.25 * i}", "" if i == 3 else f"{i / 8}", ["red", "dark, blue"][i % 2], f"00{i % 3}"] for i in range(30)
]


def write(path, rows=ROWS, header=HEADER, delimiter=",", before="", encoding="utf-8", ending="\n"):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(before)
        csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows([header, *rows])
    return path


load = partial(tabular.load, target="code")


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return rows


COMMAS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
FORMS = {
    "tabs": {"delimiter": "\t"},
    "decimal commas": {"rows": COMMAS, "delimiter": ";"},
    "quoted decimal commas": {"rows": COMMAS},
    "thousands": {"rows": [[f"{float(row[0]):,}", *row[1:]] for row in ROWS]},
    "Windows": {"encoding": "utf-8-sig", "ending": "\r\n"},
    "a title": {"before": "Prices, 2026\n\nSource: shop\n"},
    "a padded title": {"before": "Prices,,,\n,,,\n"},
    "blank rows": {"rows": [[], *ROWS[:5], [""] * 4, ["  "], *ROWS[5:], [], [""] * 4]},
    "spaces and case": {
        "header": [" Size", "UNIT_PRICE ", "Colour", "Code"],
        "rows": [[f" {c} " for c in r] for r in ROWS],
    },
    "a row index": {"header": ["", *HEADER], "rows": [[i, *row] for i, row in enumerate(ROWS)]},
    "a row of units": {"rows": [["m²", "[EUR]", "-", ""], *ROWS]},
    "joined files": {"rows": [*ROWS[:9], ["\ufeffSize", *HEADER[1:]], *ROWS[9:]]},
    "a currency": {"rows": [[f"${float(row[0]):,}", *row[1:]] for row in ROWS]},
    "a unit": {"rows": [[f"{row[0]} m²", *row[1:]] for row in COMMAS], "delimiter": ";"},
    "full width": {"rows": [["".join(chr(ord(c) + 0xFEE0) for c in row[0]), *row[1:]] for row in ROWS]},
    "a separator after each row": {"rows": [[*row, ""] for row in ROWS]},
    "a marked gap": {"rows": changed(3, 1, "N/A")},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(form, tmp_path):
    clean, expected, _ = load(write(tmp_path / "clean.csv"))
    found, dataset, _ = load(write(tmp_path / "saved.csv", **FORMS[form]))
    np.testing.assert_array_equal(found, clean)
    assert dataset.labels.tolist() == expected.labels.tolist() == [row[3] for row in ROWS]


def test_the_encoding_is_fitted_on_training_rows_alone(tmp_path):
    x, dataset, _ = load(
        write(tmp_path / "t.csv"), val_fraction=0, test_path=write(tmp_path / "test.csv", changed(0, 1, "1e6"))
    )
    assert x[1, :5].tolist() == [1037.25, 0.125, 0, 1, 0]
    assert x[3, 1:3].tolist() == [15.5 / 8, 1]
    assert len(dataset.test) == 30


def test_parquet_reads_as_csv_does(tmp_path):
    pd.read_csv(write(tmp_path / "t.csv"), dtype={"code": str}).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(load(tmp_path / "t.parquet")[0], load(tmp_path / "t.csv")[0])


@given(
    values=st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=20), form=st.sampled_from([",.", ";,", "\t,", ";."])
)
def test_numbers_survive_any_notation(values, form, tmp_path_factory):
    values = [0.5, *values]
    rows = [[repr(value).replace(".", form[1]), "ab"[i % 2]] for i, value in enumerate(values)]
    path = write(tmp_path_factory.mktemp("t") / "t.csv", rows, ["x", "code"], form[0])
    assert next(Table(path).batches(100)).numbers("x").tolist() == values


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"rows": changed(6, 0, "12o4")}, "data row 7, column 'size': '12o4' is not a number"),
        ({"rows": changed(6, 0, "inf")}, "data row 7, column 'size'"),
        ({"rows": changed(8, 3, "")}, "data row 9, column 'code'.*needs a target"),
        ({"rows": [*ROWS, ["1", "2"]]}, "line 32: Expected 4 columns"),
        ({"rows": []}, "no rows"),
        ({"rows": [["a", "1", "2", "x"], ["b", "1", "2", "y"], ["Total", "2", "4", "2"]]}, "row of totals, data row 3"),
        ({"rows": [[*row[:3], "same"] for row in ROWS]}, "only the class 'same'"),
        ({"header": ["size", "Size", "colour", "code"]}, "more than one column named 'size'"),
        ({"header": ["a", "b", "c", "d"]}, "no column 'code'. Its columns are: a, b, c, d"),
        ({"header": ROWS[0]}, "needs a header"),
        ({"encoding": "utf-16"}, "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_cause(form, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(write(tmp_path / "t.csv", **form))


@pytest.mark.parametrize(("cell", "as_point", "as_comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_an_ambiguous_number_is_never_guessed(cell, as_point, as_comma, tmp_path):
    path = write(tmp_path / "t.csv", [[cell, "a"], ["7", "b"]], ["x", "code"], ";")
    with pytest.raises(ValueError, match="data.decimal"):
        load(path)
    assert [load(path, decimal=mark)[0][0, 0] for mark in ("point", "comma")] == [as_point, as_comma]


def test_the_task_follows_the_target_and_identifiers_are_left_out(tmp_path):
    path = write(tmp_path / "t.csv", [[*row, f"id{i}", i % 4] for i, row in enumerate(ROWS)], [*HEADER, "id", "grade"])
    assert [load(path, target=target)[1].task for target in ("size", "code", "grade")] == [
        "regression",
        *["classification"] * 2,
    ]
    assert load(path, target="grade", task="regression")[2].left_out == ["id"]


def test_a_stray_value_does_not_move_what_fills_the_gaps(tmp_path):
    rows = changed(7, 1, "-1e7")
    found = load(write(tmp_path / "stray.csv", rows), test_fraction=0, val_fraction=0)[0]
    median = np.median([float(row[1]) for row in rows if row[1]])
    np.testing.assert_allclose(found[:, 1], [float(row[1] or median) for row in rows], atol=1 / 8)


def with_dates(path, cells):
    return write(path, [[cell, "ab"[i % 2]] for i, cell in enumerate(cells)], ["day", "code"])


@given(
    moments=st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1)), max_size=6),
    day=st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]),
    time=st.sampled_from(["", " %H:%M", " %I:%M %p", " %H:%M:00+00:00"]),
)
def test_dates_survive_any_notation(moments, day, time, tmp_path_factory):
    moments = [m.replace(second=0, microsecond=0) for m in (datetime(2026, 1, 31), datetime(2026, 2, 3), *moments)]
    path = with_dates(tmp_path_factory.mktemp("t") / "t.csv", [m.strftime(day + time) for m in moments] + ["N/A"])
    expected = np.array([(m - datetime(1970, 1, 1)) / timedelta(1) for m in moments])
    found = dates.days(next(Table(path).batches(100)), "day", None)
    np.testing.assert_allclose(found, [*(expected if time else np.floor(expected)), np.nan], rtol=1e-12)


def test_later_dates_are_read_in_the_order_that_training_showed(tmp_path):
    x, _, encoder = load(with_dates(tmp_path / "t.csv", [f"{day}/01/1970" for day in range(1, 31)]))
    assert x[:, 0].tolist() == list(range(30))
    for later in (["01/02/1970"], ["1970-02-01"], ["02/01/1970", "02/13/1970"], [date(1970, 2, 1)]):
        assert encoder(next(Table({"day": later}).batches(9)))[0].tolist() == [31]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2026"] * 8, "row 1, column 'day': '01/02/2026' could have its day or its month first"),
        (["13/02/2026", "02/13/2026"] * 4, "some dates have the day first, and some the month"),
        (["2026-02-01"] * 7 + ["2026-02-30"], "'2026-02-30' is not a date"),
        (["2026-02-01"] * 7 + ["7"], "'7' is not a date"),
        (["unknown"] * 60 + [f"{i}.5" for i in range(40)], "'unknown' is not a number"),
    ],
)
def test_cells_that_are_neither_dates_nor_numbers_are_named(cells, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(with_dates(tmp_path / "t.csv", cells), test_fraction=0, val_fraction=0)
