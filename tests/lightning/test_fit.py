"""The callback beside the rest of a Trainer: hooks, other callbacks, checkpoints and further fits."""

import copy

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint, StochasticWeightAveraging
from reference import assert_batch, blobs
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from elmhead import OSELMCallback

X, Y = blobs(203)
X = torch.tensor(X).float()
LOADER = DataLoader(TensorDataset(X, torch.tensor(Y)), 32, shuffle=True)


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU())
        self.top = nn.Linear(16, 3)

    def forward(self, x):
        return self.top(self.body(x))

    def training_step(self, batch, _):
        self.log("worsening", float(self.current_epoch), on_step=False, on_epoch=True)
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def test_step(self, *_):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD([p for p in self.parameters() if p.requires_grad], 0.1)


@pytest.fixture
def trainer(tmp_path):
    def trainer(*callbacks, epochs=3):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return pl.Trainer(
            accelerator="cpu", max_epochs=epochs, callbacks=[*callbacks], default_root_dir=tmp_path, **quiet
        )

    return trainer


def assert_suits(callback, net, x=X):
    """The head holds each row once, as the network now sees it."""
    callback.predict(x)
    assert callback.head.rows_seen == len(x)
    assert_batch(callback.head, copy.deepcopy(net.body).eval()(x).detach().numpy(), Y, tolerance=1e-4)


class Scaling:
    def on_before_batch_transfer(self, batch, _):
        return batch[0] + 5, batch[1]

    def on_after_batch_transfer(self, batch, _):
        noise = torch.randn_like(batch[0]) if self.trainer.training else 0
        return batch[0] / 10 + noise, batch[1]


class ScalingNet(Scaling, Net):
    pass


class ScalingData(Scaling, pl.LightningDataModule):
    def train_dataloader(self):
        return LOADER


@pytest.mark.parametrize("owner", ["module", "datamodule"])
def test_the_head_sees_what_the_batch_hooks_give(trainer, owner):
    net, data = (ScalingNet(), LOADER) if owner == "module" else (Net(), ScalingData())
    trainer(callback := OSELMCallback("body", hidden=30)).fit(net, data)
    assert_suits(callback, net, (X + 5) / 10)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("averaging", [EMAWeightAveraging, lambda: StochasticWeightAveraging(0.05, 1, 1)])
def test_the_head_is_for_averaged_weights_in_any_order(trainer, averaging, order):
    net, callback = Net(), OSELMCallback("body", hidden=30)
    trainer(*[callback, averaging()][::order]).fit(net, LOADER)
    learned = callback.head.coef_
    assert_suits(callback, net)
    assert torch.equal(callback.head.coef_, learned)


@pytest.mark.parametrize("route", ["option", "load_state_dict", "test"])
def test_the_head_follows_the_best_checkpoint(trainer, route):
    net, best = Net(), ModelCheckpoint(monitor="worsening")
    callback = OSELMCallback("body", hidden=30, weights="best" if route == "option" else "last")
    (fitting := trainer(callback, best, EarlyStopping("worsening", patience=2), epochs=9)).fit(net, LOADER)
    weights = torch.load(best.best_model_path)["state_dict"]
    assert fitting.current_epoch == 3 and torch.equal(net.top.bias, weights["top.bias"]) == (route == "option")
    if route == "load_state_dict":
        net.load_state_dict(weights)
    if route == "test":
        fitting.test(net, LOADER, ckpt_path="best", verbose=False)
    assert_suits(callback, net)


def test_best_weights_need_a_ranking(trainer):
    with pytest.raises(ValueError, match="ModelCheckpoint with a monitor"):
        trainer(OSELMCallback("body", weights="best")).fit(Net(), LOADER)


def test_added_rows_are_never_dropped_for_other_weights(trainer):
    net, callback = Net(), OSELMCallback("body", hidden=30)
    trainer(callback).fit(net, LOADER)
    callback.stream(net, LOADER)
    with pytest.raises(ValueError, match="rows that no fit gave it"):
        trainer(callback).fit(net, LOADER)
    assert len(callback.predict(X)) == 203 and not net.body[0].weight.requires_grad
    net.body[0].weight.data.neg_()  # torch keeps no count of this
    with pytest.raises(ValueError, match="have changed"):
        callback.predict(X)
    assert callback.head.rows_seen == 406


