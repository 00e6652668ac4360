"""Awkward data under default settings: stray values, time order, near copies, rare classes and wide inputs."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, stream
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from elmhead import OSELM
from elmhead.head import StaleScaleWarning, kept

pytestmark = pytest.mark.filterwarnings("error::elmhead.head.StaleScaleWarning")


def curve(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4))
    return x, x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 2 + random.normal(0, 0.2, rows)


def regressor(hidden=150, **settings):
    return OSELM(hidden, task="regression", **settings)


def error(head, x, y):
    return np.sqrt(np.mean((head.predict(x) - y) ** 2))


def reloaded(head):
    twin = OSELM()
    twin.load_state_dict(head.state_dict())
    return twin


def test_h_is_the_written_out_formula():
    x = curve(200)[0] * [1, 10, 100, 0.1] + 7
    asked = np.vstack([x[:5], [1e4, 7, -1e6, 7]])
    z = (asked - x.mean(0)) / x.std(0)
    edge = np.maximum(2 * np.abs(x - x.mean(0)).max(0) / x.std(0), 6)
    edge = 6 * 2 ** (np.round(2 * np.log2(edge / 6)) / 2)
    z = np.where(np.abs(z) > edge, np.sign(z) * (edge + np.log1p(np.abs(np.abs(z) - edge))), z)
    weights = np.random.default_rng([3, 0]).standard_normal((30, 4), np.float32) / np.sqrt(4)
    biases = np.random.default_rng([3, 1]).uniform(-1, 1, 30)
    for activation, g in (("relu", lambda u: np.maximum(u, 0)), ("tanh", np.tanh)):
        found = OSELM(30, activation, seed=3, direct=True).calibrate(x).activations(asked)
        np.testing.assert_allclose(found, np.hstack([z, g(z @ weights.T + biases)]), atol=1e-9)


@given(
    place=st.sampled_from([0, 1, 40, 511, 700, 999]),
    value=st.sampled_from([999.0, -1e7, 1e29]),
    dtype=st.sampled_from([np.float32, np.float64]),
    saved=st.booleans(),
)
def test_a_stray_input_does_no_harm_and_can_be_forgotten(place, value, dtype, saved):
    x, y = curve(1000)
    x, row = x.astype(dtype), slice(place, place + 1)
    clean = error(stream(regressor(), x, y, 100), *curve(500, 1))
    x[place, 0] = value
    head = stream(regressor(), x[:600], y[:600], 100)
    head = stream(reloaded(head) if saved else head, x[600:], y[600:], 100)
    assert error(head, *curve(500, 1)) < 1.1 * clean
    assert_batch(head.forget(x[row], y[row]), np.delete(x, row, 0), np.delete(y, row), tolerance=1e-4)


@pytest.mark.parametrize("kind", ["placeholder", "mostly zeros"])
def test_a_column_keeps_its_detail_beside_placeholders(kind):
    x, _ = curve(3000)
    x[np.arange(3000) % 5 > (2 if kind == "placeholder" else 0), 0] = 0
    y = x[:, 0] + x[:, 1] + np.random.default_rng(1).normal(0, 0.1, 3000)
    x[np.flatnonzero(x[:, 0] == 0)[: None if kind == "placeholder" else 2], 0] = 99999
    assert error(regressor(600).fit(x[:2000], y[:2000]), x[2000:], y[2000:]) < 0.14


def test_a_long_tail_is_not_taken_for_strays():
    x, y = curve(3000)
    y += np.exp(1.5 * x[:, 0]) - x[:, 0]
    x[:, 0] = np.exp(1.5 * x[:, 0])
    assert error(regressor(600).fit(x[:2500], y[:2500]), x[2500:], y[2500:]) < 0.5


def test_a_stray_target_is_refused_or_can_be_forgotten():
    x, y = curve(600)
    head = regressor().fit(x, y)
    for learn in (head.partial_fit, reloaded(head).partial_fit):
        with pytest.raises(ValueError, match="9999999.0 in row 1.*all the other targets"):
            learn(x[:2], [0, 9999999])
    assert_batch(head, x, y)
    first = stream(regressor().partial_fit(x[:1] + 1, [1e12]), x, y, 100)  # it has no others to stand out from
    assert_batch(first.forget(x[:1] + 1, [1e12]), x, y)


def in_time(kind, rows):
    x, y = curve(rows)
    time = np.arange(rows) / rows
    if kind == "starts constant":
        column = np.where(time < 0.4, 1000, 1000 + x[:, 0] / 100)
        return np.column_stack([column, x[:, 1:]]), y - np.where(time < 0.4, x[:, 0], 0)
    column = np.floor(24 * time) if kind == "hour" else np.arange(rows)
    return np.column_stack([column, x[:, 1:]]), y - x[:, 0] + 3 * np.sin(7 * column / column.max())


@pytest.mark.parametrize("kind", ["hour", "counter", "starts constant"])
@pytest.mark.parametrize("rows", [900, 7000])
def test_time_order_ends_near_the_shuffled_result_whatever_the_chunks(kind, rows):
    x, y = in_time(kind, rows)
    test = np.arange(rows) % 5 == 2
    (x, y), held_out = (x[~test], y[~test]), (x[test], y[test])
    order = np.random.default_rng(0).permutation(len(x))
    ordered, shuffled = (stream(regressor(), x[rows], y[rows], 64, read=True) for rows in (slice(None), order))
    assert error(ordered, *held_out) < 1.25 * error(shuffled, *held_out)
    assert_batch(ordered, x, y)
    assert ordered.layer_.same_as(regressor().partial_fit(x, y).layer_)
    assert error(regressor().fit(x[:100], y[:100]).partial_fit(x[100:], y[100:]), *held_out) < 1.25 * error(
        shuffled, *held_out
    )


@pytest.mark.parametrize("kind", ["counter", "starts constant"])
def test_past_the_budget_a_stale_scale_gets_one_warning_that_names_the_column(kind, monkeypatch):
    monkeypatch.setattr(kept, "KEPT_BYTES", 0)
    x, y = in_time(kind, 7000)
    table = pd.DataFrame(x, columns=["when", "a", "b", "c"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        head = stream(regressor(20), table[:6000], y[:6000], 100)
        stream(reloaded(head), table[6000:], y[6000:], 100, read=True)
    assert [warning.category for warning in caught] == [StaleScaleWarning] and "'when'" in str(caught[0].message)
    stream(regressor(20), table.sample(frac=1, random_state=0), y, 100, read=True)  # a warning would be an error


def test_a_file_holds_rows_only_while_a_bare_stream_warms_up():
    x, y = curve(600)
    heads = [regressor().partial_fit(x[:511], y[:511]), regressor().partial_fit(x, y), regressor().fit(x[:50], y[:50])]
    assert ["held.x" in head.state_dict() for head in heads] == [True, False, False]


@pytest.mark.parametrize("copies", [2, 3, 10])
@pytest.mark.parametrize("way", ["fit", "stream", "saved", "saved between", "merged"])
def test_near_copies_fool_neither_the_ridge_nor_the_intervals(copies, way):
    x, y = load_diabetes(return_X_y=True)
    random, rows = np.random.default_rng(0), np.tile(np.arange(300), copies)
    near, t = x[rows] + 0.01 * x.std(0) * random.normal(size=(len(rows), 10)), y[rows]
    head = regressor(600).fit(near, t) if way != "stream" else stream(regressor(600), near, t, 64)
    if way == "saved":
        head = reloaded(head).partial_fit(x[300:301], y[300:301]).choose_ridge()
    if way == "saved between":
        head = regressor(600).fit(near[:300], t[:300])
        for part in np.split(np.arange(300, len(t)), copies - 1):
            head = reloaded(head).partial_fit(near[part], t[part]).choose_ridge()
    if way == "merged":
        head = head.spawn().fit(near[:300], t[:300]).merge(head.spawn().fit(near[300:], t[300:]))
    lower, upper = head.predict_interval(x[301:])
    assert r2_score(y[301:], head.predict(x[301:])) > 0.47
    assert 0.85 < np.mean((lower < y[301:]) & (y[301:] < upper)) < 0.95


@pytest.mark.parametrize("signal", [0, 1, 2.5])
@pytest.mark.parametrize("task", ["two classes", "three classes", "multilabel"])
def test_a_rare_class_gets_a_probability_near_its_rate(signal, task):
    random = np.random.default_rng(0)
    x, rare = random.normal(size=(40_000, 8)), np.arange(40_000) % 500 == 0
    x[rare, 0] += signal
    common = x[:, 1] + random.normal(0, 0.3, len(x)) > 0
    y = {"two classes": rare, "three classes": np.where(rare, 2, common), "multilabel": np.c_[common, rare]}[task]
    head = OSELM(200).fit(x[:20_000], y[:20_000])
    assert 0.001 < head.predict_proba(x[20_000:])[:, -1].mean() < 0.004


@pytest.mark.parametrize(("rows", "inputs"), [(1500, 400), (1500, 100), (200, 400)])
def test_wide_inputs_do_as_well_as_plain_ridge(rows, inputs):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 1000, inputs))
    y = x @ random.normal(size=inputs) / np.sqrt(inputs) + random.normal(0, 0.3, len(x))
    head, plain = regressor(240), RidgeCV(np.geomspace(0.1, 1e4, 11))
    ours, theirs = (r2_score(y[rows:], model.fit(x[:rows], y[:rows]).predict(x[rows:])) for model in (head, plain))
    assert ours > theirs - 0.01


@pytest.mark.filterwarnings("error")
def test_spare_inputs_change_nothing_until_they_carry_a_new_category():
    random = np.random.default_rng(0)
    city, number = np.r_[random.integers(0, 3, 600), random.integers(0, 5, 900)], random.normal(size=1500)
    codes = np.r_[np.zeros((3, 32)), random.choice([-1, 1], (2, 32)) / 32**0.5]
    x = np.column_stack([number, np.eye(5)[city, :3], codes[city]])
    y = np.array([0, 3, 6, 20, -20])[city] + 2 * number + random.normal(0, 0.5, 1500)
    head, plain = regressor(spare=32).fit(x[:600], y[:600]), regressor().fit(x[:600, :4], y[:600])
    np.testing.assert_allclose(head(x[:600]), plain(x[:600, :4]), atol=1e-8)
    for one in (pickle.loads(pickle.dumps(head)), head):
        assert_batch(one.partial_fit(x[600:1200], y[600:1200]), x[:1200], y[:1200])
        assert np.std(one.predict(x[1200:]) - y[1200:]) < 0.6
    with pytest.raises(ValueError, match="more than its 32 spare"):
        regressor(spare=32).fit(x[:, :32], y)
