"""Labels, weights, and rows or nodes that come and go."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, balanced_scores, blobs, stream

from elmhead import OSELM
from elmhead.head.settings import CHOICES


@pytest.mark.parametrize(
    "names", [["pear", "007", "ünï", "a much longer name"], [40, -3, 7, 2**60], [3.0, 1.0, 9.0, 2.0]]
)
def test_labels_come_back_as_given_and_may_arrive_late(names):
    x, codes = blobs(800, classes=4)
    order = np.argsort(codes == 3, kind="stable")
    x, y = x[order], np.array(names)[codes[order]]
    head = stream(OSELM(40), x, y.tolist(), 25, read=True)
    assert head.classes_.tolist() == sorted(names)
    assert (head.predict(x) == y).mean() > 0.97
    assert_batch(head, x, y)


def test_results_mirror_the_inputs():
    x, y = blobs(100, classes=2)
    head = OSELM(20).fit(torch.tensor(x), torch.tensor(y == 1))
    assert head.predict(torch.tensor(x)).dtype == torch.bool
    assert head.predict(x).dtype == bool
    assert head.predict_proba(x[:0]).shape == (0, 2)


def test_several_labels_a_row():
    x, _ = blobs(600)
    y = (x[:, :3] > np.median(x[:, :3], 0)).astype(int)
    head = stream(OSELM(100), x, y, 50)
    assert_batch(head, x, y)
    assert (head.predict(x) == y).mean() > 0.93
    np.testing.assert_array_equal(head.predict_proba(x) > 0.5, head.predict(x))


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_regression_keeps_the_shape_of_its_targets(shape):
    x, _ = blobs(200)
    y = np.sin(x[:, : int(np.prod(shape))]).reshape(200, *shape)
    head = OSELM(40, task="regression").fit(x, y)
    assert head.predict(x).shape == head.predict_interval(x)[0].shape == y.shape
    assert_batch(head, x, y)


def test_a_weight_of_zero_is_no_row():
    x, y = blobs()
    head = OSELM(30).fit(x, y, sample_weight=y != 2)
    assert head.classes_.tolist() == [0, 1]
    assert_batch(head, x[y != 2], y[y != 2])


def unequal(classes):
    x, y = blobs(40 * classes, classes=classes)
    keep = np.arange(len(y)) // classes < 2 + y * 7 % 38
    return x[keep], y[keep]


def test_200_balanced_classes_need_one_matrix():
    x, y = unequal(200)
    head = OSELM(100, class_weight="balanced").fit(x, y)
    np.testing.assert_allclose(head(x), balanced_scores(head, x, y), atol=1e-9)
    assert sum(tensor.numel() for tensor in head.state_dict().values()) < 100**2 + 4 * 100 * 200


def test_balance_can_be_switched_after_training_and_ignores_the_order():
    x, y = unequal(5)
    empty, order = OSELM(30).calibrate(x), np.argsort(-y)
    plain, balanced = (empty.spawn().configure(class_weight=weight).fit(x, y) for weight in (None, "balanced"))
    streamed = pickle.loads(pickle.dumps(stream(empty, x[order], y[order], 3, read=True)))
    np.testing.assert_allclose(streamed.configure(class_weight="balanced")(x), balanced(x), atol=1e-9)
    np.testing.assert_allclose(streamed.configure(class_weight=None)(x), plain(x), atol=1e-9)
    np.testing.assert_allclose(balanced(x), balanced_scores(balanced, x, y), atol=1e-9)


@pytest.mark.parametrize("weight", [None, "balanced"])
def test_an_expected_class_has_its_column_and_no_chance_until_it_comes(weight):
    x, y = blobs()
    head = OSELM(30, class_weight=weight).calibrate(x, [0, 1, 2]).partial_fit(x[y > 0], y[y > 0])
    assert head.predict_proba(x)[:, 0].max() < 1e-3 and set(head.predict(x)) == {1, 2}
    assert_batch(head.partial_fit(x[y == 0], y[y == 0]), x, y)


def test_a_label_may_come_later():
    x, _ = blobs(600)
    y = 1 * (x[:, :3] > 0)
    y[:300, 2] = 0
    head = OSELM(40).partial_fit(x[:300], y[:300, :2])
    assert_batch(head.spawn().fit(x[300:], y[300:]).merge(head), x, y)
    assert_batch(head.partial_fit(x[300:], y[300:]), x, y)
    with pytest.raises(ValueError, match="2 columns, and this head takes 3"):
        head.partial_fit(x, y[:, :2])


@given(
    removed=st.sets(st.integers(0, 119), min_size=1, max_size=100),
    task=st.sampled_from(["classification", "regression"]),
)
def test_forgotten_rows_leave_no_trace(removed, task):
    x, y = blobs(120, classes=12)
    gone = np.isin(np.arange(120), list(removed))
    head = OSELM(25, task=task).fit(x, y).forget(x[gone], y[gone])
    assert head.rows_seen == 120 - len(removed)
    assert_batch(head, x[~gone], y[~gone])


def test_a_class_leaves_with_its_last_row_and_a_head_may_be_emptied():
    x, y = blobs()
    head = OSELM(25).fit(x, y).forget(x[y == 1], y[y == 1])
    assert head.classes_.tolist() == [0, 2]
    assert head.forget(x[y != 1], y[y != 1]).rows_seen == 0
    assert_batch(head.partial_fit(x[:50], y[:50]), x[:50], y[:50])


@pytest.mark.parametrize(("shift", "label", "cause"), [(50, 0, "not learned these rows"), (0, 9, "class 9")])
def test_rows_that_were_never_learned_are_not_forgotten(shift, label, cause):
    x, y = blobs()
    head = OSELM(25).fit(x, y)
    with pytest.raises(ValueError, match=cause):
        head.forget(x[:1] + shift, [label])
    assert_batch(head, x, y)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_heads_trained_apart_merge(task):
    x, y = blobs(classes=4)
    first = OSELM(30, task=task).calibrate(x)
    parts = [first.spawn().fit(x[y == c], y[y == c]) for c in (3, 1, 0, 2)]
    for part in [*parts, first.spawn()]:
        first.merge(part)
    assert_batch(first, x, y)
    assert_batch(parts[0], x[y == 3], y[y == 3])
    assert first.ridge_ == first.spawn().fit(x, y).ridge_


def test_heads_with_other_hidden_layers_do_not_merge():
    x, y = blobs()
    with pytest.raises(ValueError, match="different hidden layers.*spawn"):
        OSELM(30).fit(x[:100], y[:100]).merge(OSELM(30).fit(x[100:], y[100:]))


@pytest.mark.parametrize("activation", CHOICES["activation"])
@pytest.mark.parametrize("init", CHOICES["init"])
def test_fewer_nodes_are_a_prefix_of_more(activation, init):
    x, y = blobs()
    small, large = (OSELM(size, activation, init=init, direct=True, seed=3).fit(x, y) for size in (15, 60))
    assert (large.predict(x) == y).mean() > 0.97
    np.testing.assert_allclose(large.truncate(15)(x), small(x), atol=1e-8)


def test_one_stream_scores_every_size_and_ridge():
    x, y = blobs(400)
    path = stream(OSELM(60).calibrate(x), x, y, 50).path([5, 30], [0.1, 10])
    for (row, column), found in np.ndenumerate(path):
        head = OSELM([5, 30][row], ridge=[0.1, 10][column]).fit(x, y)
        t, spare = np.eye(3)[y], 1 - head.diagnostics()["degrees_of_freedom"] / 400
        assert found == pytest.approx(np.square(head(x).numpy() - t).mean() / t.var(0).mean() / spare**2)


def test_pruning_keeps_the_useful_nodes_and_goes_on_learning():
    x, _ = blobs(600)
    head = OSELM(80, task="regression").calibrate(x)
    h = head.activations(x).numpy()
    y = h[:, 11] - 2 * h[:, 70]
    head.partial_fit(x[:400], y[:400]).prune(10).partial_fit(x[400:], y[400:])
    assert head.activations(x).shape == (600, 10)
    assert np.std(head.predict(x) - y) < 0.02 * np.std(y)
    assert_batch(head, x, y)


def test_anchored_nodes_sit_on_calibration_rows():
    x = np.linspace(0, 1, 30)[:, None] ** 2
    assert np.allclose(OSELM(30, "tanh", init="anchored").calibrate(x).activations(x).abs().amin(0), 0, atol=1e-9)
    assert np.allclose(OSELM(30, "rbf", init="anchored").calibrate(x).activations(x).amax(0), 1, atol=1e-5)
