"""The callback on a user's own LightningModule and Trainer."""

import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from reference import assert_batch, balanced_scores, blobs
from torch import nn
from torch.utils import data
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from elmhead import OSELMCallback

X, Y = blobs(203)
X = X.astype(np.float32)
ROWS = TensorDataset(torch.tensor(X), torch.tensor(Y))
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.ReLU(inplace=True))
        self.top = nn.Linear(16, 3)

    def forward(self, x):
        return self.top(self.body(x))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_every_row_is_learned_once_and_the_backbone_stays_frozen(precision):
    net, callback = Net(), OSELMCallback("body.2", hidden=30, chunk=50)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=2, callbacks=[callback], precision=precision, **QUIET)
    trainer.fit(net, DataLoader(ROWS, 32, shuffle=True, drop_last=True))
    features = callback.features(torch.tensor(X)).float()
    assert callback.head.rows_seen == 203 and features.min() < 0
    assert_batch(callback.head, features.numpy(), Y, tolerance=1e-4 if precision != "bf16-true" else 1e-2)
    before = {name: tensor.clone() for name, tensor in net.body.state_dict().items()}
    pl.Trainer(accelerator="cpu", max_epochs=1, precision=precision, **QUIET).fit(net.train(), DataLoader(ROWS, 29))
    torch.testing.assert_close(net.body.state_dict(), before, rtol=0, atol=0)
    assert net.top.weight.requires_grad


def test_a_sampler_keeps_validation_rows_out_and_classes_are_balanced():
    rows = [row for row in range(150) if Y[row] or row < 30]
    callback = OSELMCallback("body", hidden=30, class_weight="balanced")
    callback.stream(Net(), DataLoader(ROWS, 16, sampler=SubsetRandomSampler(rows)))
    features = callback.features(torch.tensor(X[rows])).numpy()
    np.testing.assert_allclose(callback.head(features), balanced_scores(callback.head, features, Y[rows]), atol=1e-4)


@pytest.mark.parametrize(
    "sampler",
    [
        SubsetRandomSampler(range(100)),
        data.RandomSampler(range(100), num_samples=40),
        data.WeightedRandomSampler([1] * 100 + [0] * 103, 40),
        data.DistributedSampler(range(100), 2, 0),
    ],
)
def test_just_the_rows_that_training_can_draw_are_learned(sampler):
    for loader in (
        DataLoader(ROWS, 32, sampler=sampler),
        DataLoader(ROWS, batch_sampler=data.BatchSampler(sampler, 32, True)),
    ):
        head = (callback := OSELMCallback("body", hidden=30)).stream(Net(), loader)
        assert_batch(head, callback.features(X[:100]).numpy(), Y[:100], tolerance=1e-4)


def test_other_weights_are_refused_and_the_head_is_kept():
    net, callback, loader = Net(), OSELMCallback("body", hidden=30), DataLoader(ROWS, 64)
    callback.stream(net, loader)
    weights, before = {name: tensor.clone() for name, tensor in net.state_dict().items()}, callback.predict(X)
    net.load_state_dict(Net().state_dict())
    for use in (lambda: callback.stream(net, loader), lambda: callback.predict(X)):
        with pytest.raises(ValueError, match="weights up to 'body' have changed"):
            use()
    net.load_state_dict(weights | {"top.bias": torch.ones(3)})
    np.testing.assert_array_equal(callback.predict(X), before)
    assert callback.stream(net.double(), loader).rows_seen == 406


def test_chunks_do_not_follow_the_batches(monkeypatch):
    callback, sizes = OSELMCallback("body", hidden=10, chunk=45, max_chunks=4), []
    learn = callback.head.partial_fit
    monkeypatch.setattr(callback.head, "partial_fit", lambda x, y: sizes.append(len(x)) or learn(x, y))
    callback.stream(Net(), DataLoader(ROWS, 64))
    assert sizes == [45] * 4


def test_features_ignore_training_mode_and_a_new_module_gets_a_fresh_head():
    class Noisy(Net):
        def forward(self, x):
            return super().forward(nn.functional.dropout(x, 0.5, self.training))

    callback = OSELMCallback("body", hidden=30)
    for net in (Noisy(), Noisy()):
        callback.stream(net.train(), DataLoader(ROWS, 64))
    assert_batch(callback.head, callback.features(X).numpy(), Y, tolerance=1e-4)
    assert net.training and callback.head.rows_seen == 203


def test_a_module_without_forward_is_refused_unless_one_child_is_the_whole_network():
    module = pl.LightningModule()
    module.net = Net()
    assert OSELMCallback("net.body", hidden=9).stream(module, DataLoader(ROWS, 64)).rows_seen == 203
    module.stem = nn.Linear(8, 8)
    with pytest.raises(ValueError, match="needs a `forward`"):
        OSELMCallback("net.body").stream(module, DataLoader(ROWS, 64))


def test_a_wrong_name_fails_before_training():
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[OSELMCallback("trunk")], **QUIET)
    with pytest.raises(ValueError, match="no submodule 'trunk'. It has: body, body.0"):
        trainer.fit(Net(), DataLoader(ROWS, 29))
    assert trainer.global_step == 0


def test_a_users_trainer_on_two_processes(shell, tmp_path):
    shell(sys.executable, Path(__file__).with_name("two_processes.py"))
    for rank in (0, 1):
        found = torch.load(tmp_path / f"rank{rank}.pt", weights_only=False)
        assert (found["head"].rows_seen, found["lonely"].rows_seen) == (11, 1)
        assert_batch(found["head"], found["features"].numpy(), found["y"].numpy(), tolerance=1e-4)
        assert_batch(found["regressor"], found["x"].numpy(), 100 + found["x"][:, 0].double().numpy())
        assert (tmp_path / f"left{rank}.txt").read_text() == ""  # a worker that outlives Python can abort the process
