"""What columns become, in training and in later rows."""

import hashlib
import json
import pickle
from dataclasses import asdict
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tabular import encode, encoder_for

from elmhead.data.columns import Columns
from elmhead.data.notices import DataWarning
from elmhead.data.tables.opening import build_encoder
from elmhead.data.tables.table import Table

SPELLINGS = [["true", "false"], [True, False], [1, 0], ["1.0", "0.0"], ["Yes", "NO"], ["Y", "n"]]
TOWNS = encoder_for(town=["Zürich", "New York", "Bern"] * 10, kind=["a", "b"] * 15)


def towns(*names):
    return Table({"town": list(names), "kind": ["a"] * len(names)})


def taught(encoder, *names):
    with pytest.warns(DataWarning, match="learning"):
        return encoder.reviewed(towns(*names), learning=True)


@pytest.mark.parametrize("trained", SPELLINGS)
def test_booleans_in_any_spelling(trained):
    encoder = encoder_for(flag=trained * 5)
    expected = encode(encoder, {"flag": trained})
    assert expected[0].tolist() != expected[1].tolist()
    for asked in SPELLINGS:
        np.testing.assert_array_equal(encode(encoder, {"flag": asked}), expected)


@pytest.mark.parametrize(
    ("cells", "values", "understood"),
    [
        (["14:30", "2:30 PM", "12:15 am", "00:00:36"], [14.5, 14.5, 0.25, 0.01], "time"),
        (["72 kg", "7.5KG", "-3 kg", "8"], [72, 7.5, -3, 8], "number in kg"),
        (["-$1,200.50", "$3", "$-4", "$5"], [-1200.5, 3, -4, 5], "number in $"),
        (["$1,200", "$300"], [1200, 300], "number in $"),
        (["1 lb", "2 lbs"], [1, 2], "number in lb"),
        (["12%", "0", "5 %", "n/a", "5%"], [12, 0, 5, 5, 5], "number in %, 1 gap"),
        (["01/15/60", "01/15/49"], [(date(y, 1, 15) - date(1970, 1, 1)).days for y in (1960, 2049)], "date"),
    ],
)
def test_times_units_and_centuries(cells, values, understood):
    encoder = encoder_for(a=cells)
    assert encoder.understood() == [("a", understood)]
    np.testing.assert_allclose(encode(encoder, {"a": cells})[:, 0], values)


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        ("{} kg", "72 lb"),
        ("${}", "€72"),
        ("{}%", 0.72),
        ("{}k", "7200"),
        ("{}", "72 kg"),
        ("{}:00", 7),
        ("{} MW", "7 mW"),
    ],
)
def test_another_unit_is_refused(trained, asked):
    with pytest.raises(ValueError, match="data row 1, column 'a'"):
        encode(encoder_for(a=[trained.format(i) for i in range(9)]), {"a": [asked]})


def test_plain_numbers_may_come_with_one_currency():
    encoder = encoder_for(a=[1, 2, 3])
    assert encode(encoder, {"a": ["$1.5", "$2"]}).tolist() == [[1.5], [2]]
    with pytest.raises(ValueError, match="data row 2"):
        encode(encoder, {"a": ["$1.5", "€2"]})


def test_minutes_are_not_taken_for_hours():
    with pytest.raises(ValueError, match="'59:10' could be hours or minutes"):
        encoder_for(a=["1:02:03", "59:10"])


def test_mixed_units_are_refused_unless_they_are_a_few_categories():
    with pytest.raises(ValueError, match="'0 lb' is not a number in kg"):
        encoder_for(a=[f"{i} {'kg' if i % 3 else 'lb'}" for i in range(30)])
    assert encoder_for(a=["4G", "5G", "LTE"] * 9).understood() == [("a", "3 categories")]


def test_none_is_a_category_beside_blanks_and_a_gap_alone():
    both, alone = encoder_for(a=["None", "", "-", "Mild"] * 3), encoder_for(a=["None", "Mild"] * 3)
    assert len(np.unique(encode(both, {"a": ["None", "", "-", "Mild"]}), axis=0)) == 4
    np.testing.assert_array_equal(encode(alone, {"a": [None]}), encode(alone, {"a": ["None"]}))


def test_a_category_has_many_spellings():
    rows = encode(
        TOWNS, {"town": ["Zürich", "ZU\u0308RICH", "\uff3aürich", " new\xa0 york", "New York"], "kind": ["a"] * 5}
    )
    assert (rows[:3] == rows[0]).all() and (rows[3] == rows[4]).all() and (rows.sum(1) == 2).all()


