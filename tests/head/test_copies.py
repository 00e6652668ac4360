"""Copies of rows are no new evidence for the automatic ridge; inputs that repeat by nature are."""

import copy
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, stream
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

from elmhead import OSELM
from elmhead.sklearn import OSELMRegressor

X, Y = load_diabetes(return_X_y=True)
ROWS = np.arange(300)


def assert_generalises(model):
    """One copy of the rows scores 0.52, and their interpolation under 0."""
    lower, upper = model.predict_interval(X[300:])
    assert r2_score(Y[300:], model.predict(X[300:])) > 0.47
    assert 0.85 < np.mean((lower < Y[300:]) & (Y[300:] < upper)) < 0.95


@pytest.mark.parametrize(
    "rows",
    [np.tile(ROWS, 2), np.tile(ROWS, 2)[:450], ROWS.repeat(10), np.random.default_rng(0).integers(300, size=3000)],
    ids=["twice", "half of them twice", "ten times each", "drawn with replacement"],
)
def test_copies(rows):
    for head in (
        OSELM(task="regression").fit(X[rows], Y[rows]),
        stream(OSELM(task="regression"), X[rows], Y[rows], 64),
    ):
        assert_generalises(head)
        assert_batch(head, X[rows], Y[rows])


def test_whole_number_weights():
    assert_generalises(OSELMRegressor().fit(X[:300], Y[:300], np.random.default_rng(0).integers(1, 3, 300)))


def test_copies_are_known_after_saving_merging_and_rounding():
    head = OSELM(task="regression").fit(X[:300], Y[:300])
    assert_generalises(copy.deepcopy(head).partial_fit(X[:300].astype(np.float32), Y[:300]).choose_ridge())
    assert_generalises(head.merge(head.spawn().partial_fit(X[:300], Y[:300])))


def test_forgotten_rows_no_longer_count_as_distinct():
    rows = np.r_[ROWS, ROWS, 300:442]
    assert_generalises(OSELM(task="regression").fit(X[rows], Y[rows]).forget(X[300:], Y[300:]))


@given(times=st.integers(2, 6), rows=st.integers(30, 200))
def test_even_copies_multiply_the_ridge(times, rows):
    once = OSELM(60, task="regression").calibrate(X).fit(X[:rows], Y[:rows])
    many = once.spawn().fit(np.tile(X[:rows], (times, 1)), np.tile(Y[:rows], times))
    assert 0.3 < many.ridge_ / times / once.ridge_ < 3.3


@pytest.mark.parametrize(("bits", "derived"), [(2, False), (8, False), (3, True)])
def test_a_lookup_table_is_learned_by_heart(bits, derived):
    x = np.array(list(product([0.0, 1.0], repeat=bits)))
    y, rows = x.sum(1) % 2, np.random.default_rng(0).integers(len(x), size=4000)
    x = np.hstack([x, x, 1 - x]) if derived else x
    assert (OSELM().fit(x[rows], y[rows]).predict(x) == y).all()


def test_one_input_with_several_targets_is_observed_several_times():
    random = np.random.default_rng(0)
    x, level = random.normal(size=(150, 10)), random.normal(size=150)
    head = OSELM(task="regression").fit(x.repeat(20, 0), random.normal(level.repeat(20), 0.3))
    assert r2_score(level, head.predict(x)) > 0.98


def test_classes_that_are_single_points_are_predicted_with_confidence():
    x = np.random.default_rng(0).normal(size=(10, 16))
    assert OSELM().fit(x.repeat(50, 0), np.arange(10).repeat(50)).predict_proba(x).diagonal().min() > 0.95
