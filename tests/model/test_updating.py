"""Updates are safe to repeat, and none is lost."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import ALL_ROWS, frame, reviews, saved
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_batch

from elmhead import load

PIXELS = np.random.default_rng(0).integers(256, size=(30, 6, 6, 3), dtype=np.uint8)
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture(scope="module")
def picture_model(trained):
    plain = "backbone=none", "elm.hidden=10", "elm.class_weight=null"
    return trained(PIXELS[:20], np.resize(["a", "b"], 20), *plain, *ALL_ROWS)


@pytest.fixture(scope="module")
def table(trained):
    return trained(frame(["a", "b"]), None, *ALL_ROWS, target="label")


@settings(max_examples=15)
@given(updates=st.lists(st.lists(st.tuples(st.integers(4, 29), st.sampled_from("abc")), min_size=1), max_size=3))
def test_each_picture_is_held_with_the_labels_that_it_last_came_with(picture_model, updates):
    model, held = copy.deepcopy(picture_model), {row: {"ab"[row % 2]} for row in range(20)}
    for update in updates:
        rows, labels = map(list, zip(*update, strict=True))
        model.update(PIXELS[rows], labels)
        held |= {row: {label for other, label in update if other == row} for row in rows}
        assert astuple(model.update(PIXELS[rows], labels).last_update) == (0, len(rows), 0)
    rows, labels = map(list, zip(*((row, label) for row in held for label in held[row]), strict=True))
    assert len(model.ledger) == model.head.rows_seen == len(rows)
    assert_batch(model.head, model.features(PIXELS[rows]), np.array(labels), tolerance=1e-4)


def test_the_command_says_what_it_skipped_and_relabelled(train, elmhead, pictures):
    root = pictures("photos")
    path = train("data=folder", f"data.path={root}", "backbone=none", "data.size=4", "elm.hidden=10")["model"]
    before = path.read_bytes()
    assert "Learned 0 rows; the model now holds 24.\nSkipped 24" in elmhead("update", path, root)[1]
    assert path.read_bytes() == before
    (root / "red" / "0.png").rename(root / "green" / "moved.png")
    (pictures("more", ["blue"], 2) / "blue").rename(root / " BLUE")
    out = elmhead("update", path, root)[1]
    assert "Learned 2 rows; the model now holds 26" in out and "Relabelled 1" in out and "Skipped 23" in out
    assert "now holds 52" in elmhead("update", path, root, "--again")[1]


def test_a_picture_gets_a_new_number(trained):
    y = 1e9 + np.arange(20) / 7
    model = trained(PIXELS[:20], y, "backbone=none", "elm.hidden=10", *ALL_ROWS)
    y[3] += 1
    assert astuple(model.update(PIXELS[:20], y).last_update) == (0, 19, 1)
    assert_batch(model.head, model.features(PIXELS[:20]), y, tolerance=1e-4)


def test_texts_whose_known_words_are_the_same_are_different_texts(trained):
    model = trained(*reviews(["happy", "sad"]), "backbone=rnn", "trainer.max_epochs=1", *ALL_ROWS)
    model.update(["good zebra", "good yak"], ["happy", "happy"])
    assert astuple(model.update(["good gnu", " good  yak\n"], ["sad", "happy"]).last_update) == (1, 1, 0)


def test_only_a_table_that_was_sent_before_is_skipped(table, tmp_path):
    model, first, more = copy.deepcopy(table), frame(["a", "b"]), frame(["a", "c"], 20, seed=1)

    def counts(rows, name=None):
        return astuple(model.update(saved(rows, tmp_path / name) if name else rows).last_update)[:2]

    assert counts(first, "first.csv") == (0, 60)
    assert counts(pd.concat([first, more]), "grown.csv") == (20, 60)
    assert counts(first[::-1]) == (60, 0)  # equal rows can be real
    assert [counts(first[:1]), counts(first[:1])] == [(1, 0), (1, 0)]
    assert [counts(more[5:7], "a.csv"), counts(more[5:7], "b.csv")] == [(2, 0), (0, 2)]
    assert [counts(more[5:8], "c.csv"), counts(more[5:9], "c.csv")] == [(3, 0), (1, 3)]
    later = frame(["a"], 10, seed=2)
    assert [counts(later), model.forget(later[:4]), counts(later)] == [(10, 0), 0, (4, 6)]


def test_the_ledger_tells_rows_apart_as_finely_as_the_head(trained):
    x = np.arange(1.0, 41)[:, None]
    model = trained(x, x[:, 0] + 1.0, "data.task=regression", *ALL_ROWS)
    assert model.forget([[2.0]], [1.0]) == 1 and model.forget([[1.0]], [2.0]) == 0
    times = 1.7e9 + 2 * x
    model = trained(times, times[:, 0], "data.task=regression", *ALL_ROWS)
    assert [model.forget(times[:5] + dx, times[:5, 0] + dy) for dx, dy in ((1, 0), (0, 1), (0, 0))] == [5, 5, 0]


def test_threads_take_turns_and_a_changed_file_is_kept(table, tmp_path):
    table.save(path := tmp_path / "model")
    model, other = load(path), load(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: model.update(frame(["a", "b"], 10, seed)).save(path), range(1, 9)))
    with pytest.raises(ValueError, match="has changed since it was loaded"):
        other.update(frame(["c"], 5)).save(path)
    assert load(path).head.rows_seen == len(load(path).ledger) == 140


def test_new_categories_are_learned(trained):
    def cities(offsets, rows, seed):
        random = np.random.default_rng(seed)
        city, x = random.choice(list(offsets), rows), random.normal(size=rows)
        return pd.DataFrame({"city": city, "x": x, "y": x + [offsets[name] for name in city]})

    first, more = cities({"a": 0, "b": 3}, 200, 0), cities({"d": 20, "e": -20}, 200, 1)
    model = trained(first, None, "elm.hidden=200", target="y")
    with pytest.warns(UserWarning, match="city"):
        model.update(more)
    assert model.evaluate(cities({"a": 0, "d": 20, "e": -20}, 100, 2))["rmse"] < 0.5
    everything = pd.concat([first, more])
    assert_batch(model.head, model.features(everything), everything.y.to_numpy(), tolerance=1e-4)


def test_a_model_of_format_1_skips_and_relabels_what_it_learned_then(tmp_path):
    model, then = load(FORMAT_1 / "vgg16.safetensors"), json.loads((FORMAT_1 / "vgg16.json").read_text())
    inputs, labels, rows = np.array(then["inputs"], np.uint8), np.array(then["labels"]), model.head.rows_seen
    known = len(inputs) - then["never_learned"]
    assert known and model.evaluate(inputs, labels)["learned_rows"] == known
    model.rename(first := model.classes_[0], "first").save(tmp_path / "model")
    labels = np.where(labels == first, "first", labels)
    assert load(tmp_path / "model").update(inputs, labels).last_update.skipped == known
    assert model.update(inputs, ["other"] * len(inputs)).last_update.relabelled == known
    assert model.head.rows_seen == len(model.ledger) == rows + then["never_learned"]


def test_no_category_or_target_stands_in_the_file(trained, tmp_path):
    rows = pd.DataFrame({"mail": [f"user{i % 9}@example.org" for i in range(45)], "x": np.sqrt(np.arange(45.0) + 0.5)})
    y = np.random.default_rng(0).normal(size=45)
    trained(rows, y).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"example" not in content
    assert not any(
        value.tobytes() in content or repr(value.item()).encode() in content for value in (*y, *rows.x.values)
    )


def test_a_backbone_that_is_rebuilt_differently_is_refused(timm_model, monkeypatch):
    import torch

    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda _, x: x.abs())
    with pytest.raises(ValueError, match="gives other features than it gave in training"):
        load(timm_model)


def test_a_picture_is_relabelled_and_forgotten_where_its_features_are_rounded_otherwise(trained, monkeypatch):
    model = trained(PIXELS[:20], np.resize(["a", "b"], 20), "backbone=none", "elm.nodes=embedding", *ALL_ROWS)
    exact = type(model).features_of
    monkeypatch.setattr(type(model), "features_of", lambda *arguments: exact(*arguments).bfloat16().float())
    assert model.update(PIXELS[:1], ["b"]).last_update.relabelled == 1
    assert model.forget(PIXELS[2:4], ["a", "b"]) == 0 and model.head.rows_seen == 18
    assert model.predict(PIXELS[[0, 4, 5]]).tolist() == ["b", "a", "b"]