@pytest.mark.parametrize("same", [True, False])
def test_a_second_fit_trains_what_the_first_did_and_counts_rows_once(trainer, same):
    net, callback = Net(), OSELMCallback("body", hidden=30)
    net.body[1].bias.requires_grad_(False)
    trainer(callback if same else OSELMCallback("body", hidden=5)).fit(net, LOADER)
    before = copy.deepcopy(net.body.state_dict())
    trainer(callback).fit(net, LOADER)
    assert not any(torch.equal(net.body.state_dict()[name], before[name]) for name in ("0.weight", "1.running_mean"))
    assert not net.body[1].bias.any()
    assert_suits(callback, net)


@pytest.mark.parametrize("then", ["test", "finished", "longer"])
def test_checkpoints_hold_the_head(trainer, then):
    first, other = OSELMCallback("body", hidden=30), OSELMCallback("body", hidden=7)
    (fitting := trainer(first, other)).fit(Net(), LOADER)
    path, net = fitting.checkpoint_callback.best_model_path, Net()
    again = trainer(callback := OSELMCallback("body", hidden=30), epochs=5 if then == "longer" else 3)
    again.test(net, LOADER, ckpt_path=path, verbose=False) if then == "test" else again.fit(net, LOADER, ckpt_path=path)
    assert torch.equal(callback.head.coef_, first.head.coef_) == (then != "longer")
    assert_suits(callback, net)


def test_a_failed_stream_leaves_the_head_as_it_was():
    net, callback = Net(), OSELMCallback("body", hidden=30, chunk=10)
    callback.stream(net, LOADER)
    with pytest.raises(ValueError, match="NaN"):
        callback.stream(net, [(X, Y), (X * torch.nan, Y)])
    assert_suits(callback, net)


def test_padding_is_masked_and_layers_are_joined():
    net, ids = nn.Sequential(nn.Embedding(9, 4), nn.Tanh()), torch.tensor([[3, 4, 0, 0], [5, 6, 7, 8]])
    callback = OSELMCallback(["0", "1"], hidden=5, mask=lambda ids: ids != 0)
    callback.stream(net, [(ids, ["short", "long"])])
    embedded = net[0](ids[0, :2])
    torch.testing.assert_close(callback.features(ids)[0], torch.cat([embedded.mean(0), embedded.tanh().mean(0)]))


def test_a_users_convolutions_are_fused_for_pictures_of_any_size():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    net, callback = nn.Sequential(*layers), OSELMCallback("3", hidden=5)
    batches = [(torch.randn(6, 3, side, side), np.arange(6) % 2) for side in (2, 7, 2)]
    callback.stream(net, batches)
    for x, _ in batches:
        torch.testing.assert_close(callback.features(x), net(x).flatten(1))
    assert callback._cut._checked.passed and copy.deepcopy(callback).head.rows_seen == 18


def test_testing_the_best_checkpoint_keeps_corrections(trainer):
    net, callback = Net(), OSELMCallback("body", hidden=30)
    (fitting := trainer(callback)).fit(net, LOADER)
    features = callback.features(X[:1])
    callback.head.forget(features, Y[:1]).partial_fit(features, [7])
    fitting.test(dataloaders=LOADER, ckpt_path="best", verbose=False)
    assert 7 in callback.head.classes_
    with pytest.raises(ValueError, match="rows that no fit gave it"):
        trainer(callback).fit(net, LOADER)


def test_relearning_uses_the_hooks_of_the_fits_datamodule(trainer):
    net, callback = Net(), OSELMCallback("body", hidden=30)
    (fitting := trainer(callback, ModelCheckpoint(monitor="worsening"))).fit(net, ScalingData())
    fitting.test(net, LOADER, ckpt_path="best", verbose=False)
    assert_suits(callback, net, (X + 5) / 10)
