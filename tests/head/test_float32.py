"""Products are taken in float32 only where the contract survives it."""

import pickle

import numpy as np
import pytest
from reference import assert_batch, stream

from elmhead import OSELM
from elmhead.head import kept


def rows(inputs, count=6000):
    random = np.random.default_rng(0)
    x = random.normal(size=(count, inputs)).astype(np.float32)
    if inputs == 16:  # as ill-conditioned as two inputs
        x = np.tile(x[:, :2], 8)
    return x, np.sin(x[:, 0].astype(float)) + x[:, 1]


def has_rounded(head):
    return bool(head.state_dict()["sums.rounding"].any())


@pytest.mark.parametrize("kept_bytes", [0, kept.KEPT_BYTES])
@pytest.mark.parametrize(("chunk", "read"), [(6000, False), (700, False), (20, True)])
@pytest.mark.parametrize(("inputs", "rounds"), [(2, False), (16, False), (100, True)])
def test_only_a_well_conditioned_problem_is_rounded(inputs, rounds, chunk, read, kept_bytes, monkeypatch):
    monkeypatch.setattr(kept, "KEPT_BYTES", kept_bytes)
    x, y = rows(inputs)
    head = stream(OSELM(150, ridge=1e-3, task="regression", direct=False), x, y, chunk, read)
    assert_batch(head, x, y, tolerance=1e-4)
    assert (has_rounded(head), head.ridge_) == (rounds, 1e-3)


def test_a_head_that_is_saved_before_any_read_is_checked_first():
    x, y = rows(16)
    head = pickle.loads(pickle.dumps(OSELM(150, ridge=1e-3, task="regression").partial_fit(x, y)))
    assert_batch(head, x, y, tolerance=1e-4)
    assert head.ridge_ == 1e-3


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("left", [2, 100])
def test_forgetting_nearly_everything_holds_the_contract(saved, left):
    x, y = rows(100)
    head = OSELM(150, ridge=1e-3, task="regression", direct=False).fit(x, y)
    head = pickle.loads(pickle.dumps(head)) if saved else head
    assert_batch(head.forget(x[left:], y[left:]), x[:left], y[:left], tolerance=1e-4)
    assert (head.ridge_ > 1e-3) == saved  # without the rows, only a higher ridge can hold it


@pytest.mark.parametrize("unit", [1e-50, 1e50])
def test_targets_beyond_float32s_range(unit):
    x, y = rows(100, 2000)
    assert_batch(OSELM(50, task="regression").fit(x, y * unit), x, y * unit, tolerance=1e-4)
