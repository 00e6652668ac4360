"""A model's life after training, from Python and through the `elmhead` command."""

import csv
import io
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import ALL_ROWS, frame, reviews, saved
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, blobs
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from elmhead import load
from elmhead.model import has_been_updated, hashing


def rows_of(output):
    return list(csv.DictReader(io.StringIO(output)))


def test_predictions_keep_labels_as_typed_and_as_text(table_model, elmhead, tmp_path):
    table = frame(["007", "=1+1"], 4, seed=1)
    path = saved(table[["kind", "x"]].rename(columns=str.upper), tmp_path / "new.csv")
    found = rows_of(elmhead("predict", table_model, path)[1])
    assert list(found[0]) == ["input", "prediction", "probability"]
    assert [(row["input"], row["prediction"]) for row in found[:2]] == [("1", "007"), ("2", "'=1+1")]
    lines = [
        json.loads(line)
        for line in elmhead("predict", table_model, path, "--format=jsonl", "--top-k=5")[1].splitlines()
    ]
    assert [line["prediction"] for line in lines[:4]] == ["007", "=1+1", "=1+1", "007"]
    model = pickle.loads(pickle.dumps(load(table_model)))
    for form in (table, table.to_dict("list"), table.to_dict("records"), table[["x", "kind"]].to_numpy(), path):
        assert model.predict(form).tolist() == table.label.tolist()


def test_an_update_equals_learning_all_rows_at_once_and_can_be_undone(table_model, elmhead, tmp_path):
    first, more, before = frame(["007", "=1+1"]), frame(["new", "007"], 30, seed=1), load(table_model)
    assert "New classes: new" in elmhead("update", table_model, saved(more, tmp_path / "more.csv"))[1]
    model, everything = load(table_model), pd.concat([first, more])
    at_once = model.head.spawn().fit(model.features(everything), everything.label)
    np.testing.assert_allclose(
        model.predict_proba(everything), at_once.predict_proba(model.features(everything)), atol=1e-4
    )
    mixed = saved(pd.concat([more, frame(["007"], 5, seed=2)]), tmp_path / "mixed.csv")
    assert "Skipped 5 rows" in elmhead("update", "--forget", table_model, mixed)[1]
    np.testing.assert_allclose(load(table_model).predict_proba(first), before.predict_proba(first), atol=1e-4)


def test_bad_input_leaves_the_model_whole(table_model, elmhead, tmp_path):
    bad, before = frame(["new"], 9000).astype(str), table_model.read_bytes()
    bad.loc[8999, "x"] = "oops"
    good = saved(frame(["new"]), tmp_path / "good.csv")
    for arguments, cause in [
        ((good, saved(bad, tmp_path / "bad.csv")), "data row 9000, column 'x': 'oops'"),
        ((saved(bad[["x", "label"]], tmp_path / "narrow.csv"),), "'oops'|no column 'kind'"),
        ((tmp_path / "nothing.csv",), "There is no file"),
        ((good, "--forget"), "learned none"),
    ]:
        status, _, error = elmhead("update", table_model, *arguments)
        assert status == 1 and any(part in error for part in cause.split("|"))
    assert table_model.read_bytes() == before
    model = load(table_model)
    with pytest.raises(ValueError, match="oops"):
        model.update(bad)
    assert model.head.rows_seen == 60


def test_a_numbered_class_is_the_same_however_it_is_spelled(table_model):
    model, rows = load(table_model), frame(["7"], 3)
    for labels in ([7, 7, 7], ["7", "7.0", "007"], [7.0, 7.0, 8.0]):
        model.update(rows, labels)
    assert model.classes_.tolist() == ["007", "7", "8", "=1+1"]


@pytest.mark.parametrize("labels", [["True", "False"], ["007", "010"]])
def test_a_data_frame_of_a_file_is_the_same_rows(labels, train, tmp_path):
    table = frame(labels).assign(id=range(60), kind=np.resize(["02134", "01002"], 60))
    path = saved(table, tmp_path / "t.csv")
    model = load(
        train("data=table", f"data.path={path}", "data.target=label", "data.categorical=[kind]", *ALL_ROWS)["folder"]
    )
    assert model.encoder.left_out == ["id"]
    assert model.forget(pd.read_csv(path)[:10].assign(junk=[1, "a"] * 5)) == 0
    assert model.update(pd.read_csv(path)).classes_.astype(str).tolist() == sorted(labels)


def test_training_again_does_not_replace_an_updated_model(table_model, elmhead, shell, tmp_path):
    elmhead("update", table_model, tmp_path / "first.csv", "--again")
    done = shell(
        "elmhead-train", "data=table", "data.path=größe (1).csv", f"hydra.run.dir={table_model.parent}", check=False
    )
    assert done.returncode == 1 and "has been updated" in done.stderr and "Traceback" not in done.stderr