def test_identifiers_are_left_out():
    ids = np.arange(30)
    encoder = encoder_for(id=ids / 1.0, order_no=ids + 900, CustomerID=ids.astype(str), year=ids + 1990, casino=ids)
    assert encoder.names == ["year", "casino"] and encoder.understood()[2] == ("id", "left out: an identifier")


@settings(max_examples=15)
@given(values=st.lists(st.integers(1, 10**6).map(lambda n: n / 8), min_size=1, max_size=9, unique=True))
def test_the_model_shows_no_category_and_no_single_value(values):
    encoder = encoder_for(mail=["Ann@example.org"] * len(values), pay=values)
    stored = json.dumps([asdict(encoder), encoder.input_names(), encoder.understood()])
    assert "example" not in stored and encoder.columns[1]["fill"] not in values
    assert encoder.columns[0]["categories"] == [hashlib.sha256(b"ann@example.org").hexdigest()[:16]]
    assert len(encoder.input_names()) == encoder.shape[0]


OLD = Columns([{"name": "town", "categories": ["", "bern", "zu\u0308rich"]}, {"name": "kind", "categories": ["a"]}])


@pytest.mark.parametrize("encoder", [TOWNS, OLD], ids=["new", "format 1"])
def test_a_few_unseen_categories_are_counted_and_many_are_refused(encoder):
    assert encoder.reviewed(towns("Bern", "Zürich"), learning=False) is encoder
    for rows in (["Oslo"], ["Oslo"] * 6 + ["Bern"] * 9):
        with pytest.warns(DataWarning, match=f"'town': {rows.count('Oslo')} of {len(rows)} cells, such as 'Oslo'"):
            assert encoder.reviewed(towns(*rows), learning=False) is encoder
    with pytest.raises(ValueError, match="'town': 6 of 7 cells"):
        encoder.reviewed(towns("Bern", *["Oslo"] * 6), learning=False)
    for learning in (False, True):
        with pytest.raises(ValueError, match="'town'.*numbers or dates"):
            encoder.reviewed(towns(3.5), learning)
        with pytest.raises(ValueError, match="'town': 30 of 30"):
            encoder.reviewed(towns(*(f"name {i}" for i in range(30))), learning)


def test_a_column_that_has_turned_empty_is_named():
    with pytest.warns(DataWarning, match="mostly gaps in 'a'"):
        encoder_for(a=[1, 2, 3]).reviewed(Table({"a": [None] * 9}), learning=False)


def test_format_1_keeps_its_gaps_accents_and_century():
    assert encode(OLD, {"town": ["None", "Zürich", "--"], "kind": ["a"] * 3})[:, :3].tolist() == [
        [1, 0, 0],
        [0, 0, 1],
        [0] * 3,
    ]
    dated = Columns([{"name": "day", "mean": 0, "flag": False, "day_first": False}])
    expected = [[(date(year, 1, 15) - date(1970, 1, 1)).days] for year in (2076, 1977)]
    assert encode(dated, {"day": ["01/15/76", "01/15/77"]}).tolist() == expected


def test_new_categories_get_the_spare_inputs_in_any_order():
    rows = {"town": ["Bern", "Oslo", "Rome", "Lima"], "kind": ["a"] * 4}
    before, oslo, rome = encode(TOWNS, rows), taught(TOWNS, *["Oslo"] * 9), taught(TOWNS, "Rome")
    both = taught(oslo, "rome")
    assert both == taught(rome, "Oslo") == oslo.joined(rome) and TOWNS.columns[0]["learned"] == []
    stored = build_encoder("TableEncoder", json.loads(json.dumps(asdict(both))))
    for encoder in (stored, pickle.loads(pickle.dumps(both))):
        after = encode(encoder, rows)
        np.testing.assert_array_equal(after[:, : -both.spare], before[:, : -both.spare])
        np.testing.assert_allclose(np.linalg.norm(after[:, -both.spare :], axis=1), [0, 1, 1, 0])
        np.testing.assert_array_equal(after[1], encode(oslo, rows)[1])
    assert not before[:, -both.spare :].any() and encoder_for(a=[1, 2]).spare == 0
    with pytest.raises(ValueError, match="not copies"):
        TOWNS.joined(encoder_for(town=["a", "b"]))


def test_a_column_that_left_rare_categories_out_learns_no_more():
    encoder = encoder_for(town=[f"t{i}" for i in range(300)] * 2, kind=["a"] * 600)
    with pytest.warns(DataWarning, match="count as none"):
        assert encoder.reviewed(towns("t99", "t1"), learning=True) is encoder
