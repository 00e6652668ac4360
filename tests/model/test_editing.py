"""Renaming, retiring and merging, none of which needs the rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from examples import ALL_ROWS, frame
from reference import assert_batch

from elmhead import load

FIRST = frame(["a", "b", "c"])


@pytest.fixture(scope="module")
def base(trained):
    return trained(FIRST, None, *ALL_ROWS, target="label")


def test_joined_classes_equal_learning_them_as_one(base):
    model = copy.deepcopy(base).rename("a", " B").rename("C", "sea")
    labels = FIRST.label.map({"a": "b", "b": "b", "c": "sea"})
    assert_batch(model.head, model.features(FIRST), labels.to_numpy(str), tolerance=1e-4)
    assert model.evaluate(FIRST, labels)["learned_rows"] == 60 and model.forget(FIRST[:6], labels[:6]) == 0
    for change in (lambda: model.rename("b", "sea"), lambda: model.retire("b"), lambda: model.rename("x", "y")):
        with pytest.raises(ValueError, match="needs two|no class 'x'"):
            change()


def test_the_classes_command(base, elmhead, tmp_path):
    base.save(path := tmp_path / "model")
    assert "updated   no" in elmhead("info", path)[1]
    out = elmhead("classes", path, "--rename", "a", "ay\x1b", "--retire", "b")[1]
    assert out.split() == ["class", "rows", "ay\\x1b", "20", "c", "20"]
    assert set(load(path).predict(FIRST)) == {"ay\x1b", "c"}
    out = elmhead("info", path)[1]
    assert "predate an update" in out and "the columns x, kind" in out and "holds 40 rows" in out


def test_merging_equals_updating_in_sequence(base, elmhead, tmp_path):
    parts = [
        frame(["a", "New"], 30, seed=1).assign(kind=np.resize(["a", "left"], 30)),
        frame(["new", "other"], 30, seed=2).assign(kind=np.resize(["b", "right"], 30)),
        frame(["b"], 30, seed=3),
    ]
    base.save(tmp_path / "base")
    sequence = load(tmp_path / "base")
    for number, part in enumerate(parts):
        one = load(tmp_path / "base").update(part)
        assert one.forget(FIRST[number : number + 1]) == sequence.update(part).forget(FIRST[number : number + 1]) == 0
        one.save(tmp_path / str(number))
    status, _, error = elmhead("merge", *(tmp_path / name for name in ("base", *"012")), "--out", tmp_path / "all")
    assert status == 0, error
    merged, everything = load(tmp_path / "all"), pd.concat([FIRST, *parts])
    assert merged.classes_.tolist() == sequence.classes_.tolist() and merged.ledger.digest == sequence.ledger.digest
    np.testing.assert_allclose(merged.predict_proba(everything), sequence.predict_proba(everything), atol=1e-4)
    assert merged.update(parts[1]).last_update.skipped == 30
    assert "exists" in elmhead("merge", tmp_path / "base", tmp_path / "0", "--out", tmp_path / "all")[2]


def test_a_merge_that_would_count_or_drop_rows_wrongly_is_refused(base):
    def updated(model, *seeds):
        model = copy.deepcopy(model)
        for seed in seeds:
            model.update(frame(["a"], 10, seed))
        return model

    def forgetting(rows):
        (model := copy.deepcopy(base)).forget(rows)
        return model

    for model, other, start, cause in [
        (updated(base, 1, 2), updated(base, 1, 3), base, "share an update"),
        (updated(base, 1, 2), updated(base, 3, 2), base, "learned the same 10 rows"),
        (updated(base, 1, 2), updated(base, 3), updated(base, 1), "never that base"),
        (forgetting(FIRST[:3]), forgetting(FIRST[2:5]), base, "the same 1 rows"),
    ]:
        rows = model.head.rows_seen
        with pytest.raises(ValueError, match=cause):
            model.merge(other, base=start)
        assert model.head.rows_seen == rows
