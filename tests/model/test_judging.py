"""Evaluating, auditing and saying "none of these"."""

import copy
import csv
import io
import json

import numpy as np
import pytest
from examples import ALL_ROWS, frame, saved
from reference import blobs

NOISE = np.random.default_rng(0).integers(256, size=(60, 6, 6, 3), dtype=np.uint8)


def test_learned_rows_cannot_flatter_the_model_however_often_they_were_learned(trained):
    y = np.resize(["a", "b"], 60)
    model = trained(NOISE, y, "backbone=none", "elm.hidden=200", "elm.ridge=0.01", *ALL_ROWS)
    found = model.evaluate(NOISE, y)
    assert (model.predict(NOISE) == y).all() and found["learned_rows"] == 60 and found["accuracy"] < 0.7
    assert model.update(NOISE, y, again=True).evaluate(NOISE, y)["accuracy"] < 0.7


@pytest.mark.parametrize("target", ["label", "x"])
def test_a_learned_row_is_scored_as_after_forgetting_it(trained, target):
    table = frame(["a", "b", "c"])
    model = trained(table, None, "elm.ridge=1", *ALL_ROWS, target=target)
    (without := copy.deepcopy(model)).forget(table[:1])
    found, expected = (one.audit(table[:1])[0] for one in (model, without))
    assert found["suggested"] == pytest.approx(expected["suggested"], abs=1e-4)
    assert found["suspicion"] == pytest.approx(expected["suspicion"], abs=1e-4 if target == "label" else 0.1)
    assert [one.evaluate(table[:1])["learned_rows"] for one in (model, without)] == [1, 0]


def test_the_commands_find_wrong_labels(trained, elmhead, tmp_path):
    table = frame(["a", "<b>", "h"], 90)
    table.loc[[4, 30], "label"] = ["h", "<b>"]
    path, model = saved(table, tmp_path / "t.csv"), tmp_path / "model"
    (made := trained(path, target="label")).save(model)
    assert {(one["row"], one["suggested"]) for one in made.audit(path)[:2]} == {(4, "<b>"), (30, "a")}
    _, out, error = elmhead("audit", model, path)
    assert {row["input"] for row in csv.DictReader(io.StringIO(out))} == {"5", "31"} and "2 of 90" in error
    found = json.loads(elmhead("evaluate", model, path, "--format=json", "--html", tmp_path / "page.html")[1])
    assert (found["accuracy"], found["learned_rows"]) == (88 / 90, 90)
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;" in page and f"{table.x[4]}" in page


def test_a_broken_picture_is_named_and_may_be_skipped(train, elmhead, pictures, tmp_path):
    model = train("data=folder", f"data.path={pictures('photos')}", "backbone=none", "data.size=4")["model"]
    more = pictures("more", count=3, seed=1)
    (more / "green" / "1.png").write_text("not a picture")
    status, _, error = elmhead("predict", model, more)
    assert status == 1 and "1.png" in error
    with pytest.warns(UserWarning, match="1.png"):
        rows = list(csv.DictReader(io.StringIO(elmhead("predict", model, more, "--skip-unreadable")[1])))
    assert len(rows) == 5 and all(f"/{row['prediction']}/" in row["input"] for row in rows)
    out = elmhead("evaluate", model, more, "--skip-unreadable", "--format=json", "--html", tmp_path / "a.html")[1]
    assert (json.loads(out)["rows"], json.loads(out)["accuracy"]) == (5, 1)
    assert "Learned 5 rows" in elmhead("update", model, more, "--skip-unreadable")[1]


def test_strange_rows_are_unknown_until_they_are_learned(trained, elmhead, tmp_path):
    x, y = blobs(900)
    model, strange = trained(x[:500], y[:500]), x[500:600] + 30
    assert 0.01 < np.mean(model.predict(x[500:], unknown="other") == "other") < 0.12
    assert set(model.predict(strange, unknown=-1)) == {-1}
    model.save(tmp_path / "model"), np.save(tmp_path / "x.npy", np.stack([x[y == 1].mean(0), strange[0]]))
    lines = elmhead("predict", tmp_path / "model", tmp_path / "x.npy", "--unknown=other")[1].splitlines()
    assert [line.split(",")[1] for line in lines] == ["prediction", "1", "other"]
    assert np.mean(model.update(strange[:50], [7] * 50).predict(strange[50:], unknown=-1) == 7) > 0.8
