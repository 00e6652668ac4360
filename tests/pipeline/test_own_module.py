"""A user's own network as the backbone."""

import sys

import numpy as np
import pytest
import torch
from reference import assert_batch
from sklearn.datasets import load_digits

from elmhead import load


class Mine(torch.nn.Sequential):
    def __init__(self, units=6):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(64, units), torch.nn.Tanh(), torch.nn.Linear(units, 10))


def test_a_users_own_module(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    own, (x, y) = ("backbone=custom", "backbone._target_=mine.Mine"), load_digits(return_X_y=True)
    assert train(*own, "+backbone.units=20")["backbone/test_accuracy"] > 0.9
    torch.save((net := Mine()).state_dict(), tmp_path / "mine.pt")
    own += ("elm.class_weight=null",)
    run = train(*own, f"backbone.weights={tmp_path / 'mine.pt'}", "data.val_fraction=0", "data.test_fraction=0")
    with pytest.raises(ValueError, match="your own module, Mine.*module="):
        load(run["model"])
    with pytest.raises(ValueError, match="do not fit"):
        load(run["model"], Mine(7))
    load(run["model"], Mine()).update(x[:1], y[:1]).save(updated := tmp_path / "updated")
    net[2] = torch.nn.ReLU()
    for path in (run["model"], updated):
        with pytest.raises(ValueError, match="gives other features"):
            load(path, net)
    model, net[2] = load(run["model"], Mine()), torch.nn.Tanh()
    np.testing.assert_allclose(
        model.features(x), torch.nn.Sequential(*list(net)[:3])(torch.tensor(x).float() / 16).detach(), atol=0.01
    )
    assert_batch(model.head, model.features(x), y, tolerance=1e-4)


class Noisy(Mine):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


def test_a_module_with_random_features_still_opens(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    run = train("backbone=custom", "backbone._target_=mine.Noisy", "trainer.max_epochs=1")
    assert load(run["model"], Noisy()).head.rows_seen == run["model/rows"]


def test_the_cache_follows_a_helper_of_a_users_module(train, tmp_path, monkeypatch):
    (tmp_path / "scales.py").write_text("GAIN = 1")
    (tmp_path / "scaled.py").write_text("""
import torch
from scales import GAIN
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(GAIN * x)
""")
    monkeypatch.syspath_prepend(tmp_path)
    own = ("backbone=custom", "backbone._target_=scaled.Net", "+backbone.in_features=4", "+backbone.out_features=3")
    runs = [train("data=iris", *own, "trainer.max_epochs=1") for _ in range(2)]
    (tmp_path / "scales.py").write_text("GAIN = 20")
    runs.append(train("data=iris", *own, "trainer.max_epochs=1"))
    assert [(run["backbone/cached"], run["features/cached"]) for run in runs] == [
        (False, False),
        (True, True),
        (False, False),
    ]


class Wrapper(torch.nn.Sequential):
    def __init__(self, inner):
        super().__init__(inner)


def test_a_part_with_its_own_target_follows_the_seed(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    own = ("backbone=custom", "backbone._target_=mine.Wrapper", "+backbone.inner._target_=mine.Mine")
    assert [train(*own, "trainer.max_epochs=1")["backbone/cached"] for _ in range(2)] == [False, True]
