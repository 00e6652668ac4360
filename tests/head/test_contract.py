"""The head equals batch ridge regression, however the rows arrive."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, blobs, stream
from sklearn.datasets import load_digits, load_iris

from elmhead import OSELM
from elmhead.head.settings import CHOICES
from elmhead.head.solution import Solution

SOLVERS = CHOICES["solver"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunk", [1, 3, 32, 500, 1300])
@pytest.mark.parametrize("read", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 1e-4)])
def test_every_solver_and_chunk_size(solver, chunk, read, dtype, tolerance):
    x, y = blobs(1300)
    x = x.astype(dtype)
    assert_batch(stream(OSELM(40, solver=solver), x, y, chunk, read), x, y, tolerance=tolerance)


def test_large_float32_chunks_of_real_data():
    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)
    assert_batch(stream(OSELM(), x, y, 700, read=True), x, y, tolerance=1e-4)


@given(
    sizes=st.lists(st.tuples(st.integers(1, 300), st.booleans()), min_size=1, max_size=8),
    hidden=st.integers(1, 50),
    activation=st.sampled_from(CHOICES["activation"]),
    init=st.sampled_from(CHOICES["init"]),
    solver=st.sampled_from(SOLVERS),
    ridge=st.sampled_from(["auto", 1e-3, 10.0]),
    task=st.sampled_from(["classification", "regression"]),
    forgetting=st.sampled_from([1.0, 0.999, 0.9]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_settings_chunks_and_reads(sizes, hidden, activation, init, solver, ridge, task, forgetting, flags):
    direct, intercept, weighted = flags
    rows = sum(size for size, _ in sizes)
    x, y = blobs(rows, seed=rows)
    y = y if task == "classification" else np.sin(x[:, :2]) + 5
    weight = np.random.default_rng(0).uniform(0.1, 3, rows) if weighted else np.ones(rows)
    head = OSELM(
        hidden, activation, ridge, solver, task, forgetting=forgetting, direct=direct, init=init, intercept=intercept
    )
    start = 0
    for size, read in sizes:
        head.partial_fit(
            x[start : start + size], y[start : start + size], weight[start : start + size] if weighted else None
        )
        start += size
        if read:
            head(x[:1])
    assert head.rows_seen == rows
    assert_batch(head, x, y, weight * forgetting ** np.arange(rows)[::-1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_equations_8_and_10_written_out(solver):
    x, y = blobs(400, features=20)
    head = OSELM(12, "sigmoid", 0.0, solver, init="uniform", scale=False, intercept=False).calibrate(x)
    h, t = head.activations(x).numpy(), np.eye(3)[y]
    p = np.linalg.inv(h[:40].T @ h[:40])
    beta = p @ h[:40].T @ t[:40]
    head.partial_fit(x[:40], y[:40])
    for k in range(40, 400, 3):
        np.testing.assert_allclose(head.coef_.T, beta, atol=1e-9)
        hk, tk = h[k : k + 3], t[k : k + 3]
        p = p - p @ hk.T @ np.linalg.inv(np.eye(3) + hk @ p @ hk.T) @ hk @ p
        beta = beta + p @ hk.T @ (tk - hk @ beta)
        head.partial_fit(x[k : k + 3], y[k : k + 3])


@pytest.mark.parametrize(
    ("solver", "chunk", "recurses"),
    [("auto", 2, True), ("auto", 200, False), ("gram", 2, False), ("recursive", 200, True)],
)
def test_which_form_runs(solver, chunk, recurses, monkeypatch):
    calls, learn = [], Solution.learn
    monkeypatch.setattr(Solution, "learn", lambda *arguments: calls.append(learn(*arguments)) or calls[-1])
    x, y = blobs(600)
    stream(OSELM(64, ridge=1.0, solver=solver).calibrate(x), x, y, chunk, read=True)
    assert (sum(calls) >= 0.6 * len(x) / chunk) if recurses else not calls


@given(
    sizes=st.lists(st.sampled_from([1, 2, 23, 24, 60]), min_size=1, max_size=8),
    read=st.sampled_from([1, 2, 50]),
    ridge=st.sampled_from([1e-3, 1.0]),
)
def test_every_read_between_two_factors_equals_the_gram_form(sizes, read, ridge):
    x, _ = blobs(800)
    y = np.sin(x[:, :2])
    recursive, gram = (
        OSELM(80, ridge=ridge, solver=solver, task="regression").fit(x[:300], y[:300])
        for solver in ("recursive", "gram")
    )
    for start, stop in pairwise(accumulate(sizes, initial=300)):
        scores = [head.partial_fit(x[start:stop], y[start:stop])(x[-read:]) for head in (recursive, gram)]
        np.testing.assert_allclose(*scores, atol=1e-9)
    np.testing.assert_allclose(recursive.coef_, gram.coef_, atol=1e-7)
    widths = [np.subtract(*head.predict_interval(x[:20])) for head in (recursive, gram)]
    np.testing.assert_allclose(*(width / width[0] for width in widths), rtol=1e-7)  # the leverages


def test_small_chunks_of_mixed_precision_and_weight():
    x, y = blobs(900)
    x = x.astype(np.float32).astype(np.float64)
    head, weight = OSELM(30).calibrate(x), np.where(np.arange(900) // 10 % 3 == 1, 2.5, 1.0)
    for i, rows in enumerate(np.split(np.arange(900), 90)):
        head.partial_fit(
            x[rows].astype(np.float32 if i % 2 else np.float64), y[rows], weight[rows] if i % 3 == 1 else None
        )
    assert_batch(head, x, y, weight, tolerance=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_first_chunk_smaller_than_s(solver):
    x, y = blobs(3)
    assert_batch(OSELM(100, solver=solver).partial_fit(x, y), x, y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_iris_sorted_by_class_one_row_at_a_time(solver):
    x, y = load_iris(return_X_y=True)
    head = stream(OSELM(100, solver=solver), x, y, 1, read=True)
    assert_batch(head, x, y)
    assert (head.predict(x) == y).mean() > 0.95


def test_calibration_does_not_depend_on_chunks_or_reads():
    x, y = blobs(900)
    heads = [stream(OSELM(30), x, y, chunk, read) for chunk, read in [(1, True), (77, False), (900, False)]]
    assert all(head.layer_.same_as(heads[0].layer_) for head in heads)
    assert heads[0].layer_.same_as(OSELM(30).calibrate(x[:512]).layer_)


def test_the_caller_may_reuse_its_arrays():
    x, y = blobs(700)
    head, row, label = OSELM(20), np.empty((1, 8)), np.empty(1, int)
    for row[0], label[0] in zip(x, y, strict=True):
        head.partial_fit(row, label)
    assert_batch(head, x, y)


def test_features_that_are_constant_at_first():
    x, y = blobs(1500)
    x[:700, :3] = [0, 5, -1e3]
    x[700:, 2] -= 1e3
    head = stream(OSELM(60), x, y, 100)
    assert_batch(head, x, y)
    assert (head.predict(x) == y).mean() > 0.95


def test_units_and_offsets_do_not_matter():
    x, _ = blobs(400)
    y, units = np.sin(x[:, 0]) + x[:, 1], 10.0 ** np.arange(-6, 10, 2)
    plain, scaled = OSELM(50, task="regression").fit(x, y), OSELM(50, task="regression").fit((x + 1e3) * units, y + 1e9)
    np.testing.assert_allclose(scaled.predict((x + 1e3) * units) - 1e9, plain.predict(x), atol=1e-5)


@pytest.mark.parametrize("ridge", ["auto", 0.5])
def test_forgetting_is_stable_far_past_underflow(ridge):
    x, y = blobs(20_000)
    head = stream(OSELM(20, ridge=ridge, forgetting=0.95), x, y, 7, read=True)
    assert_batch(head, x[-900:], y[-900:], 0.95 ** np.arange(900)[::-1])
    assert ridge == "auto" or head.ridge_ == pytest.approx(ridge)


def test_forgetting_follows_drift():
    x, y = blobs(3000)
    y[2000:] = (y[2000:] + 1) % 3
    assert (stream(OSELM(40, forgetting=0.99), x, y, 10).predict(x[-300:]) == y[-300:]).mean() > 0.95
    assert (stream(OSELM(40), x, y, 10).predict(x[-300:]) == y[-300:]).mean() < 0.2


@pytest.mark.parametrize("cast", [torch.bfloat16, torch.float16, torch.float32])
def test_low_precision_around_the_head_changes_nothing(cast):
    x, y = blobs(700)
    x = x.astype(np.float32)
    head = OSELM(40).partial_fit(x[:600], y[:600]).to(cast)
    with torch.autocast("cpu", torch.bfloat16):
        assert head.partial_fit(x[600:], y[600:])(x).dtype == torch.float64
    assert_batch(head, x, y, tolerance=1e-4)


def test_rows_streamed_twice_do_not_fool_the_automatic_ridge():
    x, y = load_digits(return_X_y=True)
    head = OSELM(300).partial_fit(x[:900:3], y[:900:3]).partial_fit(x[:900:3], y[:900:3])
    assert (head.predict(x[1:900:3]) == y[1:900:3]).mean() > 0.93


def test_one_row_a_class_is_enough():
    x, y = load_digits(return_X_y=True)
    assert (OSELM().fit(x[:11], y[:11]).predict(x) == y).mean() > 0.5


def test_the_automatic_ridge_is_near_the_best_on_new_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(4400, 6))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + random.normal(0, 0.5, 4400)

    def error(ridge):
        return np.mean(
            (OSELM(400, ridge=ridge, task="regression").fit(x[:400], y[:400]).predict(x[400:]) - y[400:]) ** 2
        )

    assert error("auto") < 1.08 * min(map(error, np.geomspace(1e-3, 1e3, 13)))
