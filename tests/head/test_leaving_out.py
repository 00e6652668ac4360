"""Leave-one-out scores equal those of a head that never saw the row."""

import numpy as np
import pytest
import torch
from reference import blobs

from elmhead import OSELM

X, Y = blobs(40, classes=4)
Y[0], Y[20:30] = 9, 1  # a class of one row, and a large one
WEIGHT = np.random.default_rng(0).uniform(0.3, 3, len(X))


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({}, Y),
        ({"class_weight": "balanced"}, Y),
        ({"class_weight": "balanced", "intercept": False}, Y),
        ({"class_weight": "balanced", "layer": "embedding"}, Y),
        ({"class_weight": {1: 0.2}}, Y),
        ({}, 1 * (X[:, :3] > 0)),
        ({"task": "regression"}, 100 + X[:, 0] ** 2),
    ],
)
def test_scores_are_those_of_a_head_without_the_row(settings, y, weight):
    head = OSELM(60, **settings).fit(X, y, weight)
    found = head.leave_one_out(X, y, weight)
    assert (found.shape, found.dtype) == (head(X).shape, torch.float64)
    for row in (0, 1, 2, 25):
        others = np.arange(len(X)) != row
        without = head.spawn().configure(ridge=head.ridge_)
        without.fit(X[others], y[others], None if weight is None else weight[others])
        if head.task == "classification":
            without.expect(head.classes_)
        np.testing.assert_allclose(found[row], without(X[row : row + 1])[0], atol=1e-8)


def test_wrong_labels_have_the_lowest_margins():
    x, y = blobs(600, 20, 6)
    y[:20] = (y[:20] + 1) % 6
    scores = OSELM(300).fit(x, y).leave_one_out(x, y).numpy()
    assert set(np.argsort(scores[np.arange(600), y] - scores.max(1))[:20]) == set(range(20))


def test_intervals_cover_as_they_do_on_new_rows():
    x, _ = blobs(500)
    y = x[:, 0] + np.random.default_rng(1).normal(size=500)
    low, high = OSELM(200, task="regression").fit(x, y).leave_one_out_interval(x, y, 0.8)
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.8, abs=0.04)


def test_what_cannot_be_left_out_is_refused():
    with pytest.raises(ValueError, match="not learned the class 7"):
        OSELM(9).fit(X, Y).leave_one_out(X[:1], [7])
    with pytest.raises(ValueError, match="depends on its age"):
        OSELM(9, forgetting=0.9).fit(X, Y).leave_one_out(X, Y)
    with pytest.raises(ValueError, match="one row"):
        OSELM(9).fit(X[:1], Y[:1]).leave_one_out(X[:1], Y[:1])
