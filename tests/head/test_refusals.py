"""Bad input gets an error that names the cause, and changes nothing."""

import pickle

import numpy as np
import pytest
import torch
from reference import assert_batch, blobs

from elmhead import OSELM

X, Y = blobs(3000)


def spoiled(array, index, value):
    array = array.astype(type(value))
    array[index] = value
    return array


@pytest.mark.parametrize("learned", [20, 600])
@pytest.mark.parametrize("method", ["partial_fit", "forget"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((spoiled(X, (2500, 1), np.nan), Y + 5), "NaN in row 2500, column 1"),
        ((spoiled(X, (7, 0), -np.inf), Y), "-inf in row 7"),
        ((spoiled(X, (900, 0), 1e31), Y), "row 900, column 0"),
        ((X, spoiled(Y, 4, np.nan)), "NaN in row 4"),
        ((X, spoiled(Y, 4, 0.5)), "regression"),
        ((X[:, :5], Y), "5 features, and this head takes 8"),
        ((X, Y[:-1]), "3000 rows, and y has shape"),
        ((X[0], Y[:1]), "reshape"),
        ((X[:2], ["a", "b"]), "text and numbers"),
        ((X[:2], ["a", float("nan")]), "NaN in row 1"),
        ((X[:2], [1, None]), "None in row 1"),
        (([["a"] * 8], [1]), "array of numbers"),
        ((X[:2], Y[:2], [1, -1]), "row 1"),
        ((X[:2], Y[:2], [1]), "sample_weight has shape"),
    ],
)
def test_a_refused_chunk_leaves_the_head_as_it_was(learned, method, arguments, cause):
    head = OSELM(10).partial_fit(X[:learned], Y[:learned])
    before = head.state_dict()
    with pytest.raises(ValueError, match=cause):
        getattr(head, method)(*arguments)
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)


def test_a_refused_fit_keeps_the_old_rows():
    head = OSELM(10, task="regression").fit(X, Y)
    with pytest.raises(ValueError, match="inf in row 3"):
        head.fit(X, spoiled(Y, 3, np.inf))
    assert head.rows_seen == 3000


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": 0},
        {"hidden": 2.5},
        {"activation": "swish"},
        {"ridge": -1},
        {"ridge": "big"},
        {"forgetting": 1.5},
        {"seed": -1},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        OSELM(**settings)


def test_a_head_that_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="needs 22,351.7 GiB"):
        OSELM(1_000_000)


def test_reading_needs_rows_and_finite_inputs():
    with pytest.raises(ValueError, match="no rows yet"):
        OSELM().predict(X)
    with pytest.raises(ValueError, match="NaN in row 2"):
        OSELM(10).fit(X, Y).predict(spoiled(X, (2, 2), np.nan))


def test_calibrating_again_cannot_lose_rows():
    assert OSELM(10).partial_fit(X[:50], Y[:50]).calibrate(X).rows_seen == 50
    with pytest.raises(ValueError, match="no longer holds"):
        OSELM(10).partial_fit(X, Y).calibrate(X)


def test_an_unscaled_head_refuses_a_value_that_would_round_the_others_away():
    with pytest.raises(ValueError, match="1e\\+20 in row 900, column 0"):
        OSELM(10, scale=False).fit(X, Y).partial_fit(spoiled(X, (900, 0), 1e20), Y)


def test_targets_that_rounded_the_others_away_can_be_forgotten_only_while_the_rows_are_kept():
    x, _ = blobs(100)
    y = np.where(np.arange(100) >= 98, 1e12, x[:, 0])
    head = OSELM(20, task="regression").fit(x, y)
    with pytest.raises(ValueError, match="rounded the others away"):
        pickle.loads(pickle.dumps(head)).forget(x[90:], y[90:])
    assert_batch(head.forget(x[90:], y[90:]), x[:90], y[:90])


def test_what_shapes_the_hidden_layer_cannot_change():
    with pytest.raises(ValueError, match="hidden cannot change"):
        OSELM(10).fit(X, Y).configure(hidden=20)
