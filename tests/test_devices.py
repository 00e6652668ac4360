"""The GPU path on a simulated device: what crosses to the host, how often it waits, and how many calls it makes."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import pytorch_lightning as pl
import simulated
import torch
from reference import assert_batch, blobs, stream
from torch import nn

from elmhead import OSELM, OSELMCallback, load
from elmhead.backbones import RNN, VGG16, Signature
from elmhead.backbones.cut import BackboneCut
from elmhead.head.hidden import HiddenLayer
from elmhead.pipeline.arrays import Stored

ON_DEVICE = simulated.DEVICE


class EachStep(pl.Callback):
    def on_train_batch_start(self, *_):
        simulated.marks.append(simulated.counts.copy())


def between(marks):
    """The most of each count between two marks."""
    most = Counter()
    for before, after in pairwise(marks):
        most |= after - before
    return most


@pytest.mark.parametrize(("backbone", "operators"), [("backbone.width=0.05", 230), ("backbone=rnn", 210)])
def test_a_step_of_pretraining_never_waits(train, monkeypatch, backbone, operators):
    monkeypatch.setattr(simulated, "marks", [], raising=False)
    monkeypatch.setattr(simulated, "EachStep", EachStep, raising=False)
    steps = ("trainer.max_epochs=1", "+trainer.limit_train_batches=5", "+callbacks.each._target_=simulated.EachStep")
    with simulated.device():
        train(*simulated.OVERRIDES, backbone, *steps, "elm.hidden=20", "~logger")
    step = between(simulated.marks[1:])  # the first also makes the optimiser's state
    assert (step["waits"], step["bytes_down"], step["uploads"]) == (0, 0, 2)  # row numbers and targets go up
    assert 0 < step["operators"] <= operators


@pytest.mark.parametrize("texts", [False, True])
def test_a_batch_of_features_never_waits(texts):
    backbone = RNN(Signature((20,), 1, 50)) if texts else VGG16(Signature((3, 32, 32), 10), 0.05)
    x = torch.randint(-1, 50, (9, 20)).sort(descending=True)[0] if texts else torch.randint(256, (9, 3, 32, 32)).byte()
    layer = backbone.named_layers()[backbone.aliases["features"]]
    expected = BackboneCut(backbone.eval(), [layer])(x)
    with simulated.device() as counts:
        cut = BackboneCut(backbone.to(ON_DEVICE), [layer])
        torch.testing.assert_close(cut(x).cpu(), expected)
        counts.clear()
        cut(x.numpy())
    assert (counts["waits"], counts["uploads"]) == (0, 1 + texts) and counts["operators"] <= (110 if texts else 40)


def test_batches_and_blocks_follow_the_device(monkeypatch):
    backbone, sizes, project = VGG16(Signature((3, 32, 32), 10), 0.5), [], HiddenLayer.__call__
    x, y = blobs(9000)
    on_host = BackboneCut(backbone, [backbone.net.flatten]).batch_size
    monkeypatch.setattr(HiddenLayer, "__call__", lambda layer, x: sizes.append(len(x)) or project(layer, x))
    with simulated.device():
        assert (on_host, BackboneCut(backbone.to(ON_DEVICE), [backbone.net.flatten]).batch_size) == (64, 4096)
        rows = torch.tensor(x).to(ON_DEVICE)
        head = stream(OSELM(30).calibrate(rows), rows, y, 250)
        head.predict(rows)
        assert sizes == [9000, 9000]
        head.cpu()
    assert_batch(head, x, y)


@pytest.mark.parametrize("solver", ["auto", "recursive"])
def test_the_contract_holds_with_large_blocks(solver):
    x, y = blobs(5000)
    with simulated.device():
        rows = torch.tensor(x).to(ON_DEVICE)
        head = (
            stream(OSELM(40, solver=solver), rows[:700], y[:700], 9, read=True).partial_fit(rows[700:], y[700:]).cpu()
        )
    assert_batch(head, x, y)


def test_a_chunk_waits_once_for_its_check_and_its_features_stay(monkeypatch):
    x, y = (torch.tensor(array) for array in blobs(3000, 64))
    network, callback, marks = nn.Sequential(nn.Linear(64, 500)), OSELMCallback("0", hidden=5, chunk=100), []
    learn = callback.head.partial_fit
    monkeypatch.setattr(callback.head, "partial_fit", lambda *rows: marks.append(counts.copy()) or learn(*rows))
    with simulated.device() as counts:
        callback.head.calibrate(torch.randn(50, 500).to(ON_DEVICE))
        callback.stream(network.to(ON_DEVICE), list(zip(x.split(128), y.split(128), strict=True)))
    chunk = between(marks[2:])  # at first, the head also counts distinct rows
    assert (chunk["waits"], chunk["bytes_down"], chunk["uploads"]) == (1, 4, 2) and chunk["operators"] <= 12


@pytest.mark.parametrize("cache", ["true", "false"])
def test_features_reach_the_head_without_the_disk_if_they_fit(train, monkeypatch, tmp_path, cache):
    x, y = blobs(20_000, 50)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    settings = ("data=arrays", f"data.path={tmp_path / 'a.npz'}", f"cache_features={cache}", "elm.hidden=20", "~logger")
    settings += ("elm.nodes=plain",)  # the table layer calibrates on the host
    with simulated.device() as counts, monkeypatch.context() as patch:
        patch.setattr(Stored, "__getitem__", None)
        held = train(*settings, *simulated.OVERRIDES)
    features = 20_000 * 50 * 4
    assert counts["bytes_down"] < features / 8
    assert counts["bytes_down beside"] == pytest.approx(features if cache == "true" else 0, abs=1000)  # and the scale
    with simulated.device(room=0):
        spilled = train(*settings, *simulated.OVERRIDES, f"cache_dir={tmp_path / 'other'}")
    first, *others = (
        load(run["model"], device="cpu").predict_proba(x[:50]) for run in (held, spilled, train(*settings))
    )
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-4)


@pytest.mark.parametrize(("task", "waits"), [("classification", 1), ("multilabel", 1), ("regression", 2)])
def test_targets_and_calibration_stay_on_the_device(task, waits):
    x, y = blobs(3000, 200)
    y = {"classification": y, "multilabel": np.eye(3)[y], "regression": x[:, 0]}[task]
    with simulated.device() as counts:
        rows, targets = (torch.tensor(array).to(ON_DEVICE) for array in (x, y))
        head = OSELM(30, task=task, direct=False).calibrate(rows)
        assert counts["bytes_down"] < 100
        stream(head, rows[:1000], targets[:1000], 500)
        counts.clear()
        head.partial_fit(rows[1000:], targets[1000:])
        assert (counts["waits"], counts["bytes_down"], counts["uploads"]) == (waits, 0, 0)
        head.cpu()
    assert_batch(head, x, y)
