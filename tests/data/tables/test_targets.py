"""Classes, quantities and several labels a row; and tables of texts or pictures."""

import numpy as np
import pandas as pd
import pytest
from tabular import AUTO, load, read, saved

from elmhead.data.encoders import Images
from elmhead.data.labels import as_matrix, respelled, task_of
from elmhead.data.notices import DataWarning
from elmhead.data.readers import ArrayFile
from elmhead.data.tables.opening import fit_extras, labels_of, open_table
from elmhead.data.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::elmhead.data.notices.DataWarning")
RANDOM = np.random.default_rng(0)
SETS = [("cat",), ("cat", "dog"), ("dog", "owl"), (), ("owl",)] * 4
MATRIX = [[int(name in names) for name in ("cat", "dog", "owl")] for names in SETS]


def with_targets(folder, cells):
    pd.DataFrame({"x": np.arange(len(cells)) / 8, "y": cells}).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(500) % 100, "classification"),
        (RANDOM.integers(1, 78, 3000), "classification"),
        (np.arange(60) % 3 * 10.0, "classification"),
        (RANDOM.normal(12, 5, 3000).round().clip(1, 30).astype(int), "regression"),
        (RANDOM.integers(18, 80, 3000), "regression"),
        (np.arange(60) % 3 / 2, "regression"),
        (np.arange(60), "regression"),
    ],
)
def test_one_rule_tells_classes_from_quantities(values, task, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((len(values), 2)), y=values)
    from_arrays = ArrayFile("arrays", tmp_path / "a.npz").read(0, tmp_path, ("arrays",))
    apart = read({"x": np.ones(len(values))}, None, labels=values.tolist())
    assert {task_of(values), from_arrays.task, apart.task, read(with_targets(tmp_path, values)).task} == {task}


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "2.0", "-3"], [1, 2, -3]),
        (["007", "7", "10"], ["007", "7", "10"]),
        (["True", "False"], [True, False]),
        (["Yes", "yes", "yes", "no", "0"], ["yes", "yes", "yes", "no", "no"]),
        (["café au lait", "Cafe\u0301  au lait", "None"], ["café au lait", "café au lait", "None"]),
        (["12.5 EUR", "3 EUR"], [12.5, 3.0]),
    ],
)
def test_labels_come_back_as_a_data_frame_has_them(cells, labels, tmp_path):
    assert repr(read(with_targets(tmp_path, cells * 3)).labels.tolist()) == repr(labels * 3)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["a", "b", "NA"], "data row 3.*'NA' is missing"),
        (["a", "?", "b"], "data row 2.*'\\?' is missing"),
        ([f"{i}.5 {'EUR' if i else 'USD'}" for i in range(30)], "'0.5 USD' is not a number in EUR"),
        ([f"12:{i:02}" for i in range(30)], "holds times"),
        ([f"name {i}" for i in range(600)], "hardly repeat"),
    ],
)
def test_a_target_that_cannot_be_learned_is_named(cells, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read(with_targets(tmp_path, cells))


def test_a_later_label_joins_its_class_and_an_exact_match_wins():
    known = np.array(["New York", "Yes", "yes"])
    with pytest.warns(DataWarning, match="'new  york' as 'New York'"):
        found = respelled(np.array(["new  york", "Yes", "yes", "Oslo"]), known)
    assert found.tolist() == ["New York", "Yes", "yes", "Oslo"]
    assert respelled(np.array(["yes", "0"]), np.array([False, True])).tolist() == [True, False]
    with pytest.raises(ValueError, match="row 2 is empty or marks a gap"):
        respelled(np.array(["yes", "NA"]), known)


@pytest.mark.parametrize("form", [list, str, ", ".join, ";".join, "|".join, "columns"])
def test_several_labels_a_row(form):
    if form == "columns":
        frame, target = pd.DataFrame(MATRIX, columns=["cat", "dog", "owl"]).astype({"dog": bool}), ["cat", "dog", "owl"]
    else:
        frame, target = pd.DataFrame({"y": [form(list(names)) for names in SETS]}), "y"
    dataset = read(frame.assign(x=1.5), target)
    assert (dataset.task, dataset.labels.tolist(), dataset.labels.dtype) == ("multilabel", MATRIX, np.uint8)
    assert dataset.columns["labels"] == ["cat", "dog", "owl"]
    assert labels_of(Table(frame), dataset.columns, "multilabel").tolist() == SETS


def test_several_labels_from_arrays_and_new_ones(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((20, 2)), y=MATRIX)
    from_arrays = ArrayFile("arrays", tmp_path / "a.npz").read(0, tmp_path, ("arrays",))
    for dataset in (from_arrays, read({"x": np.ones(20)}, None, labels=SETS)):
        assert (dataset.task, dataset.labels.tolist()) == ("multilabel", MATRIX)
    matrix, names = as_matrix([("Dog", "ant"), ()], ["cat", "dog"])
    assert (matrix.tolist(), names) == ([[0, 1, 1], [0, 0, 0]], ["cat", "dog", "ant"])


def test_classes_with_commas_stay_classes_unless_a_separator_is_named():
    columns = {"x": np.ones(12), "y": ["Paris, France", "Lyon, France", "Paris, Texas", "Lyon, Texas"] * 3}
    assert read(columns).task == "classification"
    assert read(columns, separator=",").columns["labels"] == ["France", "Lyon", "Paris", "Texas"]


def test_numbered_labels_are_told_from_decimal_commas():
    tasks = [read({"x": np.ones(4), "y": ["3", "2", "1,2", last]}).task for last in ("2,3", "1,2,3")]
    assert tasks == ["regression", "multilabel"]


def test_several_numeric_targets():
    dataset = read({"x": [1, 2], "a": [0.5, 1], "b": [3, 4]}, ["a", "b"])
    assert (dataset.task, dataset.labels.tolist()) == ("regression", [[0.5, 3], [1, 4]])


def test_only_free_text_is_read_as_text_and_the_other_columns_go_along():
    columns = {
        "name": [f"Smith, Mr. John Paul {i}" for i in range(40)],
        "school": ["Some college but no degree", "High school or the like"] * 20,
        "age": np.arange(40),
        "y": ["a", "b"] * 20,
    }
    assert read(columns, takes=AUTO).kind == "table"
    columns["note"] = [f"my card number {i} was lost" for i in range(40)]
    for settings, names in [({}, ["school", "age"]), ({"ignore": "age"}, ["school"]), ({"extras": False}, None)]:
        dataset = read(columns, takes=AUTO, **settings)
        extras = fit_extras(dataset.sources[0], np.sort(dataset.train), dataset.options)
        assert dataset.columns["text"] == "note" and (extras and extras.names) == names


def test_a_table_of_picture_paths(pictures, tmp_path):
    files = sorted(pictures("photos", count=2).glob("*/*"))
    text = "file,y\n" + "".join(f"{file.relative_to(tmp_path)},{file.parent.name}\n" for file in files)
    dataset = read(path := saved(tmp_path, text), takes=AUTO)
    (source,) = dataset.sources
    assert (dataset.kind, dataset.columns["picture"], next(source.batches(9))) == ("images", "file", files)
    assert next(open_table(path, Images((3, 8, 8)), {}, None).batches(9)) == files
    before = source.digest()
    files[0].write_bytes(files[1].read_bytes())
    assert source.digest() != before
    with pytest.raises(ValueError, match="only file \\(paths of pictures\\)"):
        load(path, categorical=["file"])
    files[2].unlink()
    with pytest.raises(ValueError, match="data row 3, column 'file'.*is no file"):
        read(path, takes=AUTO)