def test_a_corrected_label_counts_as_an_update(table_model, tmp_path):
    rows = len((model := load(table_model)).ledger)
    assert not has_been_updated(table_model, rows)
    table = pd.read_csv(tmp_path / "first.csv", dtype={"label": str})[:1]
    model.forget(table)
    model.update(table.assign(label="=1+1")).save(table_model)
    assert len(model.ledger) == rows and has_been_updated(table_model, rows)


def test_a_file_that_does_not_say_whether_it_was_updated_is_judged_by_its_rows():
    rows = len(load(path := Path(__file__).parents[1] / "fixtures" / "model_format_1.safetensors").ledger)
    assert [has_been_updated(path, count) for count in (rows, rows - 1)] == [False, True]


def test_one_hot_labels_update_the_model_that_they_trained(train, tmp_path):
    x, y = blobs(60)
    np.savez(path := tmp_path / "a.npz", x=x, y=np.eye(3)[y])
    model = load(train("data=arrays", f"data.path={path}", "elm.hidden=20", *ALL_ROWS)["model"]).update(
        path, again=True
    )
    assert_batch(model.head, model.features(np.vstack([x, x])), np.tile(y, 2), tolerance=1e-4)


def test_two_updates_at_once_lose_nothing(table_model, shell, tmp_path):
    paths = [saved(frame([label], 10), tmp_path / f"{label}.csv") for label in "yz"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda path: shell("elmhead", "update", table_model, path), paths))
    assert load(table_model).classes_.tolist() == ["007", "=1+1", "y", "z"]


def test_predicting_and_help_import_little(table_model, shell):
    script = f"""
import sys
from elmhead.cli.commands import main, parser
parser().format_help()
assert "torch" not in sys.modules
assert main(["predict", {str(table_model)!r}, "first.csv"]) == 0
assert not {{"pytorch_lightning", "lightning_fabric", "sklearn", "hydra", "timm"}} & set(sys.modules)
"""
    assert len(rows_of(shell(sys.executable, "-c", script).stdout)) == 60


def test_a_regression_table_gets_intervals(train, elmhead, tmp_path):
    path = saved(frame(["007", "b"], 200), tmp_path / "t.csv")
    run = train("data=table", f"data.path={path}", "data.target=x", "data.categorical=[label]")
    found = pd.DataFrame(rows_of(elmhead("predict", run["folder"], path)[1])).astype(float)
    assert run["head/test_rmse"] < 0.15
    assert 0.8 < pd.read_csv(path).x.between(found.lower, found.upper).mean() < 0.97


def test_pictures_a_new_class_and_single_files(timm_model, elmhead, pictures):
    blue = pictures("more", ["blue"])
    assert elmhead("update", timm_model, blue)[0] == 0
    assert elmhead("update", timm_model, pictures("last", ["grey"]) / "grey", "--label=grey")[0] == 0
    unseen = pictures("unseen", ["red", "blue", "grey"], 3, seed=1)
    found = rows_of(elmhead("predict", timm_model, unseen, blue / "blue" / "0.png")[1])
    assert [row["prediction"] for row in found] == [Path(row["input"]).parent.name for row in found] and len(
        found
    ) == 10


def test_a_text_encoder_travels_in_the_file(hf_model):
    model, (texts, y) = load(hf_model), reviews(["happy", "sad", "loud"])
    np.testing.assert_allclose(model.features(texts)[0], model.features(texts[0])[0], atol=1e-5)
    assert (model.update(texts, y).predict(texts) == y).mean() > 0.9


def test_a_file_cannot_name_code(timm_model):
    with safe_open(timm_model, "pt") as file:
        header = file.metadata()["elmhead"]
    for old, new in [('"Timm"', '"os.system"'), ('"test_resnet', '"hf-hub:someone/else'), ('"Images"', '"eval"')]:
        save_file(
            load_file(timm_model), changed := timm_model.with_name("changed"), {"elmhead": header.replace(old, new)}
        )
        with pytest.raises(ValueError, match="damaged|no architecture"):
            load(changed)


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["vgg16", "backbone.width=0.25"], "55 flatten Flatten 128 = features"),
        (["resnet18"], "layer4.1 BasicBlock 512 x 7 x 7"),
    ],
)
def test_layers(elmhead, arguments, line):
    assert line in " ".join(elmhead("layers", *arguments)[1].split())


def test_a_model_of_format_1_still_opens_and_learns():
    model, table = load(Path(__file__).parents[1] / "fixtures" / "model_format_1.safetensors"), frame(["007", "=1+1"])
    assert model.predict(table).tolist() == table.label.tolist()
    assert model.update(frame(["new"], 5)).head.rows_seen == 65


@given(held=st.lists(st.integers(0, 5)), asked=st.lists(st.integers(0, 5)))
def test_the_ledger_removes_each_entry_once(held, asked):
    ordered = np.sort(np.array(held, int))
    places = hashing.places(ordered, np.array(asked, int))
    left, found = np.delete(ordered, places[places >= 0]), places >= 0
    expected = [entry in held and not held.remove(entry) for entry in asked]
    assert (left.tolist(), found.tolist()) == (sorted(held), expected)
