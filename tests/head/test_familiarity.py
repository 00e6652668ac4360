"""Familiarity refuses about one ordinary row in twenty, and follows what the head has learned."""

import copy
import pickle

import numpy as np
import pytest
import torch
from reference import blobs, stream

from elmhead import OSELM
from elmhead.head import kept

X, Y = blobs(4000, 12, 20)
X += np.random.default_rng(1).standard_t(4, X.shape) / 2
X[Y == 0] += 3


def refused(head, x):
    return (head.familiarity(x) < 0.05).mean()


@pytest.mark.parametrize(
    ("settings", "y", "rows"),
    [
        ({}, Y, 200),
        ({"class_weight": "balanced"}, Y, 2000),
        ({"forgetting": 0.995}, Y, 2000),
        ({"task": "regression"}, X[:, 0] * X[:, 1], 1000),
        ({}, 1 * (X[:, :3] > 0), 2000),
    ],
)
def test_one_ordinary_row_in_twenty_is_refused(settings, y, rows, monkeypatch):
    monkeypatch.setattr(kept, "KEPT_BYTES", 0)
    head = stream(OSELM(100, **settings), X[:rows], y[:rows], 200)
    assert 0.025 < refused(head, X[2000:]) < 0.08 and refused(head, 3 * X[2000:]) > 0.9
    np.testing.assert_allclose(pickle.loads(pickle.dumps(head)).familiarity(X), head.familiarity(X), atol=1e-9)
    assert isinstance(head.familiarity(torch.tensor(X[:2])), torch.Tensor) and head.familiarity(X[:0]).shape == (0,)


def test_it_follows_updates_forgetting_merging_and_retiring():
    new, base = Y == 0, pickle.loads(pickle.dumps(OSELM(100).fit(X[Y > 1], Y[Y > 1])))
    assert refused(base, X[new]) > 0.8
    first, second = (copy.deepcopy(base).partial_fit(X[c == Y], Y[c == Y]) for c in (0, 1))
    assert refused(first, X[new]) < 0.15
    in_sequence = copy.deepcopy(first).partial_fit(X[Y == 1], Y[Y == 1])
    np.testing.assert_allclose(first.merge(second, base=base).familiarity(X), in_sequence.familiarity(X), atol=1e-9)
    np.testing.assert_allclose(first.forget(X[Y < 2], Y[Y < 2]).familiarity(X), base.familiarity(X), atol=1e-9)
    assert refused(in_sequence.retire(0), X[new]) > 0.8


def test_held_out_rows_can_say_what_is_ordinary():
    noisy = X[2000:] + np.random.default_rng(2).normal(size=(2000, 12))
    head = OSELM(100).fit(X[:2000], Y[:2000])
    assert refused(head, noisy) > 0.15
    assert 0.03 < refused(head.tune_familiarity(noisy[:1000]), noisy[1000:]) < 0.07
