"""Renaming and retiring classes, and merging copies of one base."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from reference import assert_batch, blobs

from elmhead import OSELM

X, Y = blobs(900, classes=5)
FORMAT_1 = Path(__file__).parent.parent / "fixtures" / "head_format_1.safetensors"


def pickled(head):
    return pickle.loads(pickle.dumps(head))


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
@pytest.mark.parametrize("new", [7, 3, "cat"])
def test_a_renamed_class_is_as_if_it_always_had_that_name(clone, new):
    head = clone(OSELM(30).fit(X[:600], Y[:600])).rename(1, new)
    y = np.array([new if label == 1 else label for label in Y])
    assert head.classes_.tolist() == np.unique(y).tolist()
    assert_batch(clone(head).partial_fit(X[600:], y[600:]).forget(X[:50], y[:50]), X[50:], y[50:])


def test_weights_follow_a_renamed_class():
    head = OSELM(30, class_weight={0: 2, 1: 3}).fit(X[:600], Y[:600]).rename(1, "cat")
    y = np.where(Y == 1, "cat", Y)
    assert_batch(head.partial_fit(X[600:], y[600:]), X, y, np.array([2, 3, 1, 1, 1])[Y])
    assert dict(head.rename("cat", "0").settings.class_weight) == {"0": 2}


@pytest.mark.parametrize("weight", [None, "balanced"])
def test_a_retired_class_leaves_only_its_scatter_and_can_be_taught_afresh(weight):
    head = pickled(OSELM(30, class_weight=weight).fit(X, Y).retire(2))
    assert (head.classes_.tolist(), head.rows_seen) == ([0, 1, 3, 4], 720)
    a = np.column_stack([np.ones(900), head.activations(X)])
    rows = np.where(Y[:, None] == 2, a - a[Y == 2].mean(0), a)
    ridge = head.ridge_ * np.diag(np.arange(31) > 0)
    expected = a @ np.linalg.solve(rows.T @ rows + ridge, rows.T @ (Y[:, None] == head.classes_))
    np.testing.assert_allclose(head(X), expected, atol=1e-8)
    assert head.predict_proba(X[Y != 2]).max(1).mean() > 0.9
    head.partial_fit(X[Y == 2][:90], Y[Y == 2][:90])
    assert (head.predict(X[Y == 2]) == 2).mean() > 0.9


def test_a_retired_label_takes_its_column_along():
    y = 1 * (X[:, :3] > 0)
    head = OSELM(30).fit(X[:600], y[:600]).retire(1)
    assert_batch(head.partial_fit(X[600:], y[600:, ::2]), X, y[:, ::2])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda head: head.rename(8, 1), "no class 8; it has 0, 1"),
        (lambda head: head.rename(1, 0.5), "whole numbers"),
        (lambda head: head.rename(1, None), "got None"),
        (lambda head: head.retire("cat"), "no class 'cat'"),
        (lambda head: copy.deepcopy(head).retire(0).retire(1), "all that this head has learned"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, cause):
    head = OSELM(10).fit(X, Y % 2)
    with pytest.raises(ValueError, match=cause):
        edit(head)
    assert_batch(head, X, Y % 2)


@pytest.mark.parametrize("clones", [(copy.deepcopy,) * 2, (pickled,) * 2, (copy.deepcopy, pickled)])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_merging_copies_equals_updating_in_sequence(clones, task):
    base = OSELM(30, task=task).fit(X[Y < 3], Y[Y < 3])
    first = clones[0](base).partial_fit(X[Y == 3], Y[Y == 3])
    second = clones[1](base).partial_fit(X[Y == 4], Y[Y == 4]).forget(X[Y == 0], Y[Y == 0])
    first(X), second(X)
    assert_batch(first.merge(second, base=base), X[Y > 0], Y[Y > 0])
    assert_batch(base, X[Y < 3], Y[Y < 3])
    with pytest.raises(ValueError, match="merged before"):
        pickled(first).merge(second, base=base)


def test_merging_copies_that_fade_equals_updating_in_sequence():
    base = pickled(OSELM(30, ridge=1.0, forgetting=0.99).fit(X[:600], Y[:600]))
    first, second = (pickled(base).partial_fit(X[rows], Y[rows]) for rows in (slice(600, 800), slice(800, 900)))
    assert_batch(first.merge(second, base=base), X, Y, 0.99 ** np.arange(900)[::-1])


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
def test_copies_must_agree_on_names_and_forget_a_row_only_once(clone):
    base = OSELM(30).fit(X[:600], Y[:600])
    first, second = (clone(base).partial_fit(X[rows], Y[rows]) for rows in (slice(600, 800), slice(800, 900)))
    with pytest.raises(ValueError, match="class 1 is called 'cat' in one copy and called 1 in the other"):
        first.rename(1, "cat").merge(second, base=base)
    with pytest.raises(ValueError, match="class 1 is called 'cat' in one copy and retired"):
        first.merge(clone(second).retire(1), base=base)
    assert_batch(first.merge(second.rename(1, "cat"), base=base), X, np.where(Y == 1, "cat", Y))
    first, second = (clone(base).forget(X[:rows], Y[:rows]) for rows in (400, 500))
    with pytest.raises(ValueError, match="forgotten the same rows"):
        first.merge(second, base=base)
    with pytest.raises(ValueError, match="copies of base"):
        first.merge(base, base=second)


def test_heads_that_share_rows_are_refused_without_their_base():
    head = OSELM(30).calibrate(X).fit(X[:600], Y[:600])
    part = head.spawn().fit(X[600:], Y[600:])
    others = [head, copy.deepcopy(head), pickled(head).partial_fit(X[:9], Y[:9]), part, pickled(part)]
    head.merge(part)
    for other in others:
        with pytest.raises(ValueError, match="base="):
            head.merge(other)
    assert_batch(head, X, Y)
    assert head.merge(OSELM(30).calibrate(X).fit(X[:50], Y[:50])).rows_seen == 950


def test_copies_of_a_format_1_file_need_their_base_too():
    x = np.sin(np.arange(180.0)).reshape(60, 3) * np.arange(1, 61)[:, None]
    y = np.where(x[:, 0] > 0, "high", "low")
    first, second = (OSELM.load(FORMAT_1).partial_fit(x[rows], y[rows]) for rows in (slice(40, 50), slice(50, 60)))
    with pytest.raises(ValueError, match="base="):
        first.merge(second)
    assert_batch(first.merge(second, base=OSELM.load(FORMAT_1)), x, y)
