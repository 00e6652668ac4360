"""The hidden layers for embeddings and for tables."""

import pickle

import numpy as np
import pytest
import torch
from reference import assert_batch, balanced_scores, blobs, stream
from sklearn.linear_model import RidgeClassifierCV

from elmhead import OSELM
from elmhead.head import hidden_for

LAYERS = [{"layer": "embedding"}, {"layer": "embedding", "table_columns": 3}, {"layer": "table"}]


@pytest.mark.parametrize("settings", LAYERS)
def test_the_contract_holds_through_strays_spare_inputs_and_files(settings):
    x, y = blobs(700, 24)
    x[:650, -4:], x[5, 0], x[660, 1] = 0, 1e9, -1e9
    head = OSELM(50, spare=4, **settings).calibrate(x[:600], targets=y[:600])
    assert head.layer_.same_as(OSELM(50, spare=4, **settings).fit(x[:600], y[:600]).layer_)
    head = stream(pickle.loads(pickle.dumps(head.fit(x[:600], y[:600]))), x[600:], y[600:], 10, read=True)
    assert_batch(head, x, y)
    assert (head.predict(x) == y).mean() > 0.99
    assert torch.autograd.gradcheck(head, torch.tensor(x[:1], requires_grad=True))
    smaller = OSELM(21, spare=4, **settings).fit(x[:600], y[:600])
    np.testing.assert_allclose(head.truncate(21).activations(x), smaller.activations(x), atol=1e-6)


@pytest.mark.parametrize("settings", LAYERS)
def test_no_layer_holds_a_rows_value(settings):
    x, y = blobs(60, 6)
    layer = OSELM(50, **settings).fit(x, y).layer_
    z = layer.scale(torch.tensor(x)).numpy()
    stored = np.concatenate([tensor.flatten() for tensor in layer.tensors().values()])
    assert not np.isclose(stored[:, None], np.r_[x, z].ravel(), rtol=1e-9, atol=0).any()


def test_an_embeddings_distance_from_the_centre_does_not_matter():
    x, y = blobs(300, 40)
    head = OSELM(80, layer="embedding").fit(x, y)
    np.testing.assert_allclose(head(x.mean(0) + (x - x.mean(0)) / 2), head(x), atol=1e-6)


def test_a_small_class_of_a_balanced_embedding_has_a_raised_target():
    x, y = blobs(100, 40, 2)
    y[:10:2] = 2
    head, rows = OSELM(80, layer="embedding", class_weight="balanced").fit(x, y), np.array([45, 50, 5])
    raised = (rows + 3) / (rows + 1)
    np.testing.assert_allclose(head(x), balanced_scores(head, x, y) * raised / raised.min(), atol=1e-9)


def test_columns_beside_an_embedding_are_heard():
    x, y = blobs(1500, 201, 2)
    x[:, -1] = np.random.default_rng(1).normal(size=1500)
    y = 2 * y + (x[:, -1] > 0)
    head = OSELM(300, layer="embedding", table_columns=1).fit(x[:1000], y[:1000])
    assert (head.predict(x[1000:]) == y[1000:]).mean() > 0.92


def test_a_tables_layer_finds_the_columns_that_matter():
    x = np.random.default_rng(0).normal(size=(2000, 20))
    y = np.sin(3 * x[:, 0]) + (x[:, 1] > 0.5) * x[:, 2]
    plain, table = (OSELM(300, task="regression", layer=layer).fit(x[:1500], y[:1500]) for layer in ("plain", "table"))
    assert np.std(table.predict(x[1500:]) - y[1500:]) < 0.5 * np.std(plain.predict(x[1500:]) - y[1500:])


def test_a_jagged_effect_gets_steps_and_a_smooth_one_does_not():
    random = np.random.default_rng(0)
    x, plots = random.uniform(size=(4000, 6)), random.normal(size=(12, 12))
    smooth = x[:, 2] + 0.1 * random.normal(size=4000)
    assert OSELM(8, task="regression", layer="table").fit(x, smooth).layer_.caps is None
    y = smooth + plots[(12 * x[:, 0]).astype(int), (12 * x[:, 1]).astype(int)]
    head = pickle.loads(pickle.dumps(OSELM(600, task="regression", layer="table").fit(x[:3000], y[:3000])))
    is_step = head.layer_.caps == 1
    assert head.layer_.weight[is_step].count_nonzero(0).argsort()[-2:].sort().values.tolist() == [0, 1]
    assert_batch(head, x[:3000], y[:3000])
    smaller = OSELM(50, task="regression", layer="table").fit(x[:3000], y[:3000])
    np.testing.assert_allclose(head.truncate(50).activations(x), smaller.activations(x), atol=1e-6)


def test_single_amounts_that_mean_something_are_learned():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 5))
    x[:, 0] = random.integers(40, size=3000)
    y = random.integers(2, size=40)[x[:, 0].astype(int)]
    assert (OSELM(400, layer="table").fit(x[:2000], y[:2000]).predict(x[2000:]) == y[2000:]).mean() > 0.97


def test_a_linear_boundary_is_learned_as_well_as_by_ridge():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 150))
    y = x @ random.normal(size=150) > 0
    head, ridge = (model.fit(x[:1000], y[:1000]) for model in (OSELM(200, layer="table"), RidgeClassifierCV()))
    assert (head.predict(x[1000:]) == y[1000:]).mean() > ridge.score(x[1000:], y[1000:]) - 0.005


def test_sizes_follow_rows_classes_and_memory():
    assert hidden_for(100, 384, 2, "embedding", memory=2**33) == 1024
    assert hidden_for(750, 384, 150, "embedding", memory=2**33) == 4096
    assert hidden_for(750, 384, 150, "embedding", memory=2**29) < 3000
    assert [hidden_for(rows, 8, 1, "table", memory=2**33) for rows in (300, 15_000, 10**7)] == [1024, 3584, 512]


@pytest.mark.parametrize("settings", [{"layer": "text"}, {"table_columns": 2}, {"layer": "table", "init": "anchored"}])
def test_settings_that_do_not_go_together_are_refused(settings):
    with pytest.raises(ValueError, match="must be"):
        OSELM(**settings)


@pytest.mark.parametrize("gone", [[0], list(range(0, 60, 3)), list(range(54))])
def test_rows_are_forgotten_and_judged_in_another_precision(gone):
    x, y = blobs(260, 100)
    rounded = x * (1 + 0.03 * np.random.default_rng(0).standard_normal(x.shape))
    head = OSELM(300, layer="embedding", class_weight="balanced").fit(rounded[:60], y[:60])
    head = pickle.loads(pickle.dumps(head))
    assert (head.leave_one_out(x[:60], y[:60]) - head.leave_one_out(rounded[:60], y[:60])).abs().mean() < 0.03
    with pytest.raises(ValueError, match="has not learned"):
        head.forget(x[gone], y[gone])
    left = np.delete(np.arange(60), gone)
    fresh = head.spawn().fit(rounded[left], y[left])
    for row in gone:
        head.forget(x[[row]], y[[row]], approximate=True)
    assert head.classes_.tolist() == fresh.classes_.tolist()
    assert (head.predict(x[60:]) == fresh.predict(x[60:])).mean() >= 0.99
